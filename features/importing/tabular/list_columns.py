"""Reading a column of entities or tags, whose cells are single names or lists of them.

Names have spaces and commas of their own, as `new york` and ImageNet's `tench, Tinca tinca` do. So
one cell does not tell how it is meant, and the separator is decided once for the whole column.
Where the column does not tell either, the user has to.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress

from privtune.core.errors import InputError
from privtune.features.importing.tabular.cell_lists import (
    BRACKETS,
    COMMA,
    HASHTAG,
    NONE,
    PUNCTUATION,
    SPACE,
    Separator,
    is_bracketed,
    is_quoted_list,
    named_separator,
)
from privtune.features.importing.tabular.frames import separator_option
from privtune.features.importing.tabular.scored_lists import Scored, holds_scores, split_scored
from privtune.features.importing.tabular.tables import Table

log = logging.getLogger("privtune")

_STRAY_SHARE = 0.05
"""Up to this share of cells may have a comma or the like as part of a name, and raise no doubt."""
_REPEATED_SHARE = 0.1
"""From this share of images with several cells, those cells are the layout and no accident."""
_LONG_SHARE = 0.4
"""Few names have three words or more. From this share of such cells, they look like lists."""
_RECURRING_ITEMS = 0.3
"""From this share of items that another cell has too, commas look like separators."""
_RECURRING_WORDS = 0.7
"""The same for spaces. It is higher, because names share words, as the kinds of terrier do."""
_LABEL_ADVICE = "a semicolon after each label"
"""Labels have no option for their separator."""
_HASHTAGS = re.compile(r"[#＃]\S*(\s+[#＃]\S*)*")  # noqa: RUF001


class ListColumn:
    """Collects the cells of one column of `table`, and then splits them all in the same way.

    Attributes:
        separator: what `split` has split the cells at.
        has_scores: whether `split` has found names with confidences, as in `dog:0.9`.
    """

    def __init__(self, table: Table, column: str, header_says_list: bool) -> None:
        """`column` is `entity`, `tag` or `label`. A header such as `tags` says it holds lists."""
        self._table = table
        self._column = column
        self._header_says_list = header_says_list
        self._first_lines: dict[str, int] = {}
        self._uses: Counter[str] = Counter()
        self._first_cells: dict[Hashable, str] = {}
        self._images_with_several_cells: set[Hashable] = set()
        self.separator = NONE
        self.has_scores = False

    def add(self, image: Hashable, cell: str) -> None:
        """Take a cell that is not empty from the row that the table has just given."""
        self._first_lines.setdefault(cell, self._table.line)
        self._uses[cell] += 1
        if self._first_cells.setdefault(image, cell) != cell:
            self._images_with_several_cells.add(image)

    def split(self, separator: str | None) -> dict[str, list[Scored]]:
        """Return the items of each different cell. `separator` is the one that the user named.

        Raises:
            InputError: a cell is faulty, or the cells can be read in two ways.
        """
        option = separator_option(self._table.source, self._column)
        chosen = named_separator(separator, option) if separator else None
        if self._column == "label":
            option = _LABEL_ADVICE
        self.has_scores = chosen is not NONE and holds_scores(self._uses)
        self.separator = chosen or (NONE if self.has_scores else self._only_reading())

        items = {cell: self._items(cell) for cell in self._uses}
        example = next((cell for cell in items if len(items[cell]) > 1), None)
        if example and not chosen:
            how = "is read as pairs" if self.has_scores else self.separator.description
            log.info(
                "%s: each cell %s, so %r is %d names. If that is wrong, give %s.",
                *(self._table.source, how, _shortened(example), len(items[example]), option),
            )
        return items

    def _items(self, cell: str) -> list[Scored]:
        try:
            if self.has_scores:
                return split_scored(cell)
            return [(name, "") for name in self.separator.split(cell)]
        except ValueError as error:
            what = "entities" if self._column == "entity" else f"{self._column}s"
            cause = f"cannot read the {what} {_shortened(cell)!r}: {error}."
            raise self._table.error(cause, self._first_lines[cell]) from None

    def _only_reading(self) -> Separator:
        cells = _Cells(self._uses)
        if cells.share(is_bracketed) > 0.5:
            return BRACKETS

        # A list that a program has written is read as such under every separator.
        cells = cells.where(lambda cell: not is_quoted_list(cell))
        if cells.share(_HASHTAGS.fullmatch) > 0.5 and not any(
            cells.share(separator.divides) for separator in PUNCTUATION
        ):
            other_cells = cells.where(lambda cell: not _HASHTAGS.fullmatch(cell))
            readings = [HASHTAG, NONE] if other_cells.share(SPACE.divides) else [HASHTAG]
        elif len(self._images_with_several_cells) > _REPEATED_SHARE * len(self._first_cells):
            readings = _readings_with_a_cell_per_item(cells)
        else:
            readings = _readings_with_a_cell_per_image(cells, self._header_says_list)

        first, *others = readings
        for other in others:
            for cell in cells.uses:
                if first.split(cell) != other.split(cell):
                    raise self._two_readings(cell, first, other)
        return first

    def _two_readings(self, cell: str, *separators: Separator) -> InputError:
        if self._column == "label":
            first, second = (_shortened(str(separator.split(cell))) for separator in separators)
            return self._table.error(
                f"{_shortened(cell)!r} can be {first} or {second}. Write {_LABEL_ADVICE}.",
                self._first_lines[cell],
            )
        first, second = (
            f"{_shortened(str(separator.split(cell)))} with "
            f"{separator_option(self._table.source, self._column, separator.name)}"
            for separator in separators
        )
        return self._table.error(
            f"the table can be read in two ways. {_shortened(cell)!r} is {first}, and {second}. "
            "Say which is right.",
            self._first_lines[cell],
        )


class _Cells:
    """The different texts of a column, each with the number of cells that have it."""

    def __init__(self, uses: Mapping[str, int]) -> None:
        self.uses = uses
        self.count = sum(uses.values())

    def where(self, has_property: Callable[[str], object]) -> "_Cells":
        return _Cells({cell: uses for cell, uses in self.uses.items() if has_property(cell)})

    def share(self, has_property: Callable[[str], object]) -> float:
        return self.where(has_property).count / max(1, self.count)

    def commonest(self, separators: Iterable[Separator]) -> Separator:
        return max(separators, key=lambda separator: self.share(separator.divides))

    def recur_whole(self) -> bool:
        """Return whether the cells repeat, as names do and lists seldom."""
        return self.count >= 2 * len(self.uses)

    def recurring_share(self, separator: Separator) -> float:
        """Return the share of the divided cells' items that a cell with another text has too."""
        lists = []
        for cell in self.uses:
            # A faulty cell is refused later, with its line.
            with suppress(ValueError):
                lists.append(set(separator.split(cell)))
        cells_by_item = Counter(item for items in lists for item in items)
        recurs = [cells_by_item[item] > 1 for items in lists if len(items) > 1 for item in items]
        return sum(recurs) / max(1, len(recurs))


