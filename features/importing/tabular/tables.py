"""Reading users' tables, in the forms in which spreadsheets and scripts save them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from privtune.core.errors import InputError
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import (
    Frame,
    TableSource,
    column_option,
    frame_candidates,
)
from privtune.features.importing.tabular.table_files import HeaderCandidate, header_candidates

ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")
_MAX_MAGNITUDE = 1e38
"""Numbers are stored as float32, in which a much larger one would be infinite."""
_MIN_COLUMNS = 2


class MissingColumnError(InputError):
    """No line of a table has all the required columns."""


class Table:
    """A file or a data frame that is read row by row, below a header with the `required` columns.

    Attributes:
        header: the column names as written.
        line: the line of the row that was read last.
        unit: what a line is called in this kind of file.
    """

    def __init__(
        self,
        source: TableSource,
        required: Sequence[str],
        columns: Columns,
        has_lists: bool = False,
    ) -> None:
        """Find the header. With `has_lists`, a cell may start with a quoted phrase and go on."""
        self.source = source
        self._has_lists = has_lists
        self._columns = columns
        self._decimal_mark: str | None = None

        header = self._find_header(required)
        self._rows_below_header = header.rows_below
        self._nested_columns = header.nested_columns
        self.header = [cell.strip() for cell in header.cells]
        self.line = header.line
        self.unit = header.unit

    def __iter__(self) -> Iterator[list[str]]:
        return self.rows()

    def rows(self, keeps_extra_cells: bool = False) -> Iterator[list[str]]:
        """Yield each row that is not empty, with one stripped cell per column.

        With `keeps_extra_cells`, a line of a text file may have more cells than the header.
        """
        width = len(self.header)
        for line, raw_cells in self._rows_below_header():
            self.line = line
            cells = [cell.strip() for cell in raw_cells]

            # In a text file, an extra cell means that a separator has shifted the values. In a
            # workbook it is only a note beside the table.
            if self.unit == "line" and any(cells[width:]):
                if keeps_extra_cells:
                    yield cells
                    continue
                raise self.error(
                    f"{len(cells)} cells, but the header has {width}. "
                    "Quote any value that contains the separator."
                )
            padding = [""] * (width - len(cells))
            cells = cells[:width] + padding

            # A table that was joined from several files repeats its header.
            if any(cells) and cells != self.header:
                yield cells

    def column(self, name: str, may_hold_lists: bool = False) -> int | None:
        """Return the position of the column that stands for `name`, if there is one."""
        positions = self._columns.positions(self.header, name)
        if len(positions) > 1:
            header = self.header[positions[0]]
            raise InputError(f"{self.source}: two columns are called {header!r}.")
        if self._nested_columns.intersection(positions) and not may_hold_lists:
            header = self.header[positions[0]]
            raise InputError(
                f"{self.source}: the column {header!r} holds lists. Give each value a row of its "
                f"own, as .explode({header!r}) does."
            )
        return positions[0] if positions else None

    def required_column(self, name: str, may_hold_lists: bool = False) -> int:
        """Return the position of one of the columns that the table was opened with."""
        position = self.column(name, may_hold_lists)
        assert position is not None, "the header was chosen because it has this column"
        return position

    def image_name(self, cell: str) -> str:
        """Return `cell`, unless it is empty or a spreadsheet has changed it."""
        if not cell:
            raise self.error("the image name is empty.")
        if ROUNDED_ID.fullmatch(cell) or _DATE_CELL.fullmatch(cell):
            raise self.error(
                f"the image name {cell!r} is one that a spreadsheet rounded or took for a date. "
                "Format the column as text and export it again."
            )
        return cell

    def image_position(self, image: str, labelled: Mapping[str, int]) -> int:
        """Return the position of `image` among the `labelled` images."""
        if image not in labelled:
            raise self.error(f"image {self.image_name(image)!r} is not in the labels.")
        return labelled[image]

    def number(self, cell: str, column: str) -> float:
        """Return the finite number in `cell`, with a decimal point or a decimal comma."""
        text = cell.replace(",", ".").replace("−", "-")
        try:
            value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            value = math.nan
        if math.isnan(value) or abs(value) >= _MAX_MAGNITUDE:
            raise self.not_a_number(cell, column)

        # If a table has both marks, one of them separates thousands: 1,234 might not mean 1.234.
        if "," in cell or "." in cell:
            mark = "," if "," in cell else "."
            if self._decimal_mark not in (None, mark):
                raise self.error(
                    f"{column} is {cell!r}, but numbers above have {self._decimal_mark!r} as their "
                    "decimal mark. Use one mark, and no thousands separator."
                )
            self._decimal_mark = mark
        return value

    def not_a_number(self, cell: str, column: str) -> InputError:
        return self.error(f"{column} is {cell!r}, which is not a finite number.")

    def error(self, cause: str, line: int | None = None) -> InputError:
        """Return the error for a line, by default that of the row that was read last."""
        return InputError(f"{self.place(line)}: {cause}")

    def place(self, line: int | None = None) -> str:
        """Return how a message names a line, by default that of the row that was read last."""
        return f"{self.source}, {self.unit} {self.line if line is None else line}"

    def _find_header(self, required: Sequence[str]) -> HeaderCandidate:
        """Return the first line that has the `required` columns, and at least two in all."""

        def missing_columns(candidate: HeaderCandidate) -> list[str]:
            return [name for name in required if not self._columns.positions(candidate.cells, name)]

        def shortfall(candidate: HeaderCandidate) -> tuple[int, int]:
            """Return how many required columns a line lacks, and how many cells."""
            lacking_cells = max(0, _MIN_COLUMNS - _count_filled(candidate.cells))
            return len(missing_columns(candidate)), lacking_cells

        if isinstance(self.source, Frame):
            lines, if_empty = frame_candidates(self.source), "it has no columns"
        else:
            lines, if_empty = header_candidates(self.source, self._has_lists), "the file is empty"
        candidates = [line for line in lines if _count_filled(line.cells)]
        if not candidates:
            raise InputError(f"{self.source}: {if_empty}.")

        best = min(candidates, key=shortfall)
        if any(shortfall(best)):
            raise self._no_header_error(best, missing_columns(best))
        for other in candidates:
            if other.sheet != best.sheet and not any(shortfall(other)):
                raise InputError(
                    f"{self.source}: the sheets {best.sheet!r} and {other.sheet!r} both have such "
                    "a table. Save the one you mean on its own."
                )
        return best

    def _no_header_error(self, closest: HeaderCandidate, missing: list[str]) -> InputError:
        cells = ", ".join(repr(cell.strip()[:30]) for cell in closest.cells[:8])
        if not missing:
            return InputError(
                f"{self.source}: no column besides the image. The header has: {cells}."
            )
        headers = [repr(self._columns.named.get(name, name)) for name in missing]
        advice = f"Name the right one with {column_option(self.source, missing[0])}."
        if isinstance(self.source, Frame) and "image" in missing:
            advice += " If the index holds the images, use .rename_axis('image')."
        return MissingColumnError(
            f"{self.source}: no column {' and no column '.join(headers)}. The header has: {cells}. "
            f"{advice}"
        )


def _count_filled(cells: Sequence[str]) -> int:
    return len([cell for cell in cells if cell.strip()])
