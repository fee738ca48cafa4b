"""Reading users' tables, in the forms in which spreadsheets and scripts save them."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from privtune.core.errors import InputError
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import (
    Frame,
    TableSource,
    column_option,
    frame_candidates,
    source_key,
)
from privtune.features.importing.tabular.headerless import supply_header
from privtune.features.importing.tabular.table_files import (
    HeaderCandidate,
    as_number,
    header_candidates,
)
from privtune.features.photos.discovery import PHOTO_SUFFIXES

log = logging.getLogger("privtune")

ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")
_ROW_INDEX = re.compile(r"Unnamed: \d+(\.\d+)?")
"""What pandas makes of an empty header, when it reads a table and writes it again."""
_MAX_MAGNITUDE = 1e38
"""Numbers are stored as float32, in which a much larger one would be infinite."""
_MIN_COLUMNS = 2


class MissingColumnError(InputError):
    """No line of a table has all the required columns."""


class Table:
    """A file or a data frame that is read row by row, below a header with the `required` columns.

    Attributes:
        header: the column names as written, or the usual ones if the file has no header.
        line: the line of the row that was read last.
        unit: what a line is called in this kind of file.
    """

    def __init__(
        self,
        source: TableSource,
        required: Sequence[str],
        columns: Columns,
        has_lists: bool = False,
        images: Collection[str] = (),
        holds_labels: bool = False,
    ) -> None:
        """Find the header.

        Args:
            has_lists: whether a cell may start with a quoted phrase and go on.
            images: the names of the known images. A line that starts with one is no header.
        """
        self.source = source
        self._has_lists = has_lists
        self._columns = columns
        self._images = images
        self._decimal_mark: str | None = None

        header = self._find_header(required)
        self._rows_below_header = header.rows_below
        self._nested_columns = header.nested_columns
        self._lacks_header = header.is_supplied
        self._written_header = [cell.strip() for cell in header.cells]
        self.header = ["" if _ROW_INDEX.fullmatch(cell) else cell for cell in self._written_header]
        self.line = header.line
        self.unit = header.unit

        identity = (source_key(source), header.sheet, header.line)
        if holds_labels:
            columns.label_table = identity
        self._is_label_table = identity == columns.label_table
        if self._lacks_header:
            log.info("%s: has no header, and is read as %s.", source, ", ".join(self.header))

    def __iter__(self) -> Iterator[list[str]]:
        return self.rows()

    def rows(self, keeps_extra_cells: bool = False) -> Iterator[list[str]]:
        """Yield each row that is not empty, with one stripped cell per column.

        With `keeps_extra_cells`, a row may have more cells than the header.
        """
        width = len(self.header)
        for line, raw_cells in self._rows_below_header():
            self.line = line
            cells = [cell.strip() for cell in raw_cells]

            # In a text file, an extra cell means that a separator has shifted the values. In a
            # workbook it is only a note beside the table, unless a list may have run on into it.
            if any(cells[width:]):
                is_text = self.unit == "line"
                if keeps_extra_cells and (is_text or self._lacks_header):
                    yield cells
                    continue
                if is_text or (keeps_extra_cells and cells[width]):
                    quote = ", or quote any value that contains the separator" if is_text else ""
                    raise self.error(
                        f"{len(cells)} cells, but the header has {width}. "
                        f"Give each column a header{quote}."
                    )
            padding = [""] * (width - len(cells))
            cells = cells[:width] + padding

            # A table that was joined from several files repeats its header.
            if any(cells) and cells != self._written_header:
                yield cells

    def column(self, name: str, may_hold_lists: bool = False) -> int | None:
        """Return the position of the column that stands for `name`, if there is one."""
        positions = self.positions(name)
        if len(positions) > 1:
            header = self.header[positions[0]]
            raise InputError(f"{self.source}: two columns are called {header!r}. Rename one.")
        if self._nested_columns.intersection(positions) and not may_hold_lists:
            header = self.header[positions[0]]
            raise InputError(
                f"{self.source}: the column {header!r} holds lists. Give each value a row of its "
                f"own, as .explode({header!r}) does."
            )
        return positions[0] if positions else None

    def positions(self, name: str) -> list[int]:
        """Return the positions of all the columns that stand for `name`.

        Raises:
            InputError: another column could as well be meant, or labels would become features.
        """
        positions = self._columns.positions(self.header, name)
        if positions and self._is_label_table and name in ("entity", "confidence", "tag"):
            taken = self._columns.about_the_labels(self.header)
            if self._lacks_header:
                taken = set(positions)
            if taken.issuperset(positions) and (
                name != "confidence" or name in self._columns.named
            ):
                raise InputError(
                    f"{self.source}: the column {self.header[positions[0]]!r} holds the images' "
                    "labels, splits, groups or folds, which no model may read. Give a table that "
                    f"has another column for the {name}, and name it with "
                    f"{column_option(self.source, name)}."
                )
            positions = [position for position in positions if position not in taken]

        for rival in self._columns.rivals(self.header, name):
            if positions and self._tells_more(rival, positions[0], name):
                first, second = (self.header[position] for position in (positions[0], rival))
                raise InputError(
                    f"{self.source}: both {first!r} and {second!r} could be the {name} column. Say "
                    f"{column_option(self.source, name, first)} or "
                    f"{column_option(self.source, name, second)}."
                )
        return positions

    def feature_columns(self) -> list[int]:
        """Return the columns that can be scenes or tags, and say which others there are."""
        # A column with no header is a row index, or comes from a separator at the end of each line.
        named = [position for position, header in enumerate(self.header) if header]
        taken = self._columns.never_features(self.header)
        if self._is_label_table:
            taken |= self._columns.label_positions
        if others := sorted(taken - {self.required_column("image")}):
            log.info(
                "%s: left out %s. No model may read an image's name, label, split, group or fold.",
                self.source,
                ", ".join(repr(self.header[position]) for position in others),
            )
        return [position for position in named if position not in taken]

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

    def number(self, cell: str, column: str) -> float:
        """Return the finite number in `cell`, with a decimal point or a decimal comma."""
        value = as_number(cell)
        if value is None or abs(value) >= _MAX_MAGNITUDE:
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

    def _tells_more(self, rival: int, position: int, name: str) -> bool:
        """Return whether the column `rival` is more than a copy of the one at `position`."""
        for _, cells in self._rows_below_header():
            own, other = (cells[at].strip() if at < len(cells) else "" for at in (position, rival))
            # Detectors write a class's number beside its name.
            is_class_number = name == "entity" and other.isdecimal() and not own.isdecimal()
            if other and other != own and not is_class_number and other != self.header[rival]:
                return True
        return False

    def _is_image(self, cell: str) -> bool:
        name = PurePosixPath(cell.strip().replace("\\", "/"))
        if name.suffix.lower() in PHOTO_SUFFIXES or name.name.isdecimal():
            return True
        return any(name.name in (image, PurePosixPath(image).stem) for image in self._images)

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
        # In a file without a header, a row can have tags such as `photo` and `keywords`.
        image_comes_first = 0 in self._columns.positions(best.cells, "image")
        may_be_a_row = "tag" in required and not image_comes_first and self._is_image(best.cells[0])
        if any(shortfall(best)) or may_be_a_row:
            for column in required[1:]:
                found = supply_header(
                    self.source, candidates, column, self._columns, self._is_image
                )
                if found:
                    return found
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
        options = " and ".join(column_option(self.source, name) for name in missing)
        advice = f"Give the right column that header, or name it with {options}."
        if closest.unit == "line" and _count_filled(closest.cells) < _MIN_COLUMNS:
            advice = "Separate the columns with commas, semicolons, tabs or bars."
        elif closest.rows_from_here and self._is_image(closest.cells[0]):
            advice += " If the table has no header, add a first line that names its columns."
        if isinstance(self.source, Frame) and "image" in missing:
            advice += " If the index holds the images, use .rename_axis('image')."
        return MissingColumnError(
            f"{self.source}: no column {' and no column '.join(headers)}. The header has: {cells}. "
            f"{advice}"
        )


def _count_filled(cells: Sequence[str]) -> int:
    return len([cell for cell in cells if cell.strip()])
