"""A table of entities, with a row for each instance or a list of them in a cell."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from privtune.core.words import counted
from privtune.features.importing.entities.found import Detection, Spellings
from privtune.features.importing.entities.list_layout import decide_layout
from privtune.features.importing.tabular.cell_lists import (
    BRACKETS,
    NONE,
    Decision,
    Separator,
    named_separator,
)
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, column_option
from privtune.features.importing.tabular.scored_lists import Scored, holds_scores, split_scored
from privtune.features.importing.tabular.tables import Table

log = logging.getLogger("privtune")

_BOX_HEADERS = (
    {"xmin", "ymin", "xmax", "ymax"},
    {"x1", "y1", "x2", "y2"},
    {"x", "y", "w", "h"},
    {"x", "y", "width", "height"},
    {"left", "top", "width", "height"},
    {"left", "top", "right", "bottom"},
    {"xcenter", "ycenter", "width", "height"},
    {"bboxx", "bboxy", "bboxwidth", "bboxheight"},
    {"bbox"},
    {"box"},
)
"""The usual columns of a box, in lower case and without spaces and underscores."""
_LABEL_STUDIO_KEYS = ('"rectanglelabels"', '"polygonlabels"', '"brushlabels"')


class _Row(NamedTuple):
    line: int
    image: Spellings
    cell: str
    confidence: str | None
    box: tuple[str, ...] | None


def read_entity_table(
    source: TableSource, columns: Columns, separator: str | None
) -> Iterator[Detection]:
    """Yield a table's instances. `separator` is the value of `--entity-separator`."""
    table = Table(source, ("image", "entity"), columns, has_lists=True)
    rows = list(_read_rows(table))
    cells = Counter(row.cell for row in rows)

    chosen = named_separator(separator, _separator_option(source)) if separator else None
    has_scores = chosen is not NONE and holds_scores(cells)
    decision = Decision(chosen or NONE)
    if not chosen and not has_scores:
        decision = decide_layout(cells, Counter(row.image for row in rows))

    items_by_cell: dict[str, list[Scored]] = {}
    for row in rows:
        table.line = row.line
        if row.cell not in items_by_cell:
            items_by_cell[row.cell] = _split(table, row.cell, decision.separator, has_scores)
        items = items_by_cell[row.cell]
        confidences = _confidences(table, row, items, decision.separator)

        # Several names beside one box can repeat, and are then several instances.
        box = row.box if len(items) == 1 else None
        for (entity, _), confidence in zip(items, confidences, strict=True):
            yield Detection(table.place(), row.image, entity, confidence, box)

    if not chosen:
        _report(source, decision, has_scores, items_by_cell)


def _read_rows(table: Table) -> Iterator[_Row]:
    """Yield the rows that name an entity."""
    image_column = table.required_column("image")
    entity_column = table.required_column("entity", may_hold_lists=True)
    confidence_column = table.column("confidence", may_hold_lists=True)
    box_columns = _box_columns(table.header)

    images: dict[str, Spellings] = {}
    for cells in table:
        name = cells[image_column]
        if name not in images:
            images[name] = (table.image_name(name),)
        confidence = None if confidence_column is None else cells[confidence_column]
        box = tuple(cells[column] for column in box_columns)

        # A join of two tables writes a row without an entity for an image that has none.
        if cells[entity_column]:
            box_or_none = box if any(box) else None
            yield _Row(table.line, images[name], cells[entity_column], confidence, box_or_none)
        elif confidence:
            raise table.error("a confidence, but no entity.")


def _box_columns(header: list[str]) -> list[int]:
    names = ["".join(filter(str.isalnum, name.casefold())) for name in header]
    sides = next((sides for sides in _BOX_HEADERS if sides.issubset(names)), set())
    return [column for column, name in enumerate(names) if name in sides]


def _split(table: Table, cell: str, separator: Separator, has_scores: bool) -> list[Scored]:
    if any(key in cell for key in _LABEL_STUDIO_KEYS):
        raise table.error(
            "these are Label Studio's own regions, which privtune does not read. In Label Studio, "
            "choose Export and then COCO, YOLO or Pascal VOC XML."
        )
    try:
        if has_scores:
            return split_scored(cell)
        return [(name, "") for name in separator.split(cell)]
    except ValueError as error:
        raise table.error(f"cannot read the entities {cell[:60]!r}: {error}.") from None


def _confidences(
    table: Table, row: _Row, items: list[Scored], separator: Separator
) -> list[float] | list[None]:
    """Return a confidence for each item, from the items themselves or from the row's own column."""
    texts = [score for _, score in items if score]
    if row.confidence is None:
        if not texts:
            return [None] * len(items)
    elif texts:
        ignore = column_option(table.source, "confidence", "none")
        raise table.error(f"the cell has confidences, and so has the row. Say {ignore}.")
    elif items:
        texts = _split_numbers(row.confidence, len(items), separator)
        if len(texts) != len(items):
            raise table.error(
                f"{row.cell[:60]!r} is read as a list of {len(items):,}, which needs as many "
                f"confidences, and not {row.confidence[:60]!r}. If it is one name, give "
                f"{_separator_option(table.source)} none."
            )
    return [table.number(text, "the confidence") for text in texts]


def _split_numbers(cell: str, expected: int, separator: Separator) -> list[str]:
    if cell[:1] in ("[", "(", "{"):
        return cell[1:-1].replace(",", " ").replace('"', "").split()
    return [cell] if expected == 1 or separator is BRACKETS else separator.split(cell)


def _report(
    source: TableSource, decision: Decision, has_scores: bool, items: dict[str, list[Scored]]
) -> None:
    """Say how the cells were split, if they were. If that is in doubt, it is a warning."""
    if decision.separator is NONE and not decision.rival and not has_scores:
        return
    splitter = decision.rival if decision.separator is NONE else None
    cell = next(
        (cell for cell in items if len(items[cell]) > 1 or (splitter and splitter.divides(cell))),
        next(iter(items)),
    )
    how = "is read as names with confidences" if has_scores else decision.separator.description
    shown = cell if len(cell) <= 50 else f"{cell[:50]}…"
    decided = f"{source}: each cell {how}, so {shown!r} is {counted(len(items[cell]), 'instance')}."

    option = _separator_option(source)
    if decision.rival:
        log.warning(
            "%s The table could also be read with %s %s. Confirm either with that option.",
            *(decided, option, decision.rival.name),
        )
    else:
        log.info("%s If that is wrong, give %s.", decided, option)


def _separator_option(source: TableSource) -> str:
    return "`entity_separator`" if isinstance(source, Frame) else "--entity-separator"
