"""A bulk write to a local store against MLflow's client, by reading both back."""

import dataclasses
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import Dataset, Metric

from privtune.core.errors import PrivtuneError
from privtune.core.sqlite_uri import sqlite_file
from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.mirror import Mirror
from privtune.results.tracking.settings import tracking_uri
from privtune.results.tracking.writing import sqlite
from privtune.results.tracking.writing.changes import RunChange
from privtune.results.tracking.writing.client import ClientWriter

from report_support import trained_folder
from tracking_support import mirror, store_search

DATASET = Dataset("data", "0123", "local", '{"uri": "data"}')


@pytest.fixture(autouse=True)
def _own_store(empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_store, Path.cwd())}")


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


def read_back(experiment_id, without_clock=False):
    """Return all that the client can read of each run, with names in place of MLflow's ids."""
    client = MlflowClient(tracking_uri())
    location = client.get_experiment(experiment_id).artifact_location
    runs = client.search_runs([experiment_id])
    names = {run.info.run_id: run.info.run_name for run in runs}

    found = {}
    for run in runs:
        content = run.to_dictionary()
        info = content["info"]
        assert info.pop("experiment_id") == experiment_id
        assert info.pop("artifact_uri") == f"{location}/{info['run_id']}/artifacts"
        run_id = info.pop("run_id")
        points = [
            point for key in run.data.metrics for point in client.get_metric_history(run_id, key)
        ]
        # Only a seed's run has the times of its training. The others have those of their logging.
        keeps_times = not without_clock or run.data.tags["privtune.kind"] == "seed"
        if not keeps_times:
            del info["start_time"], info["end_time"]
        content["history"] = sorted(
            (point.key, point.step, repr(point.value), keeps_times and point.timestamp)
            for point in points
        )
        data = content["data"]
        data["metrics"] = {key: repr(value) for key, value in data["metrics"].items()}
        data["tags"].pop("mlflow.note.content", None)  # Its links name the experiment.
        data["tags"] = {key: names.get(value, value) for key, value in data["tags"].items()}
        found[run.info.run_name] = content
    return found


def write_awkward_runs(writer):
    values = [0.5, math.nan, math.inf, -math.inf, 3]
    metrics = [Metric(f"m{at}", value, 10, 0) for at, value in enumerate(values)]
    curve = [Metric("curve", 1 / step, 10, step) for step in (2, 9, 4, 4)]
    tags = {"text": "'\"; DROP TABLE runs; -- 私"}
    ended = RunChange(None, "ended", 5, tags, {"a": "1"}, metrics + curve, {}, ("FAILED", 20))
    going_on = RunChange(name="going on", started_at=6, first_tags={"state": "old"})
    writer.write([ended, going_on, RunChange(name="left running", started_at=7)])

    later = [Metric("m0", math.nan, 30, 0), Metric("m1", 0.1, 30, 0), Metric("curve", 9, 30, 3)]
    writer.write(
        [
            RunChange(ended.mlflow_id, params={"a": "1", "b": "2"}, metrics=later, end=ended.end),
            RunChange(going_on.mlflow_id, "renamed", last_tags={"state": "new"}, end=("KILLED", 9)),
        ]
    )


def test_sql_gives_what_the_client_gives():
    client = open_client()
    by_sql, by_client = client.create_experiment("SQL"), client.create_experiment("client")
    write_awkward_runs(sqlite.SqliteWriter(sqlite_file(tracking_uri()), by_sql, DATASET))
    write_awkward_runs(ClientWriter(client, by_client, DATASET, threads=2))

    assert read_back(by_sql) == read_back(by_client)
    assert read_back(by_sql).keys() == {"ended", "renamed", "left running"}

    client.delete_experiment(by_sql)
    with pytest.raises(PrivtuneError, match="has been deleted"):
        write_awkward_runs(sqlite.SqliteWriter(sqlite_file(tracking_uri()), by_sql, DATASET))


def test_a_search_that_changes_is_mirrored_alike_both_ways(monkeypatch):
    known = sqlite.KNOWN_REVISIONS
    for widths in ([4, 8], 8):
        write_views(trained_folder({"seeds": 2, "space": {"width": widths, "max_epochs": 3}}))
        copies = []
        for name, revisions in (("SQL", known), ("client", set())):
            monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
            monkeypatch.setattr(sqlite, "KNOWN_REVISIONS", revisions)
            folder = SearchFolder("out")
            copy = Mirror(folder, runs_per_config=2)
            for record in folder.all_records():
                copy.add(record)
            copy.finish("")
            assert bool(copy.notice) == (name == "client")
            copies.append(read_back(copy.experiment.id, without_clock=True))
        assert copies[0] == copies[1]
        assert len(copies[0]) == 2 * 3 + 1


def test_a_store_with_another_column_is_left_to_the_client():
    open_client()
    database = sqlite_file(tracking_uri())
    assert sqlite.has_known_schema(database), "check the new schema, and add it to KNOWN_REVISIONS"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("ALTER TABLE metrics ADD COLUMN unit TEXT")

    folder = store_search(Path("out"))
    assert "does not know" in Mirror(folder, 0).notice
    assert len(read_back(mirror("out").id)) == 4


def test_a_param_that_an_earlier_release_spelled_otherwise_stays(monkeypatch):
    monkeypatch.setattr(sqlite, "KNOWN_REVISIONS", set())
    folder = store_search(Path("out"))
    mirror("out")
    for record in list(folder.records()):
        respelled = record.config | {"note": "as it is spelled today"}
        folder.add(dataclasses.replace(record, config=respelled), {}, b"")
    folder.add(dataclasses.replace(record, config=respelled, seed=1), {}, b"")

    configuration = read_back(mirror("out").id)["mlp"]["data"]
    assert configuration["metrics"]["n"] == "3.0"
    assert configuration["params"]["note"].startswith("mlp")
