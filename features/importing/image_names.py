"""Finding the labelled image that another tool's file name means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from privtune.core.errors import InputError
from privtune.features.extraction.photos import SUFFIXES

_EXTENSION = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$", re.IGNORECASE)


class ImageNames:
    """Two names mean one image if, without their extensions, one path is the end of the other."""

    def __init__(self, positions: Mapping[str, int]) -> None:
        self._positions, self._matched = positions, dict[str, str]()
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._ending: dict[str, list[str]] = defaultdict(list)
        for image in positions:
            whole, *endings = _endings(image)
            self._whole[whole].append(image)
            for ending in endings:
                self._ending[ending].append(image)

    def position(self, name: str, where: str) -> int:
        whole, *endings = _endings(name)
        found = [name] if name in self._positions else self._whole[whole]
        found = found or self._ending[whole] + [n for end in endings for n in self._whole[end]]
        if not found:
            raise InputError(f"{where}: image {name!r} is not in the labels.")
        if len(found) > 1:
            raise InputError(f"{where}: {name!r} could be {found[0]!r} or {found[1]!r}.")
        if (other := self._matched.setdefault(found[0], name)) != name:
            raise InputError(f"{where}: {other!r} and {name!r} are both the image {found[0]!r}.")
        return self._positions[found[0]]


def _endings(name: str) -> list[str]:
    parts = re.split(r"[/\\]", _EXTENSION.sub("", unicodedata.normalize("NFC", name)))
    return ["/".join(parts[start:]) for start in range(len(parts))]
