"""The layouts of a table of tags: a row per tag, a list in a cell, or a column per tag."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from privtune.core.errors import InputError
from privtune.features.importing.tabular.cell_lists import NONE, Decision, decide_separator
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource, column_option
from privtune.features.importing.tabular.tables import MissingColumnError, Table

log = logging.getLogger("privtune")

_YES = {"1", "1.0", "1,0", "true", "yes", "x"}
_NO = {"0", "0.0", "0,0", "false", "no", ""}
_SINGULAR_HEADERS = {"tag", "keyword", "hashtag"}
REPEATED_SHARE = 0.1
"""From this share of images with several rows, those rows are the layout and no accident."""
_LONG_LIST_SHARE = 0.4
"""Few single tags have three words or more. From this share of such cells, they are lists."""


class TagCells:
    """The cells of a table that hold tags, not yet split. A text that recurs is kept once.

    Attributes:
        table: the table that was read.
        images: the image names in the table, also of rows without tags, each with its number.
        texts: the different texts of the cells, each with its number.
        first_lines: the line on which each of `texts` first occurs.
        image_of_cell, text_of_cell: the two numbers of each cell that is not empty.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.images: dict[str, int] = {}
        self.texts: dict[str, int] = {}
        self.first_lines: list[int] = []
        self.image_of_cell = array("q")
        self.text_of_cell = array("q")
        self._tag_headers: list[str] = []

    @classmethod
    def read(cls, source: TableSource, columns: Columns) -> "TagCells":
        try:
            table = Table(source, ("image", "tag"), columns, has_lists=True)
        except MissingColumnError:
            if "tag" in columns.named:
                raise
            return cls._read_without_tag_header(source, columns)

        cells = cls(table)
        positions = columns.positions(table.header, "tag")
        cells._read_columns(positions)

        # Among columns of 0 and 1, one may happen to be called `tag` or `tag1`.
        holds_flags = cells.texts and all(text in ("0", "1") for text in cells.texts)
        if holds_flags and "tag" not in columns.named and len(_other_columns(table, columns)) > 1:
            return cls._read_without_tag_header(source, columns)
        return cells

    def decide_separator(self) -> Decision:
        """Decide from all the rows, so that the choice of images plays no part."""
        if not self._tag_headers:
            return Decision(NONE)
        pairs = np.unique(np.asarray(self.image_of_cell) << 32 | np.asarray(self.text_of_cell))
        uses = np.bincount(pairs & 0xFFFFFFFF, minlength=len(self.texts))
        uses_by_text = dict(zip(self.texts, uses.tolist(), strict=True))
        _, cells_per_image = np.unique(pairs >> 32, return_counts=True)

        repeated = np.count_nonzero(cells_per_image > 1)
        if len(self._tag_headers) > 1 or repeated > REPEATED_SHARE * len(cells_per_image):
            return decide_separator(uses_by_text, expects_lists=False)

        as_lists = decide_separator(uses_by_text, expects_lists=True)
        if not repeated and self._tag_headers[0].casefold() not in _SINGULAR_HEADERS:
            return as_lists

        # The layout is in doubt, so the cells must show by themselves that they are lists.
        if decide_separator(uses_by_text, expects_lists=False).separator is not NONE:
            return as_lists
        sizes = Counter(_count_items(as_lists, text) for text in uses_by_text)
        long_lists = sum(count for size, count in sizes.items() if size > 2)
        if long_lists > _LONG_LIST_SHARE * sizes.total():
            return Decision(as_lists.separator, rival=as_lists.rival or NONE)
        return Decision(NONE, rival=as_lists.separator if max(sizes, default=0) > 1 else None)

    @classmethod
    def _read_without_tag_header(cls, source: TableSource, columns: Columns) -> "TagCells":
        table = Table(source, ("image",), columns, has_lists=True)
        cells = cls(table)
        positions = _other_columns(table, columns)
        headers = [table.header[position] for position in positions]

        # `str.split(expand=True)` in pandas calls its columns 0, 1, 2 and so on.
        if len(headers) > 1 and headers == [str(number) for number in range(len(headers))]:
            cells._read_columns(positions)
        elif len(positions) > 1:
            cells._read_flags(positions)
        else:
            raise cells._no_tag_column()
        return cells

    def _read_columns(self, positions: Sequence[int]) -> None:
        """Read columns whose cells hold tags."""
        header = self.table.header
        self._tag_headers = [header[position] for position in positions]
        named = [position for position, name in enumerate(header) if name]

        # Where nobody quoted a list, it runs on into the cells to its right. With further
        # columns, extra cells could as well come from one of those.
        runs_on = len(named) == 2 and list(positions) == named[1:]
        for image, row in self._rows(keeps_extra_cells=runs_on):
            if runs_on:
                self._add(image, _rejoin(row[positions[0] :]))
            else:
                for position in positions:
                    self._add(image, row[position])

    def _read_flags(self, positions: Sequence[int]) -> None:
        """Read columns that are each named after a tag, and say whether an image has it."""
        for image, row in self._rows():
            for position in positions:
                flag = row[position].casefold()
                if flag in _YES:
                    self._add(image, self.table.header[position])
                elif flag not in _NO:
                    raise self._no_tag_column(
                        f" Nor is there a column of 0 and 1 for each tag: {self.table.unit} "
                        f"{self.table.line} has {row[position][:30]!r} under "
                        f"{self.table.header[position][:30]!r}."
                    )
        others = [name for at, name in enumerate(self.table.header) if name and at not in positions]
        log.info(
            "%s: each column is taken for a tag, except %s.",
            self.table.source,
            ", ".join(map(repr, others)),
        )

    def _rows(self, keeps_extra_cells: bool = False) -> Iterator[tuple[int, list[str]]]:
        image_column = self.table.required_column("image")
        for row in self.table.rows(keeps_extra_cells):
            name = row[image_column]
            if name not in self.images:
                self.images[self.table.image_name(name)] = len(self.images)
            yield self.images[name], row

    def _add(self, image: int, text: str) -> None:
        if not text:
            return
        if text not in self.texts:
            self.texts[text] = len(self.texts)
            self.first_lines.append(self.table.line)
        self.image_of_cell.append(image)
        self.text_of_cell.append(self.texts[text])

    def _no_tag_column(self, detail: str = "") -> InputError:
        source = self.table.source
        headers = ", ".join(repr(header[:30]) for header in self.table.header[:8])
        return InputError(
            f"{source}: no column 'tag' or 'tags'. The header has: {headers}.{detail} "
            f"Name the right one with {column_option(source, 'tag')}."
        )


def _other_columns(table: Table, columns: Columns) -> list[int]:
    """Return the columns that could be tags. A label must never become one."""
    taken = {
        position
        for column in ("image", "label", "split")
        for position in columns.positions(table.header, column)
    }
    return [at for at, header in enumerate(table.header) if header and at not in taken]


def _rejoin(cells: Sequence[str]) -> str:
    filled = [cell for cell in cells if cell]
    if len(filled) == 1:
        return filled[0]
    return ",".join(f'"{cell}"' if "," in cell else cell for cell in filled)


def _count_items(decision: Decision, text: str) -> int:
    try:
        return len(decision.separator.split(text))
    except ValueError:
        # The cell is refused later, with its line.
        return 1
