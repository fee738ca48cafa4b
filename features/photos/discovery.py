"""Finding the photos in a folder."""

import os
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.words import counted

MAX_PHOTOS = 5_000_000
PHOTO_SUFFIXES = frozenset((
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif",
    ".tif", ".tiff",
))  # fmt: skip
"""A file with one of these should be a photo. Any other is one if its content says so."""
_RAW_SUFFIXES = frozenset((".dng", ".nef", ".nrw", ".cr2", ".arw", ".pef", ".srw", ".3fr", ".erf"))
"""Pillow takes these for TIFF, and would read only the small preview in them."""
_SIDECAR_SUFFIXES = frozenset((
    ".csv", ".tsv", ".txt", ".json", ".md", ".xlsx", ".xmp", ".db", ".ini", ".xml", ".yaml", ".yml",
    ".names", ".cache",
))  # fmt: skip
"""Such files often lie beside photos. Nobody takes them for photos, so they are only counted."""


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


class FolderContent(NamedTuple):
    photos: list[Photo]
    skipped: list[Skipped]
    sidecars: Counter[str]
    """How many tables, notes and the like there are, by their extension."""


def find_photos(root: Path, ignored: Path) -> FolderContent:
    """Sort the files at any depth below `root`, except hidden ones and the folder `ignored`."""
    if not root.is_dir():
        raise InputError(f"{root}: not a folder of photos.")
    photos: dict[str, Photo] = {}
    skipped: list[Skipped] = []
    sidecars: Counter[str] = Counter()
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
            elif suffix in _RAW_SUFFIXES:
                skipped.append(Skipped(photo.name, "a camera's raw file; save it as JPEG"))
            elif suffix not in PHOTO_SUFFIXES and not _is_image(Path(folder, file)):
                if suffix in _SIDECAR_SUFFIXES:
                    sidecars[suffix] += 1
                else:
                    skipped.append(Skipped(photo.name, "not a supported type of photo"))
            elif photo.name in photos:
                skipped.append(Skipped(photo.name, "another file has the same name"))
            else:
                photos[photo.name] = photo
        if len(photos) > MAX_PHOTOS:
            raise InputError(f"{root}: more than the limit of {MAX_PHOTOS:,} photos.")

    if not photos:
        others = counted(len(skipped) + sidecars.total(), "other file")
        example = f", such as {skipped[0].image} ({skipped[0].reason})" if skipped else ""
        raise InputError(f"{root}: no photo in it. It has {others}{example}.")
    return FolderContent(list(photos.values()), skipped, sidecars)


def _is_image(path: Path) -> bool:
    # Importing tables needs this module too, and should not wait for the image libraries.
    from privtune.dataset.decoding import is_image

    # Opening a pipe would wait for ever.
    return path.is_file() and is_image(path)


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
