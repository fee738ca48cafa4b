"""Folders that may be on S3. All work happens on a local copy in the cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import cache_folder, locked, visible_files, write_text

if TYPE_CHECKING:
    from privtune.core.s3 import S3Folder

_TOKEN_FILE = ".s3.token"
"""In a local copy, it holds the token of the last lease under which the copy was up to date."""


def s3_address(location: object) -> str | None:
    """Return `location` as `s3://BUCKET/FOLDER`, or None if it is not on S3."""
    # One slash is enough, because a `Path` drops the second.
    match = re.fullmatch(r"s3:/+(.*?)/*", str(location), re.IGNORECASE)
    return f"s3://{match[1]}" if match else None


def shown(location: str | Path) -> str:
    """Return a local path or an address on S3 as a message should show it."""
    return s3_address(location) or str(location)


def readable(location: str | Path) -> Path:
    """Return a local folder with the content of `location`."""
    remote = _s3_folder(location)
    if remote is None:
        return Path(location)

    folder = cache_folder() / "s3-read" / remote.cache_path
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not remote.list():
            raise InputError(f"{remote.address}: there is nothing at this address.")
        remote.pull(folder)
    return folder


@contextmanager
def writable(
    location: str | Path, job: str, *manifests: str, resumes: bool = False
) -> Iterator[tuple[Path, "S3Folder | None"]]:
    """Yield a local folder to write to, and the `S3Folder` behind it if `location` is on S3.

    A folder on S3 is downloaded before the block and uploaded after it, even if the block fails.

    Args:
        job: what a refusal calls the work of another process in the folder, such as "search".
        manifests: a folder on S3 is refused unless it is empty or has one of these files.
        resumes: whether the job can go on from whatever a killed one left in its folder. The local
            copy of a killed job is then kept, unless another process has had the folder since.
    """
    remote = _s3_folder(location)
    if remote is None:
        yield Path(location), None
        return

    existing = remote.list()
    if existing and not any(name in existing for name in manifests):
        raise InputError(f"{remote.address}: holds something else. Choose another --out.")

    folder = cache_folder() / "s3-write" / remote.cache_path
    with locked(folder, job, ".s3.lock"), remote.leased(job, folder) as abandoned_token:
        token_file = folder / _TOKEN_FILE
        is_up_to_date = token_file.is_file() and token_file.read_text() == abandoned_token
        if not (resumes and is_up_to_date):
            remote.pull(folder)
        write_text(token_file, remote.lease_token)

        files_before = visible_files(folder)
        try:
            yield folder, remote
        except BaseException:
            # A failed upload must not hide the error that ended the block.
            with suppress(PrivtuneError):
                remote.push(folder)
            raise
        remote.push(folder)
        for name in files_before - visible_files(folder):
            remote.delete(name)


def _s3_folder(location: str | Path) -> "S3Folder | None":
    address = s3_address(location)
    if address is None:
        return None
    from privtune.core.s3 import S3Folder  # boto3 is slow to import.

    return S3Folder(address)
