"""Recognising the columns of a user's table by their headers."""

import re
from collections.abc import Hashable, Mapping, Sequence

from privtune.core.errors import InputError, suggest
from privtune.dataset.spelling import clean_name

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
    "instance": ("instance", "instance id"),
    "subject": ("subject", "subject id"),
    "object": ("object", "object id"),
    "relation": ("relation", "predicate"),
    "weight": ("weight",),
}  # fmt: skip
"""The usual headers of each column."""
_ABOUT_THE_LABELS = ("label", "split", "group", "fold")
_IN_SEVERAL_TABLES = ("image", "entity", "confidence")
_IGNORE_COLUMN = "none"
_FINAL_NUMBER = re.compile(r"[ .#-]*\d+$")
_NUMBERED_FOLD = re.compile(r"fold[ .#-]*(\d+)")


class Columns:
    """The usual headers, and those that the user named in their place.

    Attributes:
        named: by column, the header that the user gave with a flag such as `--label-column`.
        label_table: identifies the table of labels, once it has been opened.
        label_positions: the columns of that table that hold labels, whatever their headers are.
    """

    def __init__(self, named: Mapping[str, str | None] | None = None) -> None:
        self.named = {
            column: str(header)
            for column, header in (named or {}).items()
            if header not in (None, "")
        }
        self.label_table: Hashable = None
        self.label_positions: set[int] = set()
        for column in self.named:
            if column not in _SPELLINGS:
                raise InputError(f"columns: {column!r} is unknown. {suggest(column, _SPELLINGS)}")
        self._not_found_yet = set(filter(self.is_named, self.named))

    def is_named(self, column: str) -> bool:
        """Return whether the user gave a header for `column`, other than `none`."""
        return self._named(column) != _IGNORE_COLUMN

    def positions(self, header: Sequence[str], column: str) -> list[int]:
        """Return where `column` is in a header line. A faulty table has it more than once.

        Only tags can rightly have several columns, such as `tag 1` and `tag 2`.
        """
        return next(iter(self._by_spelling(header, column).values()), [])

    def rivals(self, header: Sequence[str], column: str) -> list[int]:
        """Return the other columns that could as well be `column`, as `name` can beside `class`.

        A header that the user named has no rival, and neither has the column's own word. Nor has
        the image, since the names in a wrong column would match no other table.
        """
        found = self._by_spelling(header, column)
        if column == "image" or next(iter(found), None) in (column, self._named(column)):
            return []
        return [position for positions in list(found.values())[1:] for position in positions]

    def about_the_labels(self, header: Sequence[str]) -> set[int]:
        """Return the columns that the table of labels is read from, other than the image."""
        found = {at for column in _ABOUT_THE_LABELS for at in self.positions(header, column)}
        return found | self.label_positions | set(self.numbered_folds(header).values())

    def never_features(self, header: Sequence[str]) -> set[int]:
        """Return the columns of the image, the label, the split, the group and the folds.

        A usual header counts even if the user named another one, or `none`, in its place.
        """
        roles = ("image", *_ABOUT_THE_LABELS)
        taken = {spelling for column in roles for spelling in _SPELLINGS[column]}
        taken |= {self._named(column) for column in roles if self.is_named(column)}
        return {
            position
            for position, cell in enumerate(map(_normalize, header))
            if cell in taken or _NUMBERED_FOLD.fullmatch(cell)
        }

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

    def _by_spelling(self, header: Sequence[str], column: str) -> dict[str, list[int]]:
        """Return the positions of each header that can stand for `column`, the likeliest first."""
        cells = [_normalize(cell) for cell in header]
        spellings = self._spellings(column)
        if column == "tag":
            cells = [cell if cell in spellings else _FINAL_NUMBER.sub("", cell) for cell in cells]
        if column in self.named and self._named(column) in cells:
            self._not_found_yet.discard(column)
        found = {
            spelling: [position for position, cell in enumerate(cells) if cell == spelling]
            for spelling in spellings
            if spelling in cells
        }

        # After `--label-column class`, that column holds labels. Only in another table, which has
        # no other column for them, can it still hold the entities.
        taken = {self._named(other) for other in ("image", *_ABOUT_THE_LABELS)}
        taken.discard(self._named(column))
        free = {spelling: found[spelling] for spelling in found if spelling not in taken}
        return free if free or column in _ABOUT_THE_LABELS else found

    def _spellings(self, column: str) -> tuple[str, ...]:
        if column not in self.named:
            return _SPELLINGS[column]
        if column in _IN_SEVERAL_TABLES and self.is_named(column):
            # The user's header may be in only one of the tables.
            return (self._named(column), *_SPELLINGS[column])
        return (self._named(column),)

    def _named(self, column: str) -> str:
        return _normalize(self.named.get(column, _IGNORE_COLUMN))


def _normalize(header: str) -> str:
    return clean_name(header.replace("_", " ")).casefold()
