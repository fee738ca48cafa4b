"""Finding the photos in a folder."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError

MAX_PHOTOS = 5_000_000
SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif png webp heic heif avif bmp gif tif tiff".split()  # noqa: SIM905
)
_COMPANIONS = frozenset((".csv", ".tsv", ".txt", ".json", ".md", ".xlsx", ".xmp", ".db", ".ini"))
"""Files that lie beside photos, and that nobody expects to be one."""


class Skipped(NamedTuple):
    image: str
    reason: str


@dataclass(frozen=True, slots=True)
class Photo:
    file: str
    """Relative to the folder, as the file system spells it."""

    @property
    def name(self) -> str:
        """`file` with its accents composed, as in a table. macOS keeps them apart."""
        return unicodedata.normalize("NFC", self.file)


def find_photos(root: Path, ignored: Path) -> tuple[list[Photo], list[Skipped]]:
    """Return the photos at any depth below `root`, but for hidden ones and those in `ignored`."""
    if not root.is_dir():
        raise InputError(f"{root}: not a folder of photos.")
    photos: dict[str, Photo] = {}
    skipped: list[Skipped] = []
    visited = {root.resolve(), ignored.resolve()}

    def unreadable(error: OSError) -> None:
        skipped.append(Skipped(error.filename, f"the folder cannot be read: {error.strerror}"))

    for folder, inner, names in os.walk(root, onerror=unreadable, followlinks=True):
        for name in sorted(inner, reverse=True):
            real = Path(folder, name).resolve()
            if name.startswith(".") or name == "__MACOSX" or real in visited:
                inner.remove(name)
            visited.add(real)
        inner.sort()
        for name in sorted(name for name in names if not name.startswith(".")):
            photo = Photo(Path(folder, name).relative_to(root).as_posix())
            suffix = Path(name).suffix.lower()
            if (printable := photo.name.encode(errors="replace").decode()) != photo.name:
                skipped.append(Skipped(printable, "its name is not valid Unicode"))
            elif suffix not in SUFFIXES:
                if suffix not in _COMPANIONS:
                    skipped.append(Skipped(photo.name, "not a supported type of photo"))
            elif photos.setdefault(photo.name, photo) is not photo:
                skipped.append(Skipped(photo.name, "another file has the same name"))
        if len(photos) > MAX_PHOTOS:
            raise InputError(f"{root}: more than the limit of {MAX_PHOTOS:,} photos.")
    if not photos:
        raise InputError(f"{root}: no photo in it ({', '.join(sorted(SUFFIXES))}).")
    return list(photos.values()), skipped
