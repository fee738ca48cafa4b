"""Which model a search leaves, and what it says about it."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from privtune import search
from privtune.inference.collapse import warn_if_collapsed

from support import small_dataset, snapshot
from winner_support import flip_a_bit, open_model, trained_search

DATA = small_dataset()
RULES = {"seeds": 1, "space": {"model": ["person-rule", "all-private"]}}


def test_a_winner_that_calls_everything_private_gets_a_warning(caplog):
    trained_search(RULES, DATA, "balanced")
    assert not caplog.text
    trained_search(RULES | {"objective": "val_recall"}, DATA)
    assert "all-private has collapsed: it says 'private' for 100% of the private" in caplog.text

    caplog.clear()
    search.export("out", to="shipped")
    assert "has collapsed" in caplog.text


@pytest.mark.parametrize(
    ("recall", "recall_negative", "warns"),
    [(0.99, 0.04, True), (0.03, 1.0, True), (0.95, 0.5, False), (0.5, 0.999, False)],
)
def test_nearly_one_class_counts_too(three_rows, recall, recall_negative, warns, caplog):
    metrics = {"val_recall": recall, "val_recall_negative": recall_negative}
    warn_if_collapsed(dataclasses.replace(open_model("out").card, metrics=metrics))
    assert ("has nearly collapsed" in caplog.text) == warns


def test_a_race_that_is_stopped_exports_the_row_with_all_its_seeds():
    spec = {"seeds": 3, "racing": True, "space": {"model": ["person-rule", "random"]}}
    summary = trained_search(
        spec, DATA, is_trained=lambda run: run.config.model == "random" or run.seed == 789
    )
    assert summary["val_balanced_accuracy_mean"].idxmax() == 1
    assert open_model("out").card.configuration == summary["configuration"][0] == "random"
    assert search.export("out", to="shipped").configuration == "random"


@pytest.mark.system  # It writes the report four times.
def test_run_and_report_keep_the_winner_whatever_is_lost(three_rows, caplog):
    model = snapshot("out/model")
    flip_a_bit(Path("out/model/weights.safetensors"))
    search.report("out")
    assert "out/model/weights.safetensors: damaged" in caplog.text
    assert snapshot("out/model") == model

    # The other rows keep their weights, and must not take the winner's place.
    Path(f"out/weights/{open_model('out').card.run}.safetensors").unlink()
    search.run("out/spec.yaml", data=three_rows, out="out")
    assert snapshot("out/model") == model

    Path("out/model/weights.safetensors").unlink()
    search.report("out")
    assert "The search has no usable model. The best run, s2p" in caplog.text

    shutil.rmtree("out/model")
    search.run("out/spec.yaml", data=three_rows, out="out")
    assert "again with seed" in caplog.text
    assert snapshot("out/model") == model