def _readings_with_a_cell_per_item(cells: _Cells) -> list[Separator]:
    """The layout has no need of lists, so a cell is one name unless it looks like a list."""
    mark = cells.commonest(PUNCTUATION)
    divided = cells.where(mark.divides)
    if divided.count > _STRAY_SHARE * cells.count:
        may_be_names = divided.recur_whole() or 2 * divided.count <= cells.count
        if mark is not COMMA or not may_be_names or cells.recurring_share(mark) >= _RECURRING_ITEMS:
            return [mark, NONE]

    long = cells.where(_is_long)
    if 2 * long.count > cells.count and not long.recur_whole():
        return [SPACE, NONE]
    return [NONE]


def _readings_with_a_cell_per_image(cells: _Cells, header_says_list: bool) -> list[Separator]:
    mark = cells.commonest(PUNCTUATION)
    divided = cells.where(mark.divides)
    undivided = cells.where(lambda cell: not mark.divides(cell))

    is_stray = divided.count <= _STRAY_SHARE * cells.count
    if is_stray and _look_like_lists_of_words(undivided):
        return [SPACE] if header_says_list else [SPACE, NONE]
    if not divided.count:
        return [SPACE, NONE] if header_says_list else [NONE]

    other_mark = undivided.commonest(PUNCTUATION)
    if undivided.where(other_mark.divides).count > _STRAY_SHARE * divided.count:
        return [mark, other_mark]
    # Names can have commas of their own, in lists that semicolons or bars divide.
    other_mark = divided.commonest(each for each in PUNCTUATION if each is not mark)
    if mark is COMMA and divided.share(other_mark.divides) > _LONG_SHARE:
        return [mark, other_mark]
    if 2 * undivided.where(_is_long).count > divided.count:
        return [mark, SPACE]

    is_clear = header_says_list or mark is not COMMA
    return [mark] if is_clear or cells.recurring_share(mark) >= _RECURRING_ITEMS else [mark, NONE]


def _look_like_lists_of_words(cells: _Cells) -> bool:
    if cells.share(_is_long) >= _LONG_SHARE:
        return True
    return cells.share(SPACE.divides) >= 0.5 and cells.recurring_share(SPACE) > _RECURRING_WORDS


def _is_long(cell: str) -> bool:
    return len(cell.split()) > 2


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:60]}…"
