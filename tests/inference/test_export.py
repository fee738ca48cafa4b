"""`export`, with a wanted recall and into MLflow's registry."""

import dataclasses
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError, PrivtuneError
from privtune.features import import_tables
from privtune.inference.model import FittedModel

from support import real_data, small_dataset, snapshot
from winner_support import open_model, trained_search

DATA = small_dataset(held_out=200)
S2P = {"seeds": 1, "space": {"model": "s2p", "lr": 0.1, "max_epochs": 4}}


def test_a_row_works_without_its_search_and_replaces_an_earlier_export(three_rows):
    expected = search.predict("out@2", DATA)
    search.export("out", to="new/shipped")
    assert search.export("out@2", to="new/shipped").configuration == "person-rule"
    shutil.rmtree("out")
    assert search.predict("new/shipped", DATA).equals(expected)


def test_the_command_moves_the_threshold_and_prints_the_cost(three_rows):
    before = snapshot("out")
    done = CliRunner().invoke(app, ["export", "out", "--to", "shipped", "--recall", "0.95"])
    assert snapshot("out") == before

    old, new = open_model("out").card, open_model("shipped").card
    assert new.threshold < old.threshold
    assert new.metrics["val_recall"] >= new.wanted_recall == 0.95
    for name, estimate in search.evaluate("shipped", DATA).measures.items():
        assert new.metrics[f"test_{name}"] == pytest.approx(estimate.value)
    called = search.predict("shipped", DATA)["label"][DATA.splits == 1] == "private"
    precision = metrics.precision_score(DATA.labels[DATA.splits == 1], called)
    assert new.metrics["val_precision"] == pytest.approx(precision)
    cost = old.metrics["val_precision"] - new.metrics["val_precision"]
    assert f"costs {100 * cost:.1f} points on the validation images" in done.stdout


def test_the_command_says_if_the_threshold_stays(three_rows):
    first = CliRunner().invoke(app, ["export", "out", "--to", "shipped", "--recall", "0.95"])
    second = CliRunner().invoke(app, ["export", "shipped", "--to", "again", "--recall", "0.95"])
    assert "The threshold moves from" in first.stdout
    assert f"The threshold stays at {open_model('shipped').card.threshold:.4g}." in second.stdout


def test_the_test_split_plays_no_part_in_the_threshold():
    labels = DATA.labels.copy()
    labels[-200:] = 1 - labels[-200:]
    thresholds = set()
    for number, data in enumerate([DATA, dataclasses.replace(DATA, labels=labels)]):
        trained_search(S2P, data, str(number))
        thresholds.add(search.export(str(number), to="shipped", recall=0.8, data=data).threshold)
    assert len(thresholds) == 1


@pytest.mark.parametrize("folds", [1, 3])
def test_without_the_dataset_the_stored_scores_give_the_same_threshold(folds):
    trained_search(S2P | {"folds": folds}, DATA)
    exact = search.export("out", to="exact", recall=0.8, data=DATA)
    stored = search.export("out", to="stored", recall=0.8)
    assert stored.threshold == pytest.approx(exact.threshold, abs=0.002)
    assert stored.metrics["val_precision"] == exact.metrics["val_precision"]
    with pytest.raises(InputError, match=r"exact: `recall` needs .*`data`"):
        search.export("exact", to="again", recall=0.9)


def test_a_recall_that_cannot_be_assured_never_raises_the_threshold():
    data = small_dataset(held_out=20)
    trained_search(S2P, data)
    model = FittedModel.load(Path("out/model"))
    generous = dataclasses.replace(model.card, cut=-50.0, threshold=0.0)
    dataclasses.replace(model, card=generous).save(Path("low"))
    assert search.export("low", to="shipped", recall=0.99, data=data).threshold < 1e-20


