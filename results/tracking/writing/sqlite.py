"""Writing runs straight into a local store's tables, many in one transaction.

The rows are those that MLflow's client would write, which a test shows by reading both back. That
is known only of the schemas listed here, so any other is left to the client.
"""

import math
import secrets
import sqlite3
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlflow.entities import Dataset
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from mlflow.utils.uri import append_to_uri_path

from privtune.core.errors import PrivtuneError
from privtune.results.tracking.local_store import connected
from privtune.results.tracking.writing.changes import RunChange

KNOWN_REVISIONS = {"a8f7c2d654e9"}
"""MLflow's names for versions of its schema. Add one only once the tests pass with it."""
_COLUMN_COUNTS = {
    "runs": 14,
    "tags": 3,
    "params": 3,
    "metrics": 6,
    "latest_metrics": 6,
    "datasets": 8,
    "inputs": 6,
}

_NEW_RUN = """
INSERT INTO runs (
    run_uuid, name, start_time, artifact_uri, experiment_id, status, lifecycle_stage, user_id,
    source_type, source_name, source_version, entry_point_name
) VALUES (?, ?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')"""
_RENAME = "UPDATE runs SET name = ? WHERE run_uuid = ?"
_END = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
_TAG = "INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)"
_PARAM = "INSERT OR IGNORE INTO params (run_uuid, key, value) VALUES (?, ?, ?)"
_POINT = "(run_uuid, key, step, timestamp, value, is_nan) VALUES (?, ?, ?, ?, ?, ?)"
_METRIC = f"INSERT OR IGNORE INTO metrics {_POINT}"
# SQLite before 3.35, as on Debian 11 and RHEL 9, needs the columns of the conflict.
_LATEST_METRIC = f"""
INSERT INTO latest_metrics {_POINT} ON CONFLICT (key, run_uuid) DO UPDATE
SET (step, timestamp, value, is_nan) =
    (excluded.step, excluded.timestamp, excluded.value, excluded.is_nan)
WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)"""
_DATASET = """
INSERT OR IGNORE INTO datasets (
    experiment_id, name, digest, dataset_uuid, dataset_source_type, dataset_source
) VALUES (?, ?, ?, ?, ?, ?)"""
_DATASET_ID = "SELECT dataset_uuid FROM datasets WHERE (experiment_id, name, digest) = (?, ?, ?)"
_INPUT = """
INSERT OR IGNORE INTO inputs (input_uuid, source_type, source_id, destination_type, destination_id)
VALUES (?, 'DATASET', ?, 'RUN', ?)"""
_ARTIFACT_LOCATION = """
SELECT artifact_location FROM experiments WHERE experiment_id = ? AND lifecycle_stage = 'active'"""

_Point = tuple[str, str, int, int, float, bool]


def has_known_schema(database: Path) -> bool:
    with connected(database) as connection:
        (revision,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
        count_columns = "SELECT count(*) FROM pragma_table_info(?)"
        counts = {
            table: connection.execute(count_columns, [table]).fetchone()[0]
            for table in _COLUMN_COUNTS
        }
    return revision in KNOWN_REVISIONS and counts == _COLUMN_COUNTS


class SqliteWriter:
    def __init__(self, database: Path, experiment_id: str, dataset: Dataset) -> None:
        self._database = database
        self._experiment_id = int(experiment_id)
        self._dataset = dataset

    def write(self, changes: Sequence[RunChange]) -> None:
        with connected(self._database) as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._create_runs(connection, changes)
            self._add_content(connection, changes)
            self._end_runs(connection, changes)

    def _create_runs(self, connection: sqlite3.Connection, changes: Sequence[RunChange]) -> None:
        found = connection.execute(_ARTIFACT_LOCATION, [self._experiment_id]).fetchone()
        if found is None:
            raise PrivtuneError("the search's experiment has been deleted.")

        # Most indexes are ordered by a run's id. With ids that begin alike, a batch changes a few
        # neighbouring pages of each, however large the store has grown. Only the first four digits
        # are alike, because MLflow's legends show eight.
        shared_start = secrets.token_hex(2)
        for change in changes:
            if change.mlflow_id is None:
                run = change.mlflow_id = shared_start + secrets.token_hex(14)
                artifacts = append_to_uri_path(found[0], run, "artifacts")
                row = (run, change.name, change.started_at, artifacts, self._experiment_id)
                connection.execute(_NEW_RUN, row)
            elif change.name is not None:
                connection.execute(_RENAME, (change.name, change.mlflow_id))

    def _add_content(self, connection: sqlite3.Connection, changes: Sequence[RunChange]) -> None:
        tags, params = [], []
        points: list[_Point] = []
        latest_points: list[_Point] = []
        for change in changes:
            run = change.mlflow_id
            name = {} if change.name is None else {MLFLOW_RUN_NAME: change.name}
            tags += [(run, *tag) for tag in (change.first_tags | name | change.last_tags).items()]
            params += [(run, *param) for param in change.params.items()]

            # Sorting leaves each key's latest point last.
            its_points = sorted(_points(change))
            points += its_points
            latest_points += {point[1]: point for point in its_points}.values()

        connection.executemany(_TAG, tags)
        connection.executemany(_PARAM, params)
        connection.executemany(_METRIC, points)
        connection.executemany(_LATEST_METRIC, latest_points)

    def _end_runs(self, connection: sqlite3.Connection, changes: Sequence[RunChange]) -> None:
        ends = [(*change.end, change.mlflow_id) for change in changes if change.end]
        if not ends:
            return
        connection.executemany(_END, ends)

        dataset = self._dataset
        key = (self._experiment_id, dataset.name, dataset.digest)
        connection.execute(_DATASET, (*key, uuid.uuid4().hex, dataset.source_type, dataset.source))
        (dataset_id,) = connection.execute(_DATASET_ID, key).fetchone()
        connection.executemany(_INPUT, [(uuid.uuid4().hex, dataset_id, run) for *_, run in ends])


def _points(change: RunChange) -> Iterator[_Point]:
    """Yield a run's metrics as MLflow stores them, which is without NaN and infinity."""
    assert change.mlflow_id is not None, "the run has been created"
    for metric in change.metrics:
        value = float(metric.value)
        is_nan = math.isnan(value)
        if not math.isfinite(value):
            value = 0.0 if is_nan else math.copysign(sys.float_info.max, value)
        yield change.mlflow_id, metric.key, metric.step, metric.timestamp, value, is_nan
