"""Folders that may be on S3. All work happens on a local copy in the cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import cache_folder, locked

if TYPE_CHECKING:
    from privtune.core.s3 import S3Folder


def s3_address(location: object) -> str | None:
    """Return `location` as an address if it is one. A `Path` drops one of the two slashes."""
    found = re.fullmatch(r"s3:/+(.*?)/*", str(location), re.IGNORECASE)
    return found and f"s3://{found[1]}"


def shown(location: str | Path) -> str:
    return s3_address(location) or str(location)


def readable(location: str | Path) -> Path:
    """Return a local folder with the content of `location`."""
    if not (remote := _remote(location)):
        return Path(location)
    folder = cache_folder() / "s3-read" / remote.place
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not remote.list():
            raise InputError(f"{remote.address}: there is nothing at this address.")
        remote.pull(folder)
    return folder


@contextmanager
def writable(
    location: str | Path, job: str, *marks: str
) -> Iterator[tuple[Path, "S3Folder | None"]]:
    """Yield a local folder and, for an address, the folder on S3 that it is uploaded to at the end.

    Args:
        marks: files of which an S3 folder must have one, unless it is empty.
    """
    if not (remote := _remote(location)):
        yield Path(location), None
        return
    if (there := remote.list()) and not there.keys() & marks:
        raise InputError(f"{remote.address}: holds something else. Choose another --out.")
    folder = cache_folder() / "s3-write" / remote.place
    with locked(folder, job, ".s3.lock"), remote.leased(job, folder):
        remote.pull(folder)
        try:
            yield folder, remote
        except BaseException:
            with suppress(PrivtuneError):  # the first error is the one to tell
                remote.push(folder)
            raise
        remote.push(folder)


def _remote(location: str | Path) -> "S3Folder | None":
    if not (address := s3_address(location)):
        return None
    from privtune.core.s3 import S3Folder  # boto3 is slow to import

    return S3Folder(address)
