"""Searches in this process, on a real Optuna and MLflow."""

import dataclasses
import os
import socket

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

from privtune import search
from privtune.core import InputError
from privtune.core.files import locked
from privtune.dataset.dataset import Detections
from privtune.dataset.measures import count_measures
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train
from privtune.search.execution import shared_data

from support import mlflow_runs, small_dataset, snapshot

CPUS = 2
DATA = dataclasses.replace(small_dataset(), name="<script>small")
SPEC = {"name": "grid", "seeds": 3, "space": {"depth": [1, 10], "width": [1, 64], "lr": 0.01}}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    moments = []
    out = tmp_path_factory.mktemp("done") / "out"
    return search.run(SPEC, data=DATA, out=out, on_progress=moments.append, workers=0), moments


@pytest.fixture
def result(done):
    return done[0]


def numbers(runs):
    return runs.drop(columns="finished_at")


def test_each_run_is_one_row_with_the_trainers_result(result):
    runs = pd.read_parquet(result.out / "runs.parquet").set_index(["depth", "width", "seed"])
    assert result.trained == len(runs) == 12
    assert runs.index.is_unique
    assert set(runs["status"]) == {"finished"}
    assert set(runs["fold"]) == set(runs["repeat"]) == {0}
    assert str(runs["finished_at"].dt.tz) == "UTC"
    assert set(runs["dataset_fingerprint"]) == {DATA.fingerprint}
    assert runs["synthetic"].all()

    (alone,) = train([Run(MLP(depth=10, width=64, lr=0.01), 790)], Examples.of(DATA))
    row = runs.loc[10, 64, 790]
    assert (row.epochs, row.best_epoch) == (alone.epochs, alone.best_epoch)
    assert row.parameters == alone.parameters
    for name, value in count_measures(alone.test).items():
        assert row[f"test_{name}"] == value


def test_the_summary_ranks_by_the_validation_mean(result):
    summary = pd.read_csv(result.out / "summary.csv")
    assert summary["val_balanced_accuracy_mean"].is_monotonic_decreasing
    assert summary["n"].tolist() == [3] * 4
    for row in summary.itertuples():
        scores = result.runs.query(f"depth == {row.depth} and width == {row.width}")["test_f1"]
        assert row.test_f1_mean == pytest.approx(np.mean(scores))
        assert row.test_f1_std == pytest.approx(np.std(scores, ddof=1))
        assert row.collapsed == 3 or (row.depth, row.width) != (10, 1)


def test_progress_ends_on_the_winner(done):
    result, moments = done
    assert (moments[0].runs_done, moments[0].best) == (0, None)
    last, best = moments[-1], result.summary.iloc[0]
    assert (last.runs_done, last.runs_total, last.fraction) == (12, 12, pytest.approx(1))
    assert last.best_mean == pytest.approx(best["val_balanced_accuracy_mean"])


