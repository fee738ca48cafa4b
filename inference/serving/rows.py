"""Checking the rows and the threshold of a request."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from privtune.core.errors import InputError
from privtune.dataset.dataset import ENTITIES
from privtune.inference.serving.signature import PHOTO, holds_text
from privtune.models.inputs.instances import MAX_OBJECTS

Row = dict[str, Any]
"""One image: for each of the model's columns, a list of names or floats, or a photo's text."""

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class RequestError(MlflowException, InputError):
    """A request is wrong. MLflow's server passes on the message of its own exceptions alone."""

    def __init__(self, message: str) -> None:
        super().__init__(message, BAD_REQUEST)


def checked_rows(
    records: Iterable[Any], columns: Sequence[str], widths: Mapping[str, int] | None = None
) -> list[Row]:
    """Return the cells of `columns` in each record, as plain lists, strings and floats.

    Args:
        widths: how many scores the model reads in each column of them, if the caller knows that.

    Raises:
        RequestError: names the first row that is wrong, counted from 1.
    """
    rows = []
    for number, record in enumerate(records, 1):
        try:
            rows.append(_checked_row(record, columns, widths or {}))
        except InputError as error:
            raise RequestError(f"Row {number}: {error}") from None
    return rows


def checked_threshold(value: Any) -> float:
    if not _is_number(value, 0, 1):
        raise RequestError(f"The threshold is {shown(value)}. It should be a number from 0 to 1.")
    return float(value)


def shown(value: Any) -> str:
    """Return a value of a request for a message, shortened if it is long."""
    return "null" if value is None else reprlib.repr(value)


def _checked_row(record: Any, columns: Sequence[str], widths: Mapping[str, int]) -> Row:
    if not isinstance(record, Mapping):
        raise InputError(f"it is {shown(record)}, not an object with {', '.join(columns)}.")
    for name in columns:
        if name not in record:
            raise InputError(f"it has no {name}. The model reads {', '.join(columns)}.")
    row = {name: _checked_cell(name, record[name]) for name in columns}

    if "confidences" in row and len(row["confidences"]) != len(row["entities"]):
        raise InputError(
            f"it has {len(row['confidences']):,} confidences for {len(row['entities']):,} "
            "entities. Each entity needs one."
        )
    _check_graph(row)
    for name, width in widths.items():
        if name in row and len(row[name]) != width:
            raise InputError(f"it has {len(row[name]):,} {name}. The model reads {width:,}.")
    return row


def _check_graph(row: Row) -> None:
    objects = len(row.get("entities", ()))
    if ("boxes" in row or "relations" in row) and objects > MAX_OBJECTS:
        raise InputError(f"it has {objects:,} entities, and a graph can have {MAX_OBJECTS:,}.")
    if "boxes" in row and len(row["boxes"]) != 4 * objects:
        raise InputError(
            f"its boxes have {len(row['boxes']):,} numbers for {objects:,} entities. Each entity "
            "needs its left, top, width and height."
        )
    ends = row.get("relations", [])
    if len(ends) % 2 or not set(ends) <= set(range(objects)):
        raise InputError("its relations are not pairs of positions in its entities, from 0.")
    for name in ("relation_weights", "relation_kinds"):
        if name in row and 2 * len(row[name]) != len(ends):
            raise InputError(f"it has {len(row[name]):,} {name} for {len(ends) // 2:,} relations.")


def _checked_cell(column: str, cell: Any) -> Any:
    if column == PHOTO:
        if not isinstance(cell, str):
            raise InputError(f"its photo is {shown(cell)}, not a data: URI or a path.")
        return cell

    values = cell.tolist() if isinstance(cell, np.ndarray) else cell
    is_text = holds_text(column)
    if not isinstance(values, list):
        hint = " For an image with none, send []." if is_text or column == "confidences" else ""
        raise InputError(f"its {column} are {shown(values)}, not a list.{hint}")

    if is_text:
        for value in values:
            if not isinstance(value, str):
                wanted = "a name" if column == ENTITIES else "text"
                raise InputError(f"its {column} hold {shown(value)}, not {wanted}.")
        return values

    for value in values:
        if column == "confidences" and not _is_number(value, 0, 1):
            raise InputError(f"its confidences hold {shown(value)}, not a number from 0 to 1.")
        if not _is_number(value, -_LARGEST_FLOAT32, _LARGEST_FLOAT32):
            raise InputError(f"its {column} hold {shown(value)}, not a finite 32-bit number.")
    # JSON writers drop the point of a whole number, and MLflow refuses integers for floats.
    return [float(value) for value in values]


def _is_number(value: Any, low: float, high: float) -> bool:
    if isinstance(value, bool) or not isinstance(value, float | Real):
        return False
    return not value < low and value <= high  # NaN fails the second test.
