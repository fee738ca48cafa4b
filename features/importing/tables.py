"""The one reader of users' tables, as spreadsheets and scripts save them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from privtune.core.errors import InputError
from privtune.features.importing.columns import Columns
from privtune.features.importing.table_files import Start, starts

_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")


class Table:
    """A file that is read row by row, below the line that holds the `required` columns.

    Attributes:
        header: the column names as written.
        line: the line of the row that was read last.
        unit: what a line is called in this kind of file.
    """

    def __init__(self, path: Path, required: Sequence[str], columns: Columns) -> None:
        self.path, self._columns, self._decimal_mark = path, columns, ""
        self._start = self._find_header(required)
        self.header = [cell.strip() for cell in self._start.cells]
        self.line, self.unit = self._start.line, self._start.unit

    def __iter__(self) -> Iterator[list[str]]:
        """Yield each row that is not empty, with one stripped cell per column."""
        width = len(self.header)
        for line, raw in self._start.below():
            self.line, cells = line, [cell.strip() for cell in raw]
            # In a sheet, a note beside the table shifts nothing.
            if self.unit == "line" and any(cells[width:]):
                raise self.error(
                    f"{len(cells)} cells, but the header has {width}. "
                    "Quote any value that contains the separator."
                )
            cells = (cells + [""] * width)[:width]
            if any(cells) and cells != self.header:  # joined files repeat their header
                yield cells

    def column(self, name: str) -> int | None:
        """Return the position of the column that stands for `name`, if there is one."""
        positions = self._columns.positions(self.header, name)
        if len(positions) > 1:
            raise InputError(f"{self.path}: two columns are called {self.header[positions[0]]!r}.")
        return positions[0] if positions else None

    def required_column(self, name: str) -> int:
        position = self.column(name)
        assert position is not None, "the header was chosen because it has this column"
        return position

    def image_name(self, cell: str) -> str:
        """Return `cell`, unless it is empty or a spreadsheet has changed it."""
        if not cell:
            raise self.error("the image name is empty.")
        if _ROUNDED_ID.fullmatch(cell) or _DATE_CELL.fullmatch(cell):
            raise self.error(
                f"the image name {cell!r} is one that a spreadsheet rounded or took for a date. "
                "Format the column as text and export it again."
            )
        return cell

    def position(self, image: str, labelled: Mapping[str, int]) -> int:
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
        if not abs(value) < 1e38:
            raise self.not_a_number(cell, column)
        mark = "," if "," in cell else "." if "." in cell else self._decimal_mark
        if self._decimal_mark not in ("", mark):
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
        return InputError(f"{self.path}, {self.unit} {line or self.line}: {cause}")

    def _find_header(self, required: Sequence[str]) -> Start:
        def missing(start: Start) -> list[str]:
            return [name for name in required if not self._columns.positions(start.cells, name)]

        def rank(start: Start) -> tuple[int, int]:
            return -len(missing(start)), min(2, sum(bool(cell.strip()) for cell in start.cells))

        filled = [start for start in starts(self.path) if any(map(str.strip, start.cells))]
        if not filled:
            raise InputError(f"{self.path}: the file is empty.")
        best = max(filled, key=rank)
        if rank(best) < (0, 2):
            names = missing(best)
            wanted = " and no column ".join(repr(self._columns.named.get(n, n)) for n in names)
            shown = ", ".join(repr(cell.strip()[:30]) for cell in best.cells[:8])
            raise InputError(
                f"{self.path}: no column {wanted or 'besides the image'}. The header has: {shown}."
                + "".join(f" Name the right one with --{name}-column." for name in names[:1])
            )
        for other in filled:
            if other.sheet != best.sheet and rank(other) == rank(best):
                raise InputError(
                    f"{self.path}: the sheets {best.sheet!r} and {other.sheet!r} both have such a "
                    "table. Save the one you mean on its own."
                )
        return best