def test_the_report_is_one_page_in_which_names_stay_text(result):
    page = (result.out / "report.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 4
    for expected in ("Synthetic data", "3 collapsed", DATA.fingerprint, "&lt;script&gt;small"):
        assert expected in page
    assert "<script>" not in page


def test_mlflow_nests_seeds_under_configurations(result):
    assert "synthetic" in result.experiment
    client, runs = mlflow_runs(result.experiment)
    assert [len(runs[kind]) for kind in ("configuration", "seed", "summary")] == [4, 12, 1]
    for row in result.summary.itertuples():
        (parent,) = (r for r in runs["configuration"] if r.info.run_name == row.configuration)
        assert parent.data.params["depth"] == str(row.depth)
        assert parent.data.metrics["test_recall_mean"] == pytest.approx(row.test_recall_mean)
        assert parent.data.metrics["test_recall_std"] == pytest.approx(row.test_recall_std)
        seeds = [r for r in runs["seed"] if r.data.tags["mlflow.parentRunId"] == parent.info.run_id]
        assert sorted(run.data.params["seed"] for run in seeds) == ["789", "790", "791"]
    for run in runs["seed"]:
        curve = client.get_metric_history(run.info.run_id, "curves/val_balanced_accuracy")
        assert len(curve) >= 15  # A run that trains for some seconds gets more than 16 points.
        assert max(point.step for point in curve) == run.data.metrics["epochs"]
        assert max(point.value for point in curve) == run.data.metrics["val_balanced_accuracy"]
        assert run.inputs.dataset_inputs[0].dataset.digest == DATA.fingerprint
        assert run.info.status == "FINISHED"
    files = {file.path for file in client.list_artifacts(runs["summary"][0].info.run_id)}
    assert files == {"report.html", "runs.parquet", "spec.yaml", "summary.csv"}


@pytest.mark.system
@pytest.mark.usefixtures("ray_cluster")
def test_the_stored_spec_on_one_worker_extended_by_seeds_gives_the_same_numbers(result):
    first = search.run(result.out / "spec.yaml", data=DATA, seeds=1, workers=1)
    extended = search.run(result.out / "spec.yaml", data=DATA)
    assert (first.trained, extended.trained) == (4, 8)
    assert str(extended.out) == "runs/grid"
    pd.testing.assert_frame_equal(numbers(extended.runs), numbers(result.runs), check_exact=True)
    assert extended.runs.query("seed == 789")["finished_at"].tolist() == list(
        first.runs.finished_at
    )

    assert extended.experiment == first.experiment != result.experiment
    _, runs = mlflow_runs(extended.experiment)
    assert len(runs["seed"]) == 12
    assert [run.data.metrics["n"] for run in runs["configuration"]] == [3] * 4


@pytest.mark.system
@pytest.mark.usefixtures("ray_cluster")
def test_inputs_that_workers_share_give_the_same_numbers(monkeypatch, no_tracking):
    monkeypatch.setattr(shared_data, "LARGE_IMAGES", 1)
    spec = {"seeds": 1, "folds": 2, "space": {"model": ["mlp", "s2p"], "max_epochs": 3}}
    examples = Examples.of(DATA, ["scenes"], fold_of=DATA.fold_of(2))
    runs = search.run(spec, data=DATA).runs
    for row in runs.itertuples():
        run = Run({"mlp": MLP, "s2p": S2P}[row.model](max_epochs=3), row.seed, row.fold)
        assert shared_data.SharedData.of(examples, [run], gpu=False).for_run(run)[1]
        (alone,) = train([run], examples.in_fold(row.fold))
        assert row.val_balanced_accuracy == alone.val.balanced_accuracy


def test_a_finished_search_trains_nothing_and_repairs_mlflow(result):
    client, before = mlflow_runs(result.experiment)
    client.delete_run(before["seed"][0].info.run_id)
    client.update_run(before["seed"][1].info.run_id, status="RUNNING")
    again = search.run(SPEC, data=DATA, out=result.out, seeds=2, workers=0)
    assert (again.trained, len(again.runs)) == (0, 12)
    _, after = mlflow_runs(result.experiment)
    assert [run.info.status for kind in after.values() for run in kind] == ["FINISHED"] * 17


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": 2}, "different search: it has folds 1, not 2"),
        ({"overrides": {"dropout": 5}}, "dropout cannot be 5"),
        ({"data": small_dataset(seed=1)}, "different search: its dataset is"),
    ],
)
def test_a_different_search_is_refused_and_nothing_is_touched(result, change, message):
    before = snapshot(result.out)
    with pytest.raises(InputError, match=message):
        search.run(**{"spec": SPEC, "data": DATA, "out": result.out} | change, workers=0)
    assert snapshot(result.out) == before


def test_a_folder_in_use_is_refused(result):
    with locked(result.out, "search"), pytest.raises(InputError, match="another search"):
        search.run(SPEC, data=DATA, out=result.out, workers=0)


def test_failed_and_skipped_runs_are_listed_but_never_averaged():
    found = DATA.detections
    data = dataclasses.replace(DATA, detections=Detections(found.image, found.entity))
    space = [{"lr": [0.01, 1e30], "top_entities": [None, 3]}, {"confidence": True}]
    result = search.run(
        {"seeds": 2, "space": space}, data=data, overrides={"max_epochs": 3}, workers=0
    )
    assert result.runs["status"].value_counts().to_dict() == {
        "finished": 4,
        "failed": 4,
        "skipped": 2,
    }
    assert result.summary["n"].tolist() == [2, 2, 0, 0, 0]
    assert result.summary["val_accuracy_mean"].isna().tolist() == [False] * 2 + [True] * 3
    page = (result.out / "report.html").read_text()
    assert "2 failed, diverged" in page
    assert "2 skipped, the dataset has no confidences" in page
    _, runs = mlflow_runs(result.experiment)
    assert sum(run.info.status == "FAILED" for run in runs["seed"]) == 4

    with pytest.raises(InputError, match="nothing in this search can run"):
        search.run({"space": space[1]}, data=data, out="other", workers=0)


@pytest.mark.system
def test_with_mlflow_down_the_search_ends_and_report_fills_it_in(monkeypatch):
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        result = search.run(
            {"seeds": 1, "space": {"max_epochs": 2}}, data=DATA, out="out", workers=0
        )
    assert (result.trained, result.experiment) == (1, None)
    assert "127.0.0.1" in result.tracking_error
    assert "secret" not in result.tracking_error
    experiment = search.report("out").experiment
    assert MlflowClient(os.environ["MLFLOW_TRACKING_URI"]).get_experiment_by_name(experiment)
    assert len(mlflow_runs(experiment)[1]["seed"]) == 1
