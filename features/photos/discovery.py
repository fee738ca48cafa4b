"""Finding the photos in a folder."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError

MAX_PHOTOS = 5_000_000
PHOTO_SUFFIXES = frozenset((
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif",
    ".tif", ".tiff",
))  # fmt: skip
_SIDECAR_SUFFIXES = frozenset(
    (".csv", ".tsv", ".txt", ".json", ".md", ".xlsx", ".xmp", ".db", ".ini")
)
"""Such files often lie beside photos. Nobody takes them for photos, so they are not reported."""


class Skipped(NamedTuple):
    """An image that is left out of the dataset, and why."""

    image: str
    reason: str


@dataclass(frozen=True, slots=True)
class Photo:
    file: str
    """The path below the folder of photos, as the file system spells it."""

    @property
    def name(self) -> str:
        """`file` as a table spells it. macOS stores a letter and its accent as two characters."""
        return unicodedata.normalize("NFC", self.file)


def find_photos(root: Path, ignored: Path) -> tuple[list[Photo], list[Skipped]]:
    """Return the photos at any depth below `root`, and the files that cannot be used.

    Hidden files and the folder `ignored` are in neither list.
    """
    if not root.is_dir():
        raise InputError(f"{root}: not a folder of photos.")
    photos: dict[str, Photo] = {}
    skipped: list[Skipped] = []
    visited = {root.resolve(), ignored.resolve()}

    def skip_folder(error: OSError) -> None:
        skipped.append(Skipped(error.filename, f"the folder cannot be read: {error.strerror}"))

    for folder, subfolders, files in os.walk(root, onerror=skip_folder, followlinks=True):
        subfolders[:] = _subfolders_to_enter(folder, subfolders, visited)
        for file in sorted(files):
            if file.startswith("."):
                continue
            photo = Photo(Path(folder, file).relative_to(root).as_posix())
            printable_name = photo.name.encode(errors="replace").decode()
            suffix = Path(file).suffix.lower()
            if printable_name != photo.name:
                skipped.append(Skipped(printable_name, "its name is not valid Unicode"))
            elif suffix in _SIDECAR_SUFFIXES:
                continue
            elif suffix not in PHOTO_SUFFIXES:
                skipped.append(Skipped(photo.name, "not a supported type of photo"))
            elif photo.name in photos:
                skipped.append(Skipped(photo.name, "another file has the same name"))
            else:
                photos[photo.name] = photo
        if len(photos) > MAX_PHOTOS:
            raise InputError(f"{root}: more than the limit of {MAX_PHOTOS:,} photos.")

    if not photos:
        raise InputError(f"{root}: no photo in it ({', '.join(sorted(PHOTO_SUFFIXES))}).")
    return list(photos.values()), skipped


def _subfolders_to_enter(folder: str, subfolders: list[str], visited: set[Path]) -> list[str]:
    """Return the visible subfolders that are not in `visited`, and add all of them to it.

    Links are followed, so this is what keeps a link to a parent folder from making a loop.
    """
    to_enter = []
    # Of two links to one folder, the later name is kept. Stored image names depend on this order.
    for name in sorted(subfolders, reverse=True):
        target = Path(folder, name).resolve()
        is_hidden = name.startswith(".") or name == "__MACOSX"
        if not is_hidden and target not in visited:
            to_enter.append(name)
        visited.add(target)
    return sorted(to_enter)
