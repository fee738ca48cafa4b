"""Tables that have no header line, and what their columns must then hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from privtune.core.errors import InputError
from privtune.dataset.spelling import SPLIT_SPELLINGS
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.table_files import HeaderCandidate, as_number

_EXAMPLE_HEADERS = {
    "label": "image,label,split,group",
    "entity": "image,entity,confidence",
    "tag": "image,tags or image,tag,confidence",
}

_Rows = Sequence[Sequence[str]]


def supply_header(
    source: object,
    lines: Sequence[HeaderCandidate],
    column: str,
    columns: Columns,
    is_image: Callable[[str], bool],
) -> HeaderCandidate | None:
    """Return the header that a table lacks, or None if its first line may well be a header.

    Args:
        lines: the first lines of the file.
        column: what the table gives for each image: `label`, `entity` or `tag`.
        is_image: tells whether a cell is the name of an image.

    Raises:
        InputError: the table has no header, and its cells do not tell what its columns hold.
    """
    filled = [line for line in lines if sum(bool(cell.strip()) for cell in line.cells) > 1]
    if not filled or len({line.sheet for line in filled}) > 1:
        return None

    # The image comes first, so the separator is the one that ends it. A list may hold others.
    readings = [line for line in filled if line.line == filled[0].line]
    for first in sorted(readings, key=lambda line: len(line.cells[0])):
        name = first.cells[0].strip()
        is_header = columns.positions([name], "image") or _counts_columns(first.cells)
        if first.rows_from_here is None or not name or is_header:
            continue
        if not is_image(name) and column != "label":
            continue
        rows = [[cell.strip() for cell in cells] for _, cells in first.rows_from_here()]
        rows = [row for row in rows if any(row)]
        if not is_image(name) and not _has_a_label_of_other_rows(rows):
            continue

        header = _header_for(rows, column)
        if header is None:
            raise InputError(
                f"{source}: has no header, and its cells do not tell what each column holds. Add "
                f"a first line that names the columns, such as {_EXAMPLE_HEADERS[column]}."
            )
        if columns.positions(header, column):
            return replace(first, cells=header, rows_below=first.rows_from_here, is_supplied=True)
    return None


def _counts_columns(cells: Sequence[str]) -> bool:
    """Return whether a line is the header 0, 1, 2 that pandas gives to columns without names."""
    return [cell.strip() for cell in cells] == [str(number) for number in range(len(cells))]


def _has_a_label_of_other_rows(rows: _Rows) -> bool:
    image, label, *_ = rows[0]
    return any(row[0] != image and row[1:2] == [label] for row in rows)


def _header_for(rows: _Rows, column: str) -> list[str] | None:
    width = 1 + max(position for row in rows for position, cell in enumerate(row) if cell)
    cells_by_column = [
        {row[position] if position < len(row) else "" for row in rows}
        for position in range(min(width, 3))
    ]
    if column == "tag":
        return ["image", "tags"] if width == 2 or _holds_only_tags(rows, width) else None

    match column, width, cells_by_column:
        case "label", 2, _:
            return ["image", "label"]
        case "label", 3, [_, _, third] if _are_splits(third):
            return ["image", "label", "split"]
        case "label", 3, [_, second, _] if _are_splits(second):
            return ["image", "split", "label"]
        case "entity", 2, _:
            return ["image", "entity"]
        case "entity", 3, [_, second, third] if _are_fractions(third) and not _are_numbers(second):
            return ["image", "entity", "confidence"]
    return None


def _holds_only_tags(rows: _Rows, width: int) -> bool:
    """Return whether all the cells after the image can be tags, and none a score or a source."""
    tagged = [row for row in rows if any(row[1:])]
    shortest = min(len(row) for row in tagged)
    full_columns = [
        cells
        for cells in ({row[position] for row in tagged} for position in range(1, shortest))
        if "" not in cells
    ]
    if any(_are_numbers(cells) or _are_splits(cells) for cells in full_columns):
        return False
    # With a row for each tag, a further column says something about that tag.
    has_row_per_image = len({row[0] for row in tagged}) == len(tagged)
    return has_row_per_image or len(full_columns) < width - 1


def _are_splits(cells: set[str]) -> bool:
    return all(cell.casefold() in SPLIT_SPELLINGS for cell in cells)


def _are_numbers(cells: set[str]) -> bool:
    return all(as_number(cell) is not None for cell in cells)


def _are_fractions(cells: set[str]) -> bool:
    """Return whether the cells lie between 0 and 1. Whole numbers alone could be counts."""
    numbers = {as_number(cell) for cell in cells - {""}}
    in_range = all(number is not None and 0 <= number <= 1 for number in numbers)
    return in_range and not numbers <= {0, 1}
