"""The cells of a table as text, whether the file is delimited text, a workbook or Parquet."""

import csv
import io
import itertools
import math
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow.parquet as pq

from privtune.core.errors import InputError
from privtune.core.files import MIB, read_text

MAX_BYTES = 1024 * MIB
MAX_CELLS = 200_000_000
MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_SPREADSHEET_ROUNDS_FROM = 10**15
"""A spreadsheet keeps 15 digits of a number, so it may have changed a longer image id."""

_T = TypeVar("_T")
Rows = Iterator[tuple[int, list[str]]]
"""For each row, the number of its line and its cells."""


@dataclass(frozen=True)
class HeaderCandidate:
    """A line that may be the table's header. A line of text gives one for each separator."""

    line: int
    cells: list[str]
    rows_below: Callable[[], Rows]
    unit: str = "row"
    """What a message calls a line in this kind of file."""
    sheet: str = ""
    nested_columns: frozenset[int] = frozenset()
    """The positions of a data frame's columns that hold lists."""
    rows_from_here: Callable[[], Rows] | None = None
    """This line and the rows below it, in the kinds of file that can lack a header."""
    is_supplied: bool = False
    """Whether the file has no header, so that `cells` were made up for it."""


def header_candidates(path: Path, has_lists: bool = False) -> Iterator[HeaderCandidate]:
    """Yield the lines that may be the header, from the top. A title can stand above the header.

    Args:
        has_lists: whether a cell can be a list such as `"new york" taxi`. A text file that has such
            a cell was written without CSV's quoting, so its quotation marks belong to the cells.
    """
    match path.suffix.lower():
        case ".xlsx":
            return _naming_the_file(path, _workbook_candidates(path))
        case ".parquet":
            return _naming_the_file(path, _parquet_candidates(path))
        case _:
            return _text_candidates(path, has_lists)


def _text_candidates(path: Path, has_lists: bool) -> Iterator[HeaderCandidate]:
    text = io.StringIO(read_text(path, MAX_BYTES), newline=None)

    def rows_below(offset: int, header_line: int, separator: str) -> Rows:
        text.seek(offset)
        keeps_quotes = has_lists and _has_unescaped_phrase(text, separator)
        text.seek(offset)
        reader = csv.reader(
            text,
            delimiter=separator,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if keeps_quotes else csv.QUOTE_MINIMAL,
        )
        first_line = header_line + 1
        try:
            for cells in reader:
                # A quoted cell can span lines. One that never closes takes the rest of the file.
                last_line = header_line + reader.line_num
                if last_line > first_line and cells[-1].endswith("\n"):
                    raise csv.Error("the cell does not end")
                yield first_line, cells
                first_line = last_line + 1
        except csv.Error:
            raise InputError(
                f"{path}, line {first_line}: a quotation mark opens here and never closes, or a "
                f"cell has more than {csv.field_size_limit():,} characters."
            ) from None

    for line, content in enumerate(itertools.islice(text, MAX_TITLE_LINES + 1), 1):
        end = text.tell()
        commonest_first = sorted(_SEPARATORS, key=content.count, reverse=True)
        for separator in commonest_first:
            try:
                cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            below = partial(rows_below, end, line, separator)
            from_here = partial(rows_below, end - len(content), line - 1, separator)
            yield HeaderCandidate(line, cells, below, unit="line", rows_from_here=from_here)


def _has_unescaped_phrase(lines: Iterable[str], separator: str) -> bool:
    mark = re.escape(separator)
    phrase_and_more = re.compile(rf'[^"]*{mark} *"[^"{mark}]+" +[^\s{mark}]')
    return any('"' in line and phrase_and_more.match(line) for line in lines)


def _workbook_candidates(path: Path) -> Iterator[HeaderCandidate]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
    # openpyxl warns about styles that it does not know, and those do not affect the values.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)

    def rows_below(sheet: Any, header_line: int) -> Rows:
        cell_count = 0
        first_line = header_line + 1
        for line, cells in enumerate(sheet.iter_rows(min_row=first_line), first_line):
            cell_count += max(1, len(cells))
            check_cell_count(path, cell_count)
            yield line, [_workbook_cell_text(cell.value, cell.number_format) for cell in cells]

    def checked_rows_below(sheet: Any, header_line: int) -> Rows:
        return _naming_the_file(path, rows_below(sheet, header_line))

    for sheet in book.worksheets:
        # Some programs state fewer rows than the sheet has.
        sheet.reset_dimensions()
        for line, cells in itertools.islice(rows_below(sheet, 0), MAX_TITLE_LINES + 1):
            below = partial(checked_rows_below, sheet, line)
            from_here = partial(checked_rows_below, sheet, line - 1)
            yield HeaderCandidate(line, cells, below, sheet=sheet.title, rows_from_here=from_here)


def _parquet_candidates(path: Path) -> Iterator[HeaderCandidate]:
    file = pq.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    _check_unpacked_size(path, sum(group.total_byte_size for group in groups))
    check_cell_count(path, file.metadata.num_rows * file.metadata.num_columns)

    def read_rows() -> Iterator[list[str]]:
        for batch in file.iter_batches(1024):
            columns = [column.to_pylist() for column in batch.columns]
            for row in zip(*columns, strict=True):
                yield [cell_text(value) for value in row]

    # pandas stores an unnamed index under such a name. In a text file its header would be empty.
    header = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]
    yield HeaderCandidate(0, header, lambda: _naming_the_file(path, enumerate(read_rows(), 1)))


def _workbook_cell_text(value: object, number_format: str | None) -> str:
    """Return a cell as the spreadsheet shows it: 7 in the format `000` is `007`."""
    if type(value) is int:
        if abs(value) >= _SPREADSHEET_ROUNDS_FROM:
            return cell_text(float(value))
        if number_format and re.fullmatch("0+", number_format):
            return str(value).zfill(len(number_format))
    return cell_text(value)


def cell_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= _SPREADSHEET_ROUNDS_FROM:
            # `Table.image_name` refuses this form, so a rounded id cannot pass for a name.
            return f"{value:.16E}"
        return str(int(value))
    text = value.decode() if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text)


def as_number(cell: str) -> float | None:
    """Return the number in a cell, which may have a decimal comma or a percent sign, or None."""
    text = cell.replace(",", ".").replace("−", "-")
    try:
        number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None
    return None if math.isnan(number) else number


def _check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: unpacks to more than the limit of {MAX_BYTES // MIB:,} MiB.")


def check_cell_count(source: object, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{source}: more than the limit of {MAX_CELLS:,} cells.")


def _naming_the_file(path: Path, items: Iterable[_T]) -> Iterator[_T]:
    """Yield `items`, and turn a library's failure to read them into an error that names `path`."""
    try:
        yield from items
    except InputError:
        raise
    except Exception as error:
        # openpyxl and pyarrow raise many unrelated types of error for a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as {path.suffix.lower()}: {cause}") from None
