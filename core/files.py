"""Reading users' text files, and writing ours so that none is ever left half written."""

import codecs
import json
import os
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from privtune.core.errors import DamagedFileError, FolderInUseError, InputError

MIB = 2**20

_Stored = TypeVar("_Stored")


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a user's file in UTF-8, UTF-16 or Windows-1252, with accents composed."""
    # The import is here so that stored datasets open without Beautiful Soup.
    from bs4.dammit import UnicodeDammit

    data = _read_bytes(path, max_bytes)
    # Beautiful Soup takes an empty result for a failure, and logs that it replaced characters.
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path}: not a text file. Save it as UTF-8 text.")
    return unicodedata.normalize("NFC", text)


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    too_large = InputError(f"{path}: larger than the limit of {max_bytes // MIB:,} MiB.")
    try:
        size = path.stat().st_size
        if size > max_bytes:
            raise too_large
        with path.open("rb") as file:
            # A pipe reports the size 0, so it is read up to one byte past the limit.
            data = file.read(size or max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None

    if len(data) > max_bytes:
        raise too_large
    return data


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, all or nothing."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_bytes(path: Path, data: bytes) -> None:
    """Write a file, all or nothing, and create its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def cache_folder() -> Path:
    """Return the folder for downloads and for local copies of folders on S3."""
    import pooch

    return Path(os.environ.get("PRIVTUNE_CACHE") or pooch.os_cache("privtune")).absolute()


def visible_files(folder: Path) -> set[str]:
    """Return the relative paths of the files at any depth, except hidden ones."""
    visible = set()
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            relative = Path(parent, name).relative_to(folder)
            if not any(part.startswith(".") for part in relative.parts):
                visible.add(relative.as_posix())
    return visible


def is_vacant(folder: Path) -> bool:
    """Return whether `folder` is new, or holds nothing but hidden files."""
    if not folder.is_dir():
        return not folder.exists()
    return all(entry.name.startswith(".") for entry in folder.iterdir())


@contextmanager
def locked(folder: Path, job: str, name: str = ".lock") -> Iterator[None]:
    """Create `folder`, and keep any other `job` from writing to it during the block."""
    lock = FileLock(folder / name, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise FolderInUseError(f"{folder}: another {job} is running in this folder.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def spreadsheet_text(text: str) -> str:
    """Return `text` as a CSV cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def read_manifest(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Return a stored folder's JSON manifest.

    Args:
        kind: what the folder must hold, such as "dataset".
        newest: the highest format version that the caller can read.
    """
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        format_name = manifest["format"]
        version = int(manifest["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path.parent}: not a privtune {kind}: it has no {path.name}.") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        cause = f"damaged, or not the manifest of a privtune {kind}"
        raise DamagedFileError(f"{path}: {cause}.") from None

    if format_name != f"privtune-{kind}":
        raise InputError(f"{path}: not the manifest of a privtune {kind}.")
    if version > newest:
        raise InputError(
            f"{path}: this {kind} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade privtune."
        )
    return manifest


def validated(schema: type[_Stored], content: object, file: Path) -> _Stored:
    """Return the content of a stored JSON file as the dataclass `schema`, or name its damage."""
    from pydantic import ValidationError

    hashable: Any = schema  # mypy does not know that every class is.
    try:
        checked: _Stored = _adapter(hashable).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "its content"
        raise DamagedFileError(f"{file}: damaged: {field}: {first['msg']}.") from None
    return checked


@cache
def _adapter(schema: Any) -> Any:
    # pydantic is slow to load, and the trainer runs without it.
    from pydantic import TypeAdapter

    return TypeAdapter(schema)
