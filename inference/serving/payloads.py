"""Reading the JSON of a request to `mlflow models serve`.

MLflow's own parser does not suit columns of lists. It stacks the rows of `instances` into one
array, which fails unless all images have equally many entities, and it takes the columns of
`inputs` for a single row. It has no hook for a model, so `install_parser` replaces one of its
private functions. A logged model's requirements name the version of MLflow that logged it.
"""

import json
import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import mlflow
import pandas as pd
from mlflow.models import Model
from mlflow.pyfunc import scoring_server

from privtune.inference.serving.flavor import LOADER_MODULES
from privtune.inference.serving.rows import (
    RequestError,
    checked_rows,
    checked_threshold,
    shown,
)
from privtune.inference.serving.signature import PHOTO, THRESHOLD

_FORMATS = ("dataframe_records", "dataframe_split", "instances", "inputs")

_log = logging.getLogger("privtune")


@cache
def install_parser() -> None:
    """Make MLflow's server use `_parse` for privtune's models. Other models keep its own parser."""
    mlflows_own = getattr(scoring_server, "_parse_json_data", None)
    if mlflows_own is None or not hasattr(scoring_server, "ParsedJsonInput"):
        _log.warning(
            "With MLflow %s, a server of this model may refuse the payloads `instances` and "
            "`inputs`. Install the version in the model's requirements.txt.",
            mlflow.__version__,
        )
        return

    def parse_json_data(data: Any, metadata: Model, input_schema: Any) -> Any:
        if metadata.flavors["python_function"].get("loader_module") not in LOADER_MODULES:
            return mlflows_own(data, metadata, input_schema)
        has_threshold = metadata.get_params_schema() is not None
        table, params = _parse(data, input_schema.input_names(), has_threshold)
        return scoring_server.ParsedJsonInput(table, params, is_unified_llm_input=False)

    scoring_server._parse_json_data = parse_json_data


def _parse(
    body: Any, columns: Sequence[str], has_threshold: bool
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return a request's table, with a row for each image, and its parameters."""
    try:
        request = json.loads(body) if isinstance(body, str | bytes) else body
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The request is not JSON: {error}.") from None

    given = [name for name in _FORMATS if isinstance(request, dict) and name in request]
    if len(given) != 1:
        raise RequestError(f"The request should be an object with one of {', '.join(_FORMATS)}.")
    (name,) = given

    if name == "dataframe_split":
        records = _records_of_split(request[name])
    elif name == "dataframe_records":
        records = request[name]
    else:
        records = _records_of_tensors(request[name], columns)
    if not isinstance(records, list):
        raise RequestError(f"{name} is {shown(records)}, not a list with a row for each image.")

    table = pd.DataFrame(checked_rows(records, columns), columns=list(columns), dtype=object)
    return table, _params(request, has_threshold)


def _records_of_split(split: Any) -> list[dict[str, Any]]:
    names = split.get("columns") if isinstance(split, dict) else None
    has_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not (names and has_names and isinstance(split.get("data"), list)):
        raise RequestError("dataframe_split needs columns, a list of names, and data, one of rows.")
    if len(set(names)) < len(names):
        raise RequestError("dataframe_split names a column twice.")

    for number, cells in enumerate(split["data"], 1):
        if not isinstance(cells, list) or len(cells) != len(names):
            raise RequestError(
                f"Row {number}: it is {shown(cells)}, not a list with one cell for each column."
            )
    return [dict(zip(names, cells, strict=True)) for cells in split["data"]]


def _records_of_tensors(payload: Any, columns: Sequence[str]) -> Any:
    """Return the rows of `instances` or `inputs`, which may come by row or by column."""
    if not isinstance(payload, dict):
        has_objects = isinstance(payload, list) and any(isinstance(row, dict) for row in payload)
        if has_objects or len(columns) > 1 or payload == []:
            return payload
        # A model with one column does not need its name.
        payload = {columns[0]: payload}

    read = {name: payload[name] for name in columns if name in payload}
    if not any(_is_list_of_cells(name, value) for name, value in read.items()):
        return [payload]

    lengths = {len(cells) if isinstance(cells, list) else None for cells in read.values()}
    if len(lengths) > 1:
        raise RequestError(f"The columns {', '.join(read)} each need one cell for each image.")
    return [dict(zip(read, cells, strict=True)) for cells in zip(*read.values(), strict=True)]


def _is_list_of_cells(column: str, value: Any) -> bool:
    """Tell a whole column, as `[["bed"], []]`, from the cell of a single image, as `["bed"]`."""
    if not isinstance(value, list):
        return False
    return column == PHOTO or any(isinstance(cell, list) for cell in value)


def _params(request: dict[str, Any], has_threshold: bool) -> dict[str, float]:
    """Check the parameters. MLflow would drop a misspelt one, and answer with the default."""
    params = request.get("params")
    if params is None:
        params = {}
    if THRESHOLD in request or not isinstance(params, dict):
        raise RequestError('Give the threshold as "params": {"threshold": 0.5}.')

    for name in params:
        if name != THRESHOLD:
            raise RequestError(f"Unknown parameter {shown(name)}. The only one is threshold.")
        if not has_threshold:
            raise RequestError(
                "This model was logged without the parameter threshold. "
                "`privtune report OUT` logs it again, with it."
            )
    return {name: checked_threshold(value) for name, value in params.items()}
