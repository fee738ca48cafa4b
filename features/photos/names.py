"""Matching the names that two sources give to the same images.

A label table, a folder of photos and a detector's output seldom spell a name alike. So names match
by the ending of their path: `a/1.jpg` in the labels matches the photo `train/a/1.jpg`.

`NameMatcher` does the matching. Its two subclasses only say which spellings count as equal, and in
which order they are tried. The two rules differ, and datasets that users have made depend on each.
If neither finds a name, it is tried as one that a labelling tool has changed.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import ClassVar

from privtune.core.errors import InputError
from privtune.features.photos.discovery import PHOTO_SUFFIXES
from privtune.features.photos.tool_names import (
    is_from_roboflow,
    path_in_address,
    unmarked,
    without_punctuation,
)

_SUFFIXES = (*PHOTO_SUFFIXES, ".jp2", ".j2k", ".mpo", ".ppm", ".pgm", ".pnm", ".tga", ".pcx")
_PHOTO_SUFFIX = re.compile(f"({'|'.join(map(re.escape, _SUFFIXES))})$", re.IGNORECASE)


class NameMatcher(ABC):
    """Pairs names with known names, one to one."""

    _AMBIGUOUS: ClassVar[str]
    """The message for a `name` that fits both the `first` and the `second` known name."""
    _TAKEN: ClassVar[str]
    """The message for a `name` that fits the same `known` name as an `earlier` one."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self._matched_by: dict[str, str] = {}

    def match(self, name: str, where: str, aliases: Sequence[str] = ()) -> str | None:
        """Return the known name that `name` means, or None. Errors start with `where`.

        Args:
            aliases: other names of the same image, which are tried if `name` fits none.

        Raises:
            InputError: `name` fits two known names, or another name has matched the same one.
        """
        candidates = next((found for found in self._all_lookups([name, *aliases]) if found), None)
        if candidates is None:
            return None
        if len(candidates) > 1:
            cause = self._AMBIGUOUS.format(name=name, first=candidates[0], second=candidates[1])
            raise InputError(f"{where}: {cause}")

        (known,) = candidates
        earlier = self._matched_by.setdefault(known, name)
        if earlier != name:
            cause = self._TAKEN.format(earlier=earlier, name=name, known=known)
            if is_from_roboflow(name):
                cause += " In Roboflow, export a version without augmentations."
            raise InputError(f"{where}: {cause}")
        return known

    def _all_lookups(self, names: Sequence[str]) -> Iterator[list[str]]:
        for name in names:
            yield from self._lookups(name)
        for name in names:
            if path := path_in_address(name):
                yield from self._lookups(path)
            yield from self._tool_names.lookups(name)

    @cached_property
    def _tool_names(self) -> "_ToolNameIndex":
        return _ToolNameIndex(self._known)

    @abstractmethod
    def _lookups(self, name: str) -> Iterator[list[str]]:
        """Yield the known names that `name` fits, from the strictest rule to the loosest."""


class LabelledImageMatcher(NameMatcher):
    """Finds the labelled image that a file name in a detector's output means.

    Extensions are ignored, letter case counts, and either path may be the longer one.
    """

    _AMBIGUOUS = "{name!r} could be {first!r} or {second!r}."
    _TAKEN = "{earlier!r} and {name!r} are both the image {known!r}."

    def __init__(self, images: Collection[str]) -> None:
        super().__init__(images)
        self._index = _PathIndex(images, lambda image: [self._normalize(image)])

    def _lookups(self, name: str) -> Iterator[list[str]]:
        if name in self._known:
            yield [name]
        path = self._normalize(name)
        yield self._index.equal_to(path)
        yield self._index.ending_with(path) + self._index.endings_of(path)

    @staticmethod
    def _normalize(name: str) -> str:
        composed = unicodedata.normalize("NFC", name)
        return _without_suffix(composed).replace("\\", "/")


