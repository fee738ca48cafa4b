"""Deciding whether the cells of an entity table are single names or lists.

An entity's name often has spaces or commas, as `traffic light` and ImageNet's `tench, Tinca tinca`
do. What gives lists away is that their items turn up again in other combinations.
"""

from collections import Counter
from collections.abc import Hashable, Mapping

from privtune.features.importing.tabular.cell_lists import (
    BRACKETS,
    COMMA,
    HASHTAG,
    NONE,
    PUNCTUATION,
    SPACE,
    Decision,
    Separator,
    is_bracketed,
)
from privtune.features.importing.tag_table import REPEATED_SHARE

_RECURRING_ITEMS = 0.3
"""From this share of items that another cell has too, punctuation is taken to separate items."""
_RECURRING_WORDS = 0.7
"""The same for spaces. It is higher, because names share words, as the kinds of terrier do."""


def decide_layout(cells: Mapping[str, int], rows_by_image: Counter[Hashable]) -> Decision:
    """Decide from each different text in the column, with the number of rows that have it."""
    half = sum(cells.values()) / 2
    if sum(uses for cell, uses in cells.items() if is_bracketed(cell)) > half:
        return Decision(BRACKETS)
    if sum(uses for cell, uses in cells.items() if cell.startswith("#")) > half:
        return Decision(HASHTAG)

    repeated = sum(count > 1 for count in rows_by_image.values())
    has_row_per_image = repeated <= REPEATED_SHARE * len(rows_by_image)
    divided = {
        separator: {cell: uses for cell, uses in cells.items() if separator.divides(cell)}
        for separator in (*PUNCTUATION, SPACE)
    }
    rows = {separator: sum(found.values()) for separator, found in divided.items()}
    best = max(PUNCTUATION, key=rows.__getitem__)

    if not rows[best]:
        if not has_row_per_image or not rows[SPACE]:
            return Decision(NONE)
        if _recurring_share(cells, SPACE) > _RECURRING_WORDS and rows[SPACE] > half:
            return Decision(SPACE, rival=NONE)
        return Decision(NONE, rival=SPACE if rows[SPACE] > half else None)

    # Names can have commas of their own, in lists that semicolons or bars divide.
    if best is COMMA:
        others = (each for each in PUNCTUATION if 2 * rows[each] > rows[COMMA])
        best = next(others)

    items_recur = _recurring_share(cells, best) >= _RECURRING_ITEMS
    if best is COMMA and not items_recur:
        cells_recur = rows[best] >= 2 * len(divided[best])
        if cells_recur or not has_row_per_image:
            return Decision(NONE, rival=best)
    if has_row_per_image:
        return Decision(best, rival=None if items_recur else NONE)
    return Decision(best, rival=NONE) if rows[best] > half else Decision(NONE, rival=best)


def _recurring_share(cells: Mapping[str, int], separator: Separator) -> float:
    """Return the share of the divided cells' items that a cell with another text has too."""
    try:
        lists = [set(separator.split(cell)) for cell in cells]
    except ValueError:
        # The faulty cell is refused later, with its line.
        return 0
    cells_by_item = Counter(item for items in lists for item in items)
    recurs = [cells_by_item[item] > 1 for items in lists if len(items) > 1 for item in items]
    return sum(recurs) / max(1, len(recurs))
