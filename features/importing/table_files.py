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
_EXACT_IN_A_SPREADSHEET = 10**15

_T = TypeVar("_T")
Rows = Iterator[tuple[int, list[str]]]
"""Cells, with the number of their line."""


@dataclass(frozen=True)
class Start:
    """A line that may be the header, read in one way."""

    line: int
    cells: list[str]
    below: Callable[[], Rows]
    unit: str = "row"
    sheet: str = ""


def starts(path: Path) -> Iterator[Start]:
    """Yield each way to start reading, from the top."""
    read = {".xlsx": _workbook, ".parquet": _parquet}.get(path.suffix.lower())
    return _guarded(path, read(path)) if read else _delimited(path)


def _delimited(path: Path) -> Iterator[Start]:
    text = io.StringIO(read_text(path, MAX_BYTES), newline=None)

    def below(offset: int, above: int, separator: str) -> Rows:
        text.seek(offset)
        reader, line = csv.reader(text, delimiter=separator, skipinitialspace=True), above + 1
        try:
            for cells in reader:
                if above + reader.line_num > line and cells[-1].endswith("\n"):
                    raise csv.Error("the cell does not end")
                yield line, cells
                line = above + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{path}, line {line}: a quotation mark opens here and never closes, or a cell has "
                f"more than {csv.field_size_limit():,} characters."
            ) from None

    for line, content in enumerate(itertools.islice(text, MAX_TITLE_LINES + 1), 1):
        for separator in sorted(_SEPARATORS, key=content.count, reverse=True):
            try:
                cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            yield Start(line, cells, partial(below, text.tell(), line, separator), "line")


def _workbook(path: Path) -> Iterator[Start]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)

    def below(sheet: Any, above: int) -> Rows:
        count = 0
        for line, cells in enumerate(sheet.iter_rows(min_row=above + 1), above + 1):
            _check_size(path, cells=(count := count + max(1, len(cells))))
            yield line, [_shown(cell.value, cell.number_format) for cell in cells]

    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state too few rows
        for line, cells in itertools.islice(below(sheet, 0), MAX_TITLE_LINES + 1):
            rows = partial(_guarded, path, below(sheet, line))
            yield Start(line, cells, rows, sheet=sheet.title)


def _parquet(path: Path) -> Iterator[Start]:
    file = pq.ParquetFile(path)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    cells = file.metadata.num_rows * file.metadata.num_columns
    _check_size(path, sum(group.total_byte_size for group in groups), cells)
    batches = (
        zip(*(column.to_pylist() for column in batch.columns), strict=True)
        for batch in file.iter_batches(1024)
    )
    rows = ([_text(value) for value in row] for batch in batches for row in batch)
    names = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]
    yield Start(0, names, partial(_guarded, path, enumerate(rows, 1)))


def _shown(value: object, number_format: str | None) -> str:
    if type(value) is int and abs(value) >= _EXACT_IN_A_SPREADSHEET:
        value = float(value)
    if type(value) is int and re.fullmatch("0+", number_format or ""):
        return str(value).zfill(len(number_format or ""))
    return _text(value)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < _EXACT_IN_A_SPREADSHEET else f"{value:.16E}"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return unicodedata.normalize("NFC", value.decode() if isinstance(value, bytes) else str(value))


def _check_size(path: Path, unpacked: int = 0, cells: int = 0) -> None:
    if unpacked > MAX_BYTES:
        raise InputError(f"{path}: unpacks to more than the limit of {MAX_BYTES // MIB:,} MiB.")
    if cells > MAX_CELLS:
        raise InputError(f"{path}: more than the limit of {MAX_CELLS:,} cells.")


def _guarded(path: Path, items: Iterable[_T]) -> Iterator[_T]:
    try:
        yield from items
    except InputError:
        raise
    except Exception as error:  # each library has many for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as {path.suffix.lower()}: {cause}") from None
