"""The authors' files, in zip archives or unpacked folders. Nothing is ever unpacked."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from privtune.core.errors import InputError
from privtune.core.files import MIB

MAX_MEMBER_BYTES = 64 * MIB
MAX_MEMBERS = 1_000_000
KINDS = ("dets", "scenes", "node_feats")


@dataclass(frozen=True, slots=True)
class Member:
    """A file of an archive or a folder."""

    where: str
    open: Callable[[], IO[bytes]]

    def text(self) -> str:
        try:
            with self.open() as file:
                data = file.read(MAX_MEMBER_BYTES + 1)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.where}: cannot be read: {error}") from None
        if len(data) > MAX_MEMBER_BYTES:
            raise InputError(
                f"{self.where}: larger than the limit of {MAX_MEMBER_BYTES // MIB} MiB."
            )
        return data.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{self.where}: not valid JSON: {error}") from None


class Archives:
    """An index of the files below some paths. It goes by the ends of their names, because the
    folders above them are not known.

    Attributes:
        features: the file for an image, by (collection, one of `KINDS`) and then by its id.
        annotations: by (curated folder, file name).
    """

    def __init__(self, paths: Iterable[Path], closing: ExitStack) -> None:
        self.features: dict[tuple[str, str], dict[str, Member]] = {}
        self.annotations: dict[tuple[str, str], Member] = {}
        for path in paths:
            for name, member in _members(path, closing):
                self._add(PurePosixPath(name.replace("\\", "/")), member)

    def _add(self, path: PurePosixPath, member: Member) -> None:
        if path.name.startswith("."):
            return
        match [part.casefold() for part in path.parts[:-1]]:
            case [*_, curated, "annotations"]:
                self.annotations[curated, path.name] = member
            case [*_, collection, "graph_data", "node_feats" as kind, _] | [
                *_,
                collection,
                ("dets" | "scenes") as kind,
                _,
            ] if path.suffix == (".csv" if kind == "scenes" else ".json"):
                self.features.setdefault((collection, kind), {})[path.stem] = member


def _members(path: Path, closing: ExitStack) -> Iterator[tuple[str, Member]]:
    if path.is_dir():
        for folder, _, names in sorted(os.walk(path)):
            for file in (Path(folder, name) for name in sorted(names)):
                if file.suffix.lower() == ".zip":
                    yield from _members(file, closing)
                else:
                    yield str(file.absolute()), Member(str(file), partial(io.FileIO, file))
        return
    try:
        archive = closing.enter_context(zipfile.ZipFile(path))
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a whole zip archive ({error}). Fetch it again.") from None
    if len(archive.infolist()) > MAX_MEMBERS:
        raise InputError(f"{path}: more than the limit of {MAX_MEMBERS:,} files.")
    for info in archive.infolist():
        yield info.filename, Member(f"{path}: {info.filename}", partial(archive.open, info))
