"""The one reader of users' tables, as spreadsheets and scripts save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.files import MIB, read_text

MAX_BYTES = 1024 * MIB
MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_SPELLINGS = {
    "image": ("image", "filename", "file name", "image name", "image id", "photoid", "photo"),
    "label": ("label", "privacy"),
    "confidence": ("confidence", "conf", "score"),
}
"""The headers that stand for a column. Where a table has several, the first one here counts."""
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


class Table:
    """A delimited text file, read row by row below the line that holds the `required` columns.

    Attributes:
        header: the column names as written.
        line: the line of the row that was read last.
    """

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        self.path = path
        self._text = io.StringIO(read_text(path, MAX_BYTES), newline=None)
        self._decimal_mark = ""
        self.line, self._separator, self.header = self._find_header(required)

    def __iter__(self) -> Iterator[list[str]]:
        """Yield each row that is not empty, with one stripped cell per column."""
        above, width = self.line, len(self.header)
        reader = csv.reader(self._text, delimiter=self._separator, skipinitialspace=True)
        next_line = above + 1
        try:
            for raw in reader:
                self.line, next_line = next_line, above + reader.line_num + 1
                cells = [cell.strip() for cell in raw]
                if next_line > self.line + 1 and raw[-1].endswith("\n"):
                    raise self.error("a quotation mark opens here and never closes.")
                if any(cells[width:]):
                    raise self.error(
                        f"{len(cells)} cells, but the header has {width}. "
                        f"Quote any value that contains {self._separator!r}."
                    )
                cells = (cells + [""] * width)[:width]
                if any(cells) and cells != self.header:  # joined files repeat their header
                    yield cells
        except csv.Error as error:
            self.line = next_line
            raise self.error(f"{error}. Is a quotation mark left open?") from None

    def column(self, name: str) -> int | None:
        """Return the position of the column that stands for `name`, if there is one."""
        positions = _positions(self.header, name)
        if len(positions) > 1:
            raise InputError(f"{self.path}: two columns are called {self.header[positions[0]]!r}.")
        return positions[0] if positions else None

    def required_column(self, name: str) -> int:
        position = self.column(name)
        assert position is not None, "the header was chosen because it has this column"
        return position

    def image_name(self, cell: str) -> str:
        """Return `cell`, unless it is empty or a long number that a spreadsheet rounded."""
        if not cell:
            raise self.error("the image name is empty.")
        if _ROUNDED_ID.fullmatch(cell):
            raise self.error(
                f"the image name {cell!r} is a number that a spreadsheet rounded. "
                "Format the column as text and export it again."
            )
        return cell

    def number(self, cell: str, column: str) -> float:
        """Return the finite number in `cell`, with a decimal point or a decimal comma."""
        text = cell.replace(",", ".").replace("−", "-")
        try:
            value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            value = math.nan
        if not abs(value) < 1e38:
            raise self.error(f"{column} is {cell!r}, which is not a finite number.")
        mark = "," if "," in cell else "." if "." in cell else self._decimal_mark
        if self._decimal_mark not in ("", mark):
            raise self.error(
                f"{column} is {cell!r}, but numbers above have {self._decimal_mark!r} as their "
                "decimal mark. Use one mark, and no thousands separator."
            )
        self._decimal_mark = mark
        return value

    def error(self, cause: str) -> InputError:
        """Return the error for the row that was read last."""
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def _find_header(self, required: Sequence[str]) -> tuple[int, str, list[str]]:
        closest: tuple[int, int, list[str]] | None = None
        for line, text in enumerate(itertools.islice(self._text, MAX_TITLE_LINES + 1), 1):
            separator = max(_SEPARATORS, key=text.count)
            for candidate in (separator, *_SEPARATORS):
                try:
                    cells = next(csv.reader([text], delimiter=candidate, skipinitialspace=True))
                except csv.Error:
                    continue
                cells = [cell.strip() for cell in cells]
                found = sum(bool(_positions(cells, name)) for name in required)
                if found == len(required) and sum(map(bool, cells)) > 1:
                    return line, candidate, cells
                rank = (found, min(sum(map(bool, cells)), 2))
                if any(cells) and (closest is None or rank > closest[:2]):
                    closest = (*rank, cells)
        if closest is None:
            raise InputError(f"{self.path}: the file is empty.")
        missing = [name for name in required if not _positions(closest[2], name)]
        wanted = " and no column ".join(map(repr, missing)) or "besides the image's"
        shown = ", ".join(repr(cell[:30]) for cell in closest[2][:8])
        raise InputError(f"{self.path}: no column {wanted}. The header has: {shown}.")


def _positions(header: Sequence[str], name: str) -> list[int]:
    folded = [" ".join(cell.casefold().replace("_", " ").split()) for cell in header]
    for spelling in _SPELLINGS.get(name, (name,)):
        if spelling in folded:
            return [position for position, cell in enumerate(folded) if cell == spelling]
    return []
