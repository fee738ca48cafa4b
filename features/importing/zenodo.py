"""Zenodo's record of the published archives: downloading them, and checking their MD5 sums.

The record is kept as a file, so that it can travel with the archives to a machine with no network.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import MIB, cache_folder, read_text
from privtune.features.downloads import DownloadError, download

RECORD_URL = "https://zenodo.org/api/records/15348506"
RECORD_FILE = "15348506.json"
_ARCHIVE_URL = "https://zenodo.org/records/15348506/files"
_MIRROR_VARIABLE = "PRIVTUNE_ARCHIVE_URL"
_MAX_RECORD_BYTES = 4 * MIB


@dataclass(frozen=True)
class Record:
    """The MD5 sum of each archive, by its name, as a copy of the record in `file` gives them."""

    file: Path
    sums: dict[str, str]

    @classmethod
    def read(cls, file: Path) -> Self:
        text = read_text(file, _MAX_RECORD_BYTES)
        try:
            # Zenodo has called a file's name both `key` and `filename`.
            sums = {
                entry.get("key") or entry["filename"]: entry["checksum"].removeprefix("md5:")
                for entry in json.loads(text)["files"]
            }
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise InputError(
                f"{file}: not Zenodo's record in JSON. Save {RECORD_URL} in its place."
            ) from None
        return cls(file, sums)

    def sum_of(self, name: str) -> str:
        if name not in self.sums:
            raise InputError(f"{self.file}: does not list {name}. Save {RECORD_URL} in its place.")
        return self.sums[name]

    def check(self, archive: Path) -> None:
        """Refuse an archive that is not the one that was published under its name."""
        expected = self.sum_of(archive.name)
        if not _has_sum(archive, expected):
            raise InputError(
                f"{archive}: not the published archive, whose MD5 checksum in {self.file} is "
                f"{expected}. Delete it and fetch it again from {_ARCHIVE_URL}/{archive.name}"
            )


def find_record(folder: Path) -> Record:
    """Return the record that lies in `folder`, or else the cache's, the mirror's or Zenodo's.

    Raises:
        DownloadError: there is no copy on this machine, and none can be downloaded.
    """
    if (folder / RECORD_FILE).is_file():
        return Record.read(folder / RECORD_FILE)

    cached = download_folder() / RECORD_FILE
    if mirror := _mirror_url():
        # A mirror need not have the record.
        with suppress(DownloadError):
            download(f"{mirror}/{RECORD_FILE}", cached, _is_record)
    return Record.read(download(RECORD_URL, cached, _is_record))


def download_archives(names: Sequence[str]) -> list[Path]:
    """Return the archives in the cache, after downloading those that it lacks.

    Raises:
        PrivtuneError: a file cannot be downloaded. The message says how to fetch it by hand.
    """
    folder = download_folder()
    base_url = _mirror_url() or _ARCHIVE_URL
    wanted = "Zenodo's record of the checksums"
    try:
        record = find_record(folder)
        for name in names:
            md5 = record.sum_of(name)
            wanted = f"{name} with the MD5 checksum {md5}"
            download(f"{base_url}/{name}", folder / name, partial(_has_sum, expected=md5))
    except DownloadError as error:
        # A mirror that has failed is no place to send the user to.
        urls = {name: f"{_ARCHIVE_URL}/{name}" for name in names}
        urls[RECORD_FILE] = f"{RECORD_URL}, saved as {RECORD_FILE}"
        missing = "".join(
            f"\n  {url}" for name, url in urls.items() if not (folder / name).exists()
        )
        raise PrivtuneError(
            f"{wanted} cannot be downloaded: {error}. Fetch these by hand:{missing}\n"
            f"Put them in {folder} and run this again."
        ) from None
    return [folder / name for name in names]


def download_folder() -> Path:
    return cache_folder() / "archives"


def _mirror_url() -> str:
    return os.environ.get(_MIRROR_VARIABLE, "").rstrip("/")


def _is_record(file: Path) -> bool:
    try:
        Record.read(file)
    except InputError:
        return False
    return True


def _has_sum(file: Path, expected: str) -> bool:
    try:
        with file.open("rb") as opened:
            digest = hashlib.file_digest(opened, partial(hashlib.md5, usedforsecurity=False))
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}.") from None
    return digest.hexdigest() == expected
