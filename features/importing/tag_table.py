"""The layouts of a table of tags: a row per tag, a list in a cell, or a column per tag."""

import logging
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from privtune.core.errors import InputError
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource, column_option
from privtune.features.importing.tabular.list_columns import ListColumn
from privtune.features.importing.tabular.table_files import as_number
from privtune.features.importing.tabular.tables import MissingColumnError, Table

log = logging.getLogger("privtune")

YES = {"1", "1.0", "1,0", "true", "yes", "x"}
NO = {"0", "0.0", "0,0", "false", "no", ""}
_SINGULAR_HEADERS = {"tag", "keyword", "hashtag"}

TagsByImage = dict[str, list[str]]
"""The tags as written, for each image name in the table, also if its rows have no tag."""


def read_tag_table(
    source: TableSource, columns: Columns, separator: str | None, images: Collection[str]
) -> TagsByImage:
    """Read a table in any layout. `separator` is the value of `--tag-separator`."""
    try:
        table = Table(source, ("image", "tag"), columns, has_lists=True, images=images)
    except MissingColumnError:
        if "tag" not in columns.named:
            with suppress(MissingColumnError):
                table = Table(source, ("image",), columns, has_lists=True)
                return _read_without_tag_header(table, separator)
        raise

    # Among columns of 0 and 1, one may happen to be called `tag` or `tag1`.
    positions = table.positions("tag")
    if "tag" not in columns.named and holds_flags(table, positions):
        flag_columns = table.feature_columns()
        if len(flag_columns) > 1:
            return _read_flags(table, flag_columns)
    return _read_names(table, positions, separator)


def _read_without_tag_header(table: Table, separator: str | None) -> TagsByImage:
    positions = table.feature_columns()
    headers = [table.header[position] for position in positions]

    # `str.split(expand=True)` in pandas calls its columns 0, 1, 2 and so on.
    is_numbered = len(headers) > 1 and headers == [str(number) for number in range(len(headers))]
    if is_numbered and not holds_flags(table, positions):
        return _read_names(table, positions, separator)
    if not positions or (len(positions) == 1 and not holds_flags(table, positions)):
        raise _no_tag_column(table)
    return _read_flags(table, positions)


def _read_names(table: Table, positions: Sequence[int], separator: str | None) -> TagsByImage:
    """Read columns whose cells hold tags."""
    is_singular = table.header[positions[0]].casefold() in _SINGULAR_HEADERS
    column = ListColumn(table, "tag", header_says_list=len(positions) == 1 and not is_singular)

    # Where nobody quoted a list, it runs on into the cells to its right. With further columns,
    # extra cells could as well come from one of those.
    named = [position for position, header in enumerate(table.header) if header]
    runs_on = len(named) == 2 and list(positions) == named[1:]

    # In Open Images, the confidence 0 means checked and absent.
    confidences = [at for at in named if table.header[at].casefold() == "confidence"]

    cells_by_image: dict[str, list[str]] = {}
    for image, row in _rows(table, keeps_extra_cells=runs_on):
        cells = [_rejoin(row[positions[0] :])] if runs_on else [row[at] for at in positions]
        cells_of_image = cells_by_image.setdefault(image, [])
        if any(as_number(row[at]) == 0 for at in confidences):
            continue
        for cell in filter(None, cells):
            column.add(image, cell)
            # Sharing one string among the uses of a tag keeps a large table small in memory.
            cells_of_image.append(sys.intern(cell))

    tags_by_cell = {
        cell: [sys.intern(tag) for tag, score in items if as_number(score) != 0]
        for cell, items in column.split(separator).items()
    }
    if column.has_scores:
        log.info(
            "%s: a tag keeps no confidence. To keep them, give it as --entities.", table.source
        )
    return {
        image: [tag for cell in cells for tag in tags_by_cell[cell]]
        for image, cells in cells_by_image.items()
    }


def _read_flags(table: Table, positions: Sequence[int]) -> TagsByImage:
    """Read columns that are each named after a tag, and say whether an image has it."""
    tags_by_image: TagsByImage = {}
    for image, row in _rows(table):
        tags = tags_by_image.setdefault(image, [])
        for position in positions:
            flag = row[position].casefold()
            if flag in YES:
                tags.append(table.header[position])
            elif flag not in NO:
                raise _no_tag_column(
                    table,
                    f" Nor is there a column of 0 and 1 for each tag: {table.unit} {table.line} "
                    f"has {row[position][:30]!r} under {table.header[position][:30]!r}.",
                )
    log.info("%s: each column of 0 and 1 is read as a tag.", table.source)
    return tags_by_image


def holds_flags(table: Table, positions: Sequence[int]) -> bool:
    rows = table.rows(keeps_extra_cells=True)
    cells = (row[position] for row in rows for position in positions if row[position])
    # An `x` alone is as likely to be a tag.
    flags = (YES | NO) - {"x"}
    return next(cells, "x").casefold() in flags and all(cell.casefold() in flags for cell in cells)


def _rows(table: Table, keeps_extra_cells: bool = False) -> Iterator[tuple[str, list[str]]]:
    image_column = table.required_column("image")
    for row in table.rows(keeps_extra_cells):
        yield table.image_name(row[image_column]), row


def _no_tag_column(table: Table, detail: str = "") -> InputError:
    headers = ", ".join(repr(header[:30]) for header in table.header[:8])
    return InputError(
        f"{table.source}: no column 'tag' or 'tags'. The header has: {headers}.{detail} If a "
        "column holds the tags, give it that header, or name it with "
        f"{column_option(table.source, 'tag')}."
    )


def _rejoin(cells: Sequence[str]) -> str:
    filled = [cell for cell in cells if cell]
    if len(filled) == 1:
        return filled[0]
    return ",".join(f'"{cell}"' if "," in cell else cell for cell in filled)