def test_a_recall_that_cannot_be_assured_or_that_collapses_the_model_is_named(three_rows, caplog):
    assert search.export("out", to="shipped", recall=1).metrics["val_recall"] == 1
    assert "too few to be sure of a recall of 100.0%" in caplog.text
    search.export("out@2", to="shipped", recall=0.95)
    assert "person-rule has collapsed" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recall": 90}, "recall=90: give a share"),
        ({"recall": 0}, "recall=0: give a share"),
        ({"recall": float("nan")}, "recall=nan: give a share"),
        ({"to": "mine"}, "holds something other than a model"),
        ({"to": "mine/model.json"}, "holds something other than a model"),
        ({"to": "mine/model.json/below"}, "cannot be written"),
        ({"to": "out"}, "the model is read from there"),
        ({"to": "out/model"}, "a search keeps its own model there"),
        ({"register": "privacy"}, "`register` needs MLflow"),
        ({"data": small_dataset(seed=1)}, "not the dataset that the model was trained on"),
    ],
)
def test_bad_arguments_are_refused_and_nothing_is_touched(three_rows, change, message):
    Path("mine").mkdir()
    Path("mine/model.json").write_text("{}")
    before = snapshot(".")
    with pytest.raises(InputError, match=message):
        search.export("out", **{"to": "shipped"} | change)
    assert snapshot(".") == before


@pytest.mark.system  # Each registration starts a process that imports MLflow.
def test_the_registered_model_has_the_new_threshold_and_is_registered_once():
    import mlflow

    trained_search(S2P, DATA)
    uris = [search.export("out", to=to, recall=0.9, register="shipped").model_uri for to in "ab"]
    assert uris == ["models:/shipped/1"] * 2

    rows = pd.DataFrame({"scenes": DATA.vectors["scenes"].array().astype(float).tolist()})
    served = mlflow.pyfunc.load_model(uris[0]).predict(rows)["label"].tolist()
    assert served == search.predict("a", DATA)["label"].tolist()
    assert served != search.predict("out", DATA)["label"].tolist()


@pytest.mark.system
def test_if_mlflow_fails_the_folder_is_still_written(three_rows, monkeypatch):
    Path("taken").write_text("")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///taken/mlflow.db")
    with pytest.raises(PrivtuneError, match="The model is in shipped, but it is not registered"):
        search.export("out", to="shipped", register="shipped")
    assert open_model("shipped").card == open_model("out").card


@pytest.mark.system
def test_on_picalert_tags_the_recall_is_reached_and_the_measures_are_scikit_learns():
    folder = real_data("picalert-tags")
    import_tables(folder / "labels.csv", entities=folder / "entities.csv", out="data")
    trained_search({"seeds": 2, "space": {"depth": 3, "width": 16, "top_entities": 80}}, "data")
    search.export("out", to="shipped", recall=0.9)

    labels = pd.read_csv(folder / "labels.csv", dtype=str).set_index("image")["label"]
    for model in ("out", "shipped"):
        done = CliRunner().invoke(app, ["evaluate", model, "data", "--json", "--to", "e.csv"])
        result = json.loads(done.stdout)
        table = pd.read_csv("e.csv", dtype={"image": str})
        truth = (labels[table["image"]] == "private").to_numpy()
        predicted = (table["label"] == "private").to_numpy()

        precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted)
        tn, fp, fn, tp = metrics.confusion_matrix(truth, predicted).ravel()
        expected = {
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "accuracy": metrics.accuracy_score(truth, predicted),
            **{"precision": precision[1], "recall": recall[1], "f1": f1[1]},
            **{"precision_negative": precision[0], "recall_negative": recall[0]},
            "f1_negative": f1[0],
            "auc": metrics.roc_auc_score(truth, table["margin"]),
            "average_precision": metrics.average_precision_score(truth, table["margin"]),
            "loss": metrics.log_loss(truth, table["probability"]),
            **{"tp": tp, "fn": fn, "fp": fp, "tn": tn},
        }
        assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert 0.89 <= result["recall"] < 0.96
