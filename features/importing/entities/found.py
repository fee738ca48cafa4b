"""What the reader of each format yields."""

import math
from collections.abc import Hashable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, Self

from privtune.core.files import MIB
from privtune.dataset.spelling import SPLIT_SPELLINGS

MAX_TEXT_BYTES = 16 * MIB
"""The limit for the file of one image, and for a file of class names."""
_LAYOUT_FOLDERS = {"images", "labels", "annotations", "jpegimages", "data", "default"}

Spellings = tuple[str, ...]
"""The names under which the labels may have one image, the likeliest first."""


class Place(NamedTuple):
    """Where an object is."""

    left: float
    top: float
    width: float
    height: float
    photo: tuple[float, float] | None
    """The width and height of its photo in the same units, if the file has them."""

    @classmethod
    def between(
        cls, left: float, top: float, right: float, bottom: float, photo: Sequence[float | None]
    ) -> Self | None:
        """Return the box between two corners, or None if the numbers are not finite."""
        if not all(map(math.isfinite, (left, top, right, bottom))):
            return None
        width, height = photo
        size = (width, height) if width and height and 0 < width * height < math.inf else None
        return cls(min(left, right), min(top, bottom), abs(right - left), abs(bottom - top), size)


class Detection(NamedTuple):
    where: str
    """How an error message names the place in the file."""
    image: Spellings
    entity: str
    confidence: float | None
    box: Hashable = None
    """The numbers of the box or polygon. They only serve to recognise one that is given twice."""
    place: Place | None = None
    instance: str | None = None
    """What relations call it, within its image."""


class ListedImage(NamedTuple):
    """An image that a file says it covers, whether or not anything was found in it."""

    image: Spellings


Found = Iterator[Detection | ListedImage]


def is_layout_folder(name: str) -> bool:
    """Return whether a folder is one that tools make to lay out an export, such as `valid`."""
    name = name.casefold()
    is_darknet_folder = name.startswith("obj_") and name.endswith("_data")
    is_split = name.rstrip("0123456789") in SPLIT_SPELLINGS
    return name in _LAYOUT_FOLDERS or is_darknet_folder or is_split


def with_bare_name(*names: str) -> Spellings:
    """Return `names`, and then the last of them without the layout folders that it starts with."""
    *folders, file = PurePosixPath(names[-1].replace("\\", "/")).parts or [""]
    while folders and is_layout_folder(folders[0]):
        del folders[0]
    return tuple(dict.fromkeys([*names, "/".join([*folders, file])]))
