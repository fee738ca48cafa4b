"""Another package adds measures by entry points, and they reach all that privtune's own do."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss

from privtune import search
from privtune.core import InputError
from privtune.features import save_dataset

from report_support import words
from support import ROOT, mlflow_runs, privtune, small_dataset

pytestmark = pytest.mark.system  # Only a new process sees a new package.

MODULE = """
import math

from privtune.dataset.measures import MEASURES, Measure
from privtune.dataset.target import Target


def brier(labels, margins, weights):
    errors = (Target.probabilities(margins) - labels) ** 2
    return weights @ errors / weights.sum(axis=1)


def avoided_loss(labels, margins, weights):
    return 0.1 - MEASURES["loss"].function(labels, margins, weights)


BRIER = Measure("brier", brier, higher_is_better=False, bounds=(0, math.inf), title="Brier score")
AVOIDED_LOSS = Measure("avoided_loss", avoided_loss)
ERROR_RATE = Measure.of_counts(
    "error_rate", lambda tp, fn, fp, tn: (fn + fp) / (tp + fn + fp + tn), higher_is_better=False
)
"""
ENTRY_POINTS = """
[privtune.measures]
brier = lab_measures:BRIER
avoided_loss = lab_measures:AVOIDED_LOSS
error_rate = lab_measures:ERROR_RATE
"""
SPEC = """
name: own-measures
seeds: 2
objective: val_brier
space: {model: mlp, depth: 1, lr: [0.0001, 0.03], max_epochs: 12, monitor: brier}
"""


@pytest.fixture
def command(tmp_path):
    """Return a function that runs `privtune` with the package installed, and gives its output."""
    metadata = tmp_path / "site/lab_measures-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lab_measures\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata.parent / "lab_measures.py").write_text(MODULE)
    variables = {"PYTHONPATH": str(metadata.parent), "COLUMNS": "200"}
    return lambda line: privtune(*line.split(), env=os.environ | variables).stdout


def test_a_measure_is_the_objective_and_the_monitor_and_reaches_every_result(command):
    save_dataset(small_dataset(), "data")
    Path("spec.yaml").write_text(SPEC)
    assert "test Brier score of" in command("run spec.yaml --data data --out out --workers 1")

    summary, runs = pd.read_csv("out/summary.csv"), pd.read_parquet("out/runs.parquet")
    assert summary["lr"].tolist() == [0.03, 0.0001]
    assert summary["val_brier_mean"].is_monotonic_increasing
    assert summary["gap"][1] == pytest.approx(summary["val_brier_mean"].diff()[1])
    assert (summary["val_avoided_loss_ci_low"] < summary["val_avoided_loss_mean"]).all()
    assert runs["test_avoided_loss"].tolist() == pytest.approx(0.1 - runs["test_loss"])
    assert runs["test_error_rate"].tolist() == pytest.approx(1 - runs["test_accuracy"])
    for file in Path("out/records").iterdir():
        record = json.loads(file.read_text())
        best = min(record["curves"]["val_brier"])
        assert record["score_measures"]["val_brier"] == pytest.approx(best, abs=1e-6)

    best, on_test = summary["val_brier_mean"][0], summary["test_brier_mean"][0]
    page = words(Path("out/report.html").read_text())
    assert f"test Brier score of {on_test:.3f}" in page
    assert "lower is better" in page
    logged = mlflow_runs("own-measures on small (synthetic data)")[1]["configuration"]
    assert min(run.data.metrics["val_brier_mean"] for run in logged) == pytest.approx(best)

    evaluation = json.loads(command("evaluate out data --json --to test.csv"))
    rows = pd.read_csv("test.csv")
    expected = brier_score_loss(rows["true_label"] == "private", rows["probability"])
    assert evaluation["brier"] == pytest.approx(expected)
    assert evaluation["brier_low"] < expected < evaluation["brier_high"]
    assert "out@1 is better" in command("compare out@1 out@2 --measure avoided_loss")

    # This process lacks the package. The model does not need it, but the ranking does.
    predicted = search.predict("out/model", "data").set_index("image")["probability"]
    assert predicted[rows["image"]].tolist() == pytest.approx(rows["probability"].tolist())
    with pytest.raises(InputError, match="val_brier"):
        search.report("out")


@pytest.mark.usefixtures("no_tracking")
def test_a_stored_search_gains_the_measures_that_its_counts_give(command):
    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    command("report search --paper paper")
    runs = pd.read_parquet("search/runs.parquet")
    assert runs["val_brier"].isna().all()
    assert runs["val_error_rate"].tolist() == pytest.approx(1 - runs["val_accuracy"])
