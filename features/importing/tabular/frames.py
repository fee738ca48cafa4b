"""The cells of a pandas data frame as text, so that it passes the same checks as a file."""

import json
import math
import os
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from privtune.core.errors import InputError
from privtune.features.importing.tabular.table_files import (
    HeaderCandidate,
    Rows,
    cell_text,
    check_cell_count,
)

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_BLOCK = 1024
_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray)


@dataclass(frozen=True, eq=False)
class Frame:
    """A data frame that was passed in place of a file. Messages call it by its argument."""

    argument: str
    data: "pd.DataFrame"

    def __str__(self) -> str:
        return f"the data frame `{self.argument}`"


TableSource: TypeAlias = Path | Frame


def table_source(given: object, argument: str) -> TableSource:
    """Return the file or the data frame that the user passed as `argument`."""
    if isinstance(given, str | os.PathLike):
        return Path(given)

    # pandas is slow to import, and a command that reads files does not need it.
    import pandas as pd

    if isinstance(given, pd.Series):
        given = given.to_frame()
    if not isinstance(given, pd.DataFrame):
        kind = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
        raise InputError(f"{argument}: it should be a file or a pandas data frame, not {kind}.")
    return Frame(argument, given)


def column_option(source: TableSource, column: str, header: str = "") -> str:
    """Return how the user names a column: with a flag, or for a data frame with an argument."""
    if isinstance(source, Frame):
        shown = repr(header) if header else "..."
        return f"columns={{{column!r}: {shown}}}"
    shown = header if header in ("", "none") else repr(header)
    return f"--{column}-column {shown}".strip()


def separator_option(source: TableSource, column: str, name: str = "") -> str:
    """Return how the user names the separator in the lists of an `entity` or a `tag` column."""
    if isinstance(source, Frame):
        return f"{column}_separator={name!r}" if name else f"`{column}_separator`"
    return f"--{column}-separator {name}".strip()


def source_key(source: TableSource) -> Hashable:
    """Return what is equal for two mentions of the same file or data frame."""
    return id(source.data) if isinstance(source, Frame) else source.resolve()


def frame_candidates(frame: Frame) -> Iterator[HeaderCandidate]:
    """Yield the frame's header, and then the same with an unnamed index as the image column."""
    data = frame.data
    check_cell_count(frame, data.size)
    if data.columns.nlevels > 1:
        raise InputError(f"{frame}: its columns have several levels. Give each column one name.")

    # After `set_index(..., drop=False)`, a level of the index repeats a column.
    levels = [
        level
        for level, name in enumerate(data.index.names)
        if name is not None and name not in data.columns
    ]
    names = [data.index.names[level] for level in levels] + list(data.columns)
    header = [value_text(name) for name in names]
    columns: list[Any] = [data.index.get_level_values(level).array for level in levels]
    columns += [column.array for _, column in data.items()]
    nested = frozenset(position for position, column in enumerate(columns) if _is_nested(column))
    yield HeaderCandidate(0, header, partial(_rows, data, columns), nested_columns=nested)

    # Numbers in an unnamed index may be those of the rows, left over from a larger frame.
    if data.index.names == [None] and data.index.dtype.kind not in "iuf":
        rows = partial(_rows, data, [*columns, data.index.array])
        yield HeaderCandidate(0, [*header, "image"], rows, nested_columns=nested)


def value_text(value: object) -> str:
    """Return a value as a text file would hold it. The float 1.0 is `1`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float) and value == 0 and math.copysign(1, value) < 0:
        # Rounding a small score gives this. A file keeps the sign, and the fingerprint covers it.
        return "-0"
    return cell_text(value)


def _is_nested(column: Any) -> bool:
    return column.dtype.kind == "O" and any(isinstance(cell, _COLLECTIONS) for cell in column)


def _rows(data: "pd.DataFrame", columns: list[Any]) -> Rows:
    """Yield the rows, numbered by the index if that holds distinct integers, or else from 0."""
    index = data.index
    index_numbers_the_rows = index.dtype.kind in "iu" and index.is_unique and not index.hasnans
    numbers = index.tolist() if index_numbers_the_rows else range(len(data))

    for start in range(0, len(data), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        texts = [_column_text(column[block]) for column in columns]
        for number, *cells in zip(numbers[block], *texts, strict=True):
            yield number, cells


def _column_text(column: Any) -> list[str]:
    cells = zip(column.tolist(), column.isna(), strict=True)
    return ["" if is_missing else _value_or_list_text(value) for value, is_missing in cells]


def _value_or_list_text(value: object) -> str:
    """Return a cell as text. A list is spelled as JSON, without its missing values."""
    if not isinstance(value, _COLLECTIONS) or isinstance(value, dict):
        return value_text(value)

    import pandas as pd

    items = np.atleast_1d(value).tolist() if isinstance(value, np.ndarray) else value
    texts = [_list_item(item) for item in items if item is not pd.NA]
    return json.dumps([text for text in texts if text != ""], ensure_ascii=False)


def _list_item(item: object) -> object:
    """Return an item as JSON can spell it. A name with its confidence stays a pair."""
    match item:
        case (str(name), int() | float() | np.floating() as score):
            return [name, float(score)]
        case dict():
            return {str(key): _scalar(value) for key, value in item.items()}
    # Any other list within the list stays one, so that the reader of the cell can refuse it.
    return [] if isinstance(item, _COLLECTIONS) else value_text(item)


def _scalar(value: object) -> object:
    return float(value) if isinstance(value, int | float | np.floating) else value_text(value)
