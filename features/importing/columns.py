"""Which header stands for which column."""

from collections.abc import Mapping, Sequence

from privtune.core.errors import InputError, suggest

_SPELLINGS = {
    "image": ("image", "filename", "file name", "image name", "image id", "photoid", "photo"),
    "label": ("label", "privacy"),
    "split": ("split",),
    "entity": ("entity",),
    "confidence": ("confidence", "conf", "score"),
}
"""Where a table has several of a column's headers, the first one here counts."""
_IGNORED = "none"


class Columns:
    """The usual headers, and those that the user named in their place."""

    def __init__(self, named: Mapping[str, str | None] | None = None) -> None:
        self.named = {name: header for name, header in (named or {}).items() if header}
        for name in self.named.keys() - _SPELLINGS.keys():
            raise InputError(f"columns: {name!r} is unknown. {suggest(name, _SPELLINGS)}")
        self._unseen = {name for name, header in self.named.items() if _fold(header) != _IGNORED}

    def positions(self, header: Sequence[str], name: str) -> list[int]:
        spellings = _SPELLINGS[name]
        if name in self.named:  # several tables name the image, and not all of them alike
            spellings = (_fold(self.named[name]), *(spellings if name == "image" else ()))
        folded = list(map(_fold, header))
        found = next((spelling for spelling in spellings if spelling in folded), None)
        if found == spellings[0]:
            self._unseen.discard(name)
        return [position for position, cell in enumerate(folded) if cell == found]

    def check_seen(self, files: Sequence[object]) -> None:
        """Refuse a named header that none of the tables had."""
        for name in sorted(self._unseen):
            raise InputError(
                f"{', '.join(map(str, files))}: no column {self.named[name]!r}, which "
                f"--{name}-column names."
            )


def _fold(header: str) -> str:
    return " ".join(header.casefold().replace("_", " ").split())
