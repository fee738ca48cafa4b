"""What users and disks do to a local store between two searches."""

import json
import os
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pytest

from privtune.core.sqlite_uri import sqlite_file
from privtune.inference.card import ModelCard
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.mirror import Mirror
from privtune.results.tracking.settings import tracking_uri
from privtune.results.tracking.tags import KIND_TAG
from privtune.results.tracking.ui.links import searches_by_last_use

from support import small_dataset, stored_model
from tracking_support import mirror, store_search

AWKWARD = "100%41 a?b#c [é]'*"


@pytest.fixture
def project(monkeypatch):
    """Go into a folder with a search and its model, which uses the default store."""
    Path("old/runs").mkdir(parents=True)
    monkeypatch.chdir("old")
    stored_model({"max_epochs": 1}, small_dataset(), "trained")
    folder = store_search("out")
    shutil.copytree("trained/model", folder.model)
    folder.report_file.write_text("the report")
    use_default_store(monkeypatch)
    return Path.cwd()


def use_default_store(monkeypatch):
    """Set the variable as the logging process gets it."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())


def sync(name="m"):
    folder = SearchFolder("out")
    copy = Mirror(folder, runs_per_config=0)
    for record in folder.records():
        copy.add(record)
    return copy.finish(name), copy


def runs_of(experiment, kind):
    return open_client().search_runs([experiment.id], f"tags.`{KIND_TAG}` = '{kind}'")


def assert_model_and_report_load(uri, experiment):
    (summary,) = runs_of(experiment, "summary")
    report = open_client().download_artifacts(summary.info.run_id, "report.html")
    assert Path(report).read_text() == "the report"
    # Without another folder, MLflow would take the %41 in the model's own path for an A.
    with tempfile.TemporaryDirectory() as copy:
        assert mlflow.pyfunc.load_model(uri, dst_path=copy).metadata.signature


def test_the_model_and_the_report_come_back_after_a_loss_and_follow_a_move(project, monkeypatch):
    uri, copy = sync()
    (model,) = open_client().search_logged_models([copy.experiment.id])
    card = ModelCard.read(Path("out/model"))
    scores = {metric.key: metric.value for metric in model.metrics}
    assert scores == card.metrics | {"threshold": card.threshold}
    datasets = {(metric.dataset_name, metric.dataset_digest) for metric in model.metrics}
    assert datasets == {(card.dataset, card.fingerprint)}

    shutil.rmtree("runs/mlflow-artifacts")
    uri, _ = sync()
    assert_model_and_report_load(uri, copy.experiment)

    os.chdir(project.rename(project.with_name(AWKWARD)))
    use_default_store(monkeypatch)
    assert sync()[0] == uri == "models:/m/2"
    assert sqlite_file(tracking_uri()) == Path("runs/mlflow.db").absolute()
    assert_model_and_report_load(uri, copy.experiment)
    assert not project.exists()


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.system
def test_a_store_that_could_not_be_finished_does_not_block_the_next(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with files_limited_to(150_000), pytest.raises(Exception, match=r"disk I/O error|full"):
        open_client()
    assert [file.name for file in Path("runs").iterdir() if "lock" not in file.name] == []

    store_search("out")
    assert len(runs_of(mirror("out"), "seed")) == 2


@pytest.mark.parametrize("with_seeds", [False, True])
def test_a_deleted_configuration_comes_back_with_its_seeds_under_it(with_seeds):
    store_search("out", names=("one", "two"))
    experiment = mirror("out")
    for run in runs_of(experiment, "configuration") + runs_of(experiment, "seed") * with_seeds:
        if run.info.run_name.startswith("one"):
            open_client().delete_run(run.info.run_id)

    assert sync("")[1].notice.startswith("3 runs that" if with_seeds else "1 run that")
    assert sync("")[1].notice is None
    names = {run.info.run_id: run.info.run_name for run in runs_of(experiment, "configuration")}
    nested = [
        (names[run.data.tags["mlflow.parentRunId"]], run.info.run_name)
        for run in runs_of(experiment, "seed")
    ]
    assert sorted(nested) == [(n, f"{n} seed={s}") for n in ("one", "two") for s in (789, 790)]


def test_the_search_that_ran_last_comes_first():
    first, second = (store_search(out).manifest().id for out in "ab")
    stored = [open_client().get_experiment(mirror(out).id) for out in "aba"][1:]
    listed = [
        json.loads(mlflow.utils.proto_json_utils.message_to_json(e.to_proto())) for e in stored
    ]
    assert [search.id for search in searches_by_last_use("", listed)] == [first, second]
