"""Checking the rows and the threshold of a request."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from privtune.core.errors import InputError
from privtune.inference.card import ENTITIES, TAGS
from privtune.inference.serving.signature import PHOTO

Row = dict[str, Any]
"""One image: for each of the model's columns, a list of names or floats, or a photo's text."""

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class RequestError(MlflowException, InputError):
    """A request is wrong. MLflow's server passes on the message of its own exceptions alone."""

    def __init__(self, message: str) -> None:
        super().__init__(message, BAD_REQUEST)


def checked_rows(
    records: Iterable[Any], columns: Sequence[str], scene_count: int | None = None
) -> list[Row]:
    """Return the cells of `columns` in each record, as plain lists, strings and floats.

    Args:
        scene_count: how many scenes the model reads, if the caller knows that.

    Raises:
        RequestError: names the first row that is wrong, counted from 1.
    """
    rows = []
    for number, record in enumerate(records, 1):
        try:
            rows.append(_checked_row(record, columns, scene_count))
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


def _checked_row(record: Any, columns: Sequence[str], scene_count: int | None) -> Row:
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
    if "scenes" in row and scene_count not in (None, len(row["scenes"])):
        raise InputError(f"it has {len(row['scenes']):,} scenes. The model reads {scene_count:,}.")
    return row


def _checked_cell(column: str, cell: Any) -> Any:
    if column == PHOTO:
        if not isinstance(cell, str):
            raise InputError(f"its photo is {shown(cell)}, not a data: URI or a path.")
        return cell

    values = cell.tolist() if isinstance(cell, np.ndarray) else cell
    if not isinstance(values, list):
        hint = " For an image with none, send []." if column != "scenes" else ""
        raise InputError(f"its {column} are {shown(values)}, not a list.{hint}")

    for value in values:
        if column == "entities" and not isinstance(value, str):
            raise InputError(f"its entities hold {shown(value)}, not a name.")
        if column == TAGS and not isinstance(value, str):
            raise InputError(f"its tags hold {shown(value)}, not text.")
        if column == "confidences" and not _is_number(value, 0, 1):
            raise InputError(f"its confidences hold {shown(value)}, not a number from 0 to 1.")
        if column == "scenes" and not _is_number(value, -_LARGEST_FLOAT32, _LARGEST_FLOAT32):
            raise InputError(f"its scenes hold {shown(value)}, not a finite 32-bit number.")

    # JSON writers drop the point of a whole number, and MLflow refuses integers for floats.
    return values if column in (ENTITIES, TAGS) else [float(value) for value in values]


def _is_number(value: Any, low: float, high: float) -> bool:
    if isinstance(value, bool) or not isinstance(value, float | Real):
        return False
    return not value < low and value <= high  # NaN fails the second test.
