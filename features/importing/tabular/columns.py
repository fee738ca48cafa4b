"""Recognising the columns of a user's table by their headers."""

import re
from collections.abc import Mapping, Sequence

from privtune.core.errors import InputError, suggest

_SPELLINGS = {
    "image": ("image", "filename", "file name", "image name", "image id", "photoid", "photo",
              "imageid"),
    "label": ("label", "privacy"),
    "split": ("split",),
    "group": ("group",),
    "fold": ("fold", "kfold"),
    "entity": ("entity", "entities", "labelname", "label name", "class name", "name", "class",
               "object", "objects"),
    "confidence": ("confidence", "conf", "score", "confidences", "scores"),
    "tag": ("user tags", "usertags", "user tag", "tags", "tag", "keywords", "keyword", "hashtags",
            "hashtag"),
}  # fmt: skip
"""The usual headers of each column. If a table has several of them, the first one here counts."""
_IGNORE_COLUMN = "none"
_FINAL_NUMBER = re.compile(r"[ .#-]*\d+$")
_NUMBERED_FOLD = re.compile(r"fold[ .#-]*(\d+)")


class Columns:
    """The usual headers, and those that the user named in their place.

    Attributes:
        named: by column, the header that the user gave with a flag such as `--label-column`.
    """

    def __init__(self, named: Mapping[str, str | None] | None = None) -> None:
        self.named = {column: header for column, header in (named or {}).items() if header}
        for column in self.named:
            if column not in _SPELLINGS:
                raise InputError(f"columns: {column!r} is unknown. {suggest(column, _SPELLINGS)}")
        self._not_found_yet = set(filter(self.is_named, self.named))

    def is_named(self, column: str) -> bool:
        """Return whether the user gave a header for `column`, other than `none`."""
        return _normalize(self.named.get(column, _IGNORE_COLUMN)) != _IGNORE_COLUMN

    def positions(self, header: Sequence[str], column: str) -> list[int]:
        """Return where `column` is in a header line. A faulty table has it more than once.

        Only tags can rightly have several columns, such as `tag 1` and `tag 2`.
        """
        cells = [_normalize(cell) for cell in header]
        spellings = self._spellings(column)
        if column == "tag":
            cells = [cell if cell in spellings else _FINAL_NUMBER.sub("", cell) for cell in cells]
        found = next((spelling for spelling in spellings if spelling in cells), None)
        if spellings and found == spellings[0]:
            self._not_found_yet.discard(column)
        return [position for position, cell in enumerate(cells) if cell == found]

    def numbered_folds(self, header: Sequence[str]) -> dict[int, int]:
        """Return the positions of headers such as `Fold 0` and `fold_1`, by ascending number.

        Each such column holds the splits of one fold. There are none if the user gave
        `--fold-column`, whether with a header or with `none`.
        """
        if "fold" in self.named:
            return {}
        matches = (_NUMBERED_FOLD.fullmatch(_normalize(cell)) for cell in header)
        found = [(int(match[1]), position) for position, match in enumerate(matches) if match]
        return dict(sorted(found))

    def check_all_found(self, files: Sequence[object]) -> None:
        """Refuse a header that the user named and that none of the tables had."""
        if self._not_found_yet:
            column = min(self._not_found_yet)
            raise InputError(
                f"{', '.join(map(str, files))}: no column {self.named[column]!r}, which "
                f"--{column}-column names."
            )

    def _spellings(self, column: str) -> tuple[str, ...]:
        if column in ("group", "fold") and column not in self.named:
            # After `--label-column group`, that column holds labels and no groups.
            taken = {_normalize(header) for header in self.named.values()}
            return tuple(spelling for spelling in _SPELLINGS[column] if spelling not in taken)
        if column not in self.named:
            return _SPELLINGS[column]
        named = _normalize(self.named[column])
        if column == "image":
            # Every table has this column, and the user's header may be in only one of them.
            return (named, *_SPELLINGS[column])
        return (named,)


def _normalize(header: str) -> str:
    return " ".join(header.casefold().replace("_", " ").split())