class PhotoMatcher(NameMatcher):
    """Finds the photo in the folder `root` that an image name in the labels means.

    The name may lack the extension and may differ in letter case, but an exact match comes first.
    """

    _AMBIGUOUS = "{name!r} could be {first} or {second}. Write its folder and extension too."
    _TAKEN = "{earlier!r} and {name!r} are both {known}."

    def __init__(self, photos: Collection[str], root: Path) -> None:
        super().__init__(photos)
        self._root_name = root.resolve().name
        self._exact = _PathIndex(photos, self._spellings)
        self._any_case = _PathIndex(photos, lambda photo: map(str.casefold, self._spellings(photo)))
        self._by_stem = _PathIndex(photos, self._spelling_without_odd_suffix)

    def _lookups(self, name: str) -> Iterator[list[str]]:
        as_written = PurePosixPath(name.replace("\\", "/")).as_posix()
        # A path may also start above the folder of photos, or on another machine.
        _, _, below_root = f"/{as_written}".rpartition(f"/{self._root_name}/")
        for path in (as_written, below_root):
            yield self._exact.equal_to(path)
            yield self._exact.ending_with(path)
            yield self._any_case.equal_to(path.casefold())
            yield self._any_case.ending_with(path.casefold())
            yield self._by_stem.equal_to(path.casefold())
            yield self._by_stem.ending_with(path.casefold())

    @staticmethod
    def _spellings(photo: str) -> list[str]:
        has_usual_suffix = PurePosixPath(photo).suffix.lower() in PHOTO_SUFFIXES
        return [photo, _without_suffix(photo)] if has_usual_suffix else [photo]

    @staticmethod
    def _spelling_without_odd_suffix(photo: str) -> list[str]:
        """These are tried last, so that `1` is still `1.jpg` if `1.psd` lies beside it."""
        suffix = PurePosixPath(photo).suffix
        return [] if suffix.lower() in PHOTO_SUFFIXES else [photo.removesuffix(suffix).casefold()]


class _ToolNameIndex:
    """Looks names up where a labelling tool has changed either them or the known names."""

    def __init__(self, known: Collection[str]) -> None:
        addresses = [name for name in known if path_in_address(name)]
        self._addresses = _PathIndex(addresses, lambda name: [self._path(name)])
        self._all = _PathIndex(known, lambda name: [self._path(name)])

        # A tool that adds a hash also drops the folders, so only the files' names are compared.
        self._by_words: dict[str, list[str]] = defaultdict(list)
        self._by_unmarked_words: dict[str, list[str]] = defaultdict(list)
        for name in known:
            stem = self._stem(name)
            self._by_words[without_punctuation(stem)].append(name)
            if original := unmarked(stem):
                self._by_unmarked_words[without_punctuation(original)].append(name)

    def lookups(self, name: str) -> Iterator[list[str]]:
        path, stem = self._path(name), self._stem(name)
        index = self._all if path_in_address(name) else self._addresses
        yield index.equal_to(path)
        yield index.ending_with(path) + index.endings_of(path)

        if original := unmarked(stem):
            yield self._by_words.get(without_punctuation(stem), [])
            yield self._all.equal_to(original) + self._all.ending_with(original)
            yield self._by_words.get(without_punctuation(original), [])
        yield self._by_unmarked_words.get(without_punctuation(stem), [])

    @staticmethod
    def _path(name: str) -> str:
        path = path_in_address(name) or unicodedata.normalize("NFC", name).replace("\\", "/")
        return _without_suffix(path)

    def _stem(self, name: str) -> str:
        return self._path(name).rpartition("/")[2]


class _PathIndex:
    """Looks names up by their path or by an ending of it. An ending is made of whole parts."""

    def __init__(self, names: Iterable[str], spellings: Callable[[str], Iterable[str]]) -> None:
        """Index each name under every path that `spellings` gives for it."""
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for name in names:
            for path in spellings(name):
                self._by_path[path].append(name)
                for ending in _endings(path):
                    self._by_ending[ending].append(name)

    def equal_to(self, path: str) -> list[str]:
        return self._by_path.get(path, [])

    def ending_with(self, path: str) -> list[str]:
        """Return the names with a longer path that ends in `path`."""
        return self._by_ending.get(path, [])

    def endings_of(self, path: str) -> list[str]:
        """Return the names with a shorter path in which `path` ends."""
        return [name for ending in _endings(path) for name in self.equal_to(ending)]


def _endings(path: str) -> list[str]:
    """Return the endings that are shorter than the path: `b/c` and `c` for `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


def _without_suffix(name: str) -> str:
    return _PHOTO_SUFFIX.sub("", name)
