"""A table of entities, with a row for each instance or a list of them in a cell."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from privtune.dataset.spelling import class_key
from privtune.features.importing.entities.found import (
    Detection,
    Found,
    ListedImage,
    Place,
    Spellings,
)
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.tabular.cell_lists import BRACKETS, Separator
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource, column_option, separator_option
from privtune.features.importing.tabular.list_columns import ListColumn
from privtune.features.importing.tabular.scored_lists import Scored
from privtune.features.importing.tabular.table_files import as_number
from privtune.features.importing.tabular.tables import Table

_PLURAL_HEADERS = {"entities", "objects", "labels", "classes", "names", "tags", "keywords"}
_BOX_HEADERS = {
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("x1", "y1", "x2", "y2"): "corners",
    ("x", "y", "w", "h"): "corner and size",
    ("x", "y", "width", "height"): "corner and size",
    ("left", "top", "right", "bottom"): "corners",
    ("left", "top", "width", "height"): "corner and size",
    ("xcenter", "ycenter", "width", "height"): "centre and size",
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "corner and size",
    ("bbox",): "corner and size",
    ("box",): "unknown",
}
"""The usual columns of a box, in lower case and without spaces and underscores."""
_PHOTO_HEADERS = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
_LABEL_STUDIO_KEYS = ('"rectanglelabels"', '"polygonlabels"', '"brushlabels"')


class _Row(NamedTuple):
    line: int
    image: Spellings
    cell: str
    confidence: str
    box: tuple[str, ...] | None
    place: Place | None
    instance: str | None


def read_entity_table(
    source: TableSource, images: Collection[str], columns: Columns, options: EntityOptions
) -> Found:
    """Yield a table's instances. `images` are the labelled ones."""
    table = Table(source, ("image", "entity"), columns, has_lists=True, images=images)
    entity_column = table.required_column("entity", may_hold_lists=True)
    header_says_list = table.header[entity_column].casefold() in _PLURAL_HEADERS
    column = ListColumn(table, "entity", header_says_list)

    rows = []
    for row in _read_rows(table, entity_column):
        if row.cell:
            column.add(row.image, row.cell)
            rows.append(row)
        else:
            # A join of two tables writes a row without an entity for an image that has none.
            yield ListedImage(row.image)

    items_by_cell = column.split(options.entity_separator)
    for row in rows:
        table.line = row.line
        items = items_by_cell[row.cell]
        if not items:
            yield ListedImage(row.image)
            continue

        # Several names beside one box can repeat, and are then several instances.
        box, place = (row.box, row.place) if len(items) == 1 else (None, None)
        if row.instance and len(items) > 1:
            raise table.error(
                f"the instance {row.instance!r} has several entities. Give each a row."
            )
        confidences = _confidences(table, row, items, column.separator)
        for (entity, _), confidence in zip(items, confidences, strict=True):
            yield Detection(table.place(), row.image, entity, confidence, box, place, row.instance)


def _read_rows(table: Table, entity_column: int) -> Iterator[_Row]:
    image_column = table.required_column("image")
    confidence_column = table.column("confidence", may_hold_lists=True)
    instance_column = table.column("instance")
    box_columns, meaning, photo_columns = _box_columns(table.header)

    images: dict[str, Spellings] = {}
    for cells in table:
        name, cell = cells[image_column], cells[entity_column]
        if name not in images:
            images[name] = (table.image_name(name),)
        confidence = "" if confidence_column is None else cells[confidence_column]
        if confidence and not cell:
            raise table.error("a confidence, but no entity.")
        if '"' in cell and any(key in cell for key in _LABEL_STUDIO_KEYS):
            raise table.error(
                "these are Label Studio's own regions, which privtune does not read. In Label "
                "Studio, choose Export and then COCO, YOLO or Pascal VOC XML."
            )

        box = tuple(cells[column] for column in box_columns)
        place = _place(box, meaning, [as_number(cells[column]) for column in photo_columns])
        instance = None if instance_column is None else class_key(cells[instance_column]) or None
        yield _Row(
            table.line, images[name], cell, confidence, box if any(box) else None, place, instance
        )


def _box_columns(header: list[str]) -> tuple[list[int], str, list[int]]:
    """Return the columns of the box, what they mean, and those of the photo's size."""
    names = ["".join(filter(str.isalnum, name.casefold())) for name in header]
    sides = next((sides for sides in _BOX_HEADERS if set(sides) <= set(names)), ())
    others = set(names) - set(sides)
    photo = next((size for size in _PHOTO_HEADERS if set(size) <= others), ())
    return (
        [*map(names.index, sides)],
        _BOX_HEADERS.get(sides, "unknown"),
        [*map(names.index, photo)],
    )


def _place(box: tuple[str, ...], meaning: str, photo: list[float | None]) -> Place | None:
    cells = re.split(r"[\s,;]+", box[0].strip("[]() ")) if len(box) == 1 else box
    numbers = [number for cell in cells if (number := as_number(cell)) is not None]
    if meaning == "unknown" or len(numbers) != 4 or not any(numbers):
        return None

    x, y, third, fourth = numbers
    if meaning == "centre and size":
        x, y = x - third / 2, y - fourth / 2
    right, bottom = (third, fourth) if meaning == "corners" else (x + third, y + fourth)
    return Place.between(x, y, right, bottom, photo or (None, None))


def _confidences(
    table: Table, row: _Row, items: list[Scored], separator: Separator
) -> list[float] | list[None]:
    """Return a confidence for each item, from the items themselves or from the row's own column."""
    texts = [score for _, score in items if score]
    if not row.confidence and not texts:
        return [None] * len(items)

    if row.confidence:
        ignore = column_option(table.source, "confidence", "none")
        if texts:
            raise table.error(f"the cell has confidences, and so has the row. Say {ignore}.")
        texts = _split_numbers(row.confidence, len(items), separator)
        if len(texts) != len(items):
            raise table.error(
                f"{row.cell[:60]!r} is read as a list of {len(items):,}, which needs as many "
                f"confidences, and not {row.confidence[:60]!r}. If it is one name, give "
                f"{separator_option(table.source, 'entity', 'none')}. To ignore the confidences, "
                f"give {ignore}."
            )
        if any(as_number(text) is None for text in texts):
            raise table.error(
                f"the confidence is {row.confidence[:60]!r}, which is not a finite number. To "
                f"ignore the column, say {ignore}."
            )
    return [table.number(text, "the confidence") for text in texts]


def _split_numbers(cell: str, expected: int, separator: Separator) -> list[str]:
    if cell[:1] in ("[", "(", "{"):
        return cell[1:-1].replace(",", " ").replace('"', "").split()
    return [cell] if expected == 1 or separator is BRACKETS else separator.split(cell)
