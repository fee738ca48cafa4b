"""`export --accuracy`, and the answer `unsure`."""

import dataclasses
import json
import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from scipy.stats import beta, norm
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError
from privtune.dataset.measures import Answers
from privtune.inference.card import ModelCard
from privtune.inference.evaluation.intervals import estimate_answered
from privtune.inference.evaluation.unsure_range import range_for_accuracy
from privtune.inference.serving import flavor
from privtune.inference.unsure import unsure_among

from support import small_dataset, snapshot, stored_model, with_classes, with_labels

DATA = small_dataset(held_out=200)
"""The dataset of `three_rows`."""
MLP = {"model": "mlp", "max_epochs": 20, "lr": 0.03, "tune_threshold": True}


def printed(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0
    return " ".join(done.stdout.split())


def drawn(generator, images, shift=0.0):
    """A quarter of the images are positive, and their margins lie 1.7 higher."""
    labels = (generator.random(images) < 0.25).astype(np.int8)
    return labels, generator.normal(1.7 * labels + shift)


def best_accuracy(model, data):
    with pytest.raises(InputError, match="cannot assure") as refusal:
        search.export(model, to="shipped", accuracy=1, data=data)
    assert not Path("shipped").exists()
    return float(re.search(r"accuracy=(0\.\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("copies", [1, 5])
def test_the_accuracy_holds_on_new_images_19_times_in_20(copies):
    generator = np.random.default_rng(0)
    groups = np.arange(300).repeat(copies) if copies > 1 else None
    accuracies, shares = [], []
    for _ in range(200):
        labels, margins = (one.repeat(copies) for one in drawn(generator, 300))
        found = range_for_accuracy(Answers.at(0.0, labels, margins, groups), 0.88)
        low, high = logit(found.unsure_range)
        right = 0.75 * norm.cdf(low) + 0.25 * norm.sf(high - 1.7)
        wrong = 0.25 * norm.cdf(low - 1.7) + 0.75 * norm.sf(high)
        accuracies.append(right / (right + wrong))
        shares.append(right + wrong)
    assert np.mean(np.array(accuracies) >= 0.88) >= 0.95
    assert np.mean(shares) > 0.65


@pytest.mark.parametrize("shift", [-6, 0, 6])
def test_no_range_is_wider_however_the_probabilities_are_calibrated(shift):
    labels, margins = drawn(np.random.default_rng(1), 150, shift)
    margins = margins.round(1)
    ends = np.unique(np.append(margins - 0.05, 99))
    below = margins < ends[:, None, None]
    above = margins > ends[None, :, None]
    answered = (below | above).sum(axis=2)
    right = np.where(labels, above, below).sum(axis=2)
    passes = (beta.ppf(0.01, right, answered - right + 1) >= 0.85) & ~(below & above).any(axis=2)

    found = range_for_accuracy(Answers.at(0.0, labels, margins), 0.85)
    assert 0 < (~unsure_among(margins, found.unsure_range)).sum() == answered[passes].max() < 150


def test_groups_widen_the_intervals_and_no_answer_has_no_accuracy():
    labels, margins = (one.repeat(5) for one in drawn(np.random.default_rng(0), 80))
    alone, grouped = (
        estimate_answered(Answers.at(1.0, labels, margins, groups), abs(margins - 1) < 0.5)
        for groups in (None, np.arange(80).repeat(5))
    )
    for narrow, wide in zip(alone, grouped, strict=True):
        assert wide.high - wide.low > 1.8 * (narrow.high - narrow.low) > 0
    silent = estimate_answered(Answers.at(1.0, labels, margins), np.ones(400, bool))
    assert silent.share.value == 0
    assert np.isnan(silent.accuracy.value)


def test_the_best_accuracy_is_exported_and_every_command_agrees_on_the_answers(three_rows):
    best = best_accuracy("out", DATA)
    with pytest.raises(InputError, match="cannot assure"):
        search.export("out", to="shipped", accuracy=best + 0.001)
    words = printed("export", "out", "--to", "shipped", "--accuracy", best)

    said = search.predict("shipped", DATA, to="own.csv")["label"].to_numpy()[-200:]
    is_answered = said != "unsure"
    accuracy = (said == np.take(DATA.classes, DATA.labels[-200:]))[is_answered].mean()
    assert 0 < is_answered.mean() < 1
    assert f"test images {100 * is_answered.mean():.1f}" in words
    for model in ("shipped", "own.csv"):
        found = json.loads(printed("evaluate", model, three_rows, "--json", "--to", "e.csv"))
        assert found["answered_share"] == pytest.approx(is_answered.mean())
        assert found["answered_share_low"] < found["answered_share"] < found["answered_share_high"]
        assert found["answered_accuracy"] == pytest.approx(accuracy)
        assert pd.read_csv("e.csv")["label"].tolist() == said.tolist()


def test_the_other_measures_count_every_image_and_say_so(three_rows):
    exported = search.export("out", to="shipped", accuracy=best_accuracy("out", DATA))
    result = search.evaluate("shipped", DATA)
    assert result.answered == exported.answered["test"]
    assert result.measures["recall"].value == pytest.approx(exported.metrics["test_recall"])
    assert "counts every image" in printed("evaluate", "shipped", three_rows)
    unsure = (result.predictions["label"] == "unsure").sum()
    assert f"shipped is unsure of {unsure} images" in printed("compare", "out", "shipped")
    with pytest.raises(InputError, match="'unsure' needs a probability"):
        search.evaluate(result.predictions[["image", "label"]], DATA)


def test_a_further_export_keeps_the_range_and_other_models_have_no_trace_of_it(three_rows):
    search.export("out", to="shipped", accuracy=best_accuracy("out", DATA))
    assert "answers unsure where" in printed("export", "shipped", "--to", "again")
    assert Path("again/model.json").read_text() == Path("shipped/model.json").read_text()
    assert search.export("shipped", to="plain", recall=0.8).unsure_range is None
    assert not {"unsure_range", "wanted_accuracy"} & {
        *json.loads(Path("plain/model.json").read_text())
    }


def test_a_threshold_outside_the_range_gives_no_wrong_answers(three_rows):
    best = best_accuracy("out", DATA)
    search.export("out", to="shipped", accuracy=best)
    search.export("out", to="eager", recall=1)
    search.export("eager", to="again", accuracy=best)
    assert search.predict("again", DATA).equals(search.predict("shipped", DATA))


def test_the_test_split_plays_no_part_in_the_range():
    labels = DATA.labels.copy()
    labels[-200:] = 1 - labels[-200:]
    ranges = set()
    for out, data in {"a": DATA, "b": dataclasses.replace(DATA, labels=labels)}.items():
        stored_model({"model": "s2p", "lr": 0.1, "max_epochs": 4}, data, Path(out))
        ranges.add(search.export(f"{out}/model", to="c", accuracy=0.75, data=data).unsure_range)
    assert len(ranges) == 1


def test_among_many_classes_the_highest_probability_decides():
    data = with_classes(small_dataset(people=0.9, held_out=200))
    stored_model(MLP, data, Path("out"))
    search.export("out/model", to="shipped", accuracy=best_accuracy("out/model", data), data=data)
    _, high = ModelCard.read(Path("shipped")).unsure_range

    table = search.predict("shipped", data)
    shares = table.iloc[:, 2:].to_numpy()
    most_probable = np.take(data.classes, shares.argmax(axis=1))
    expected = np.where(shares.max(axis=1) > high, most_probable, "unsure")
    assert table["label"].tolist() == expected.tolist()
    assert {"unsure"} < set(expected)
    of_table, of_model = (search.evaluate(one, data) for one in (table, "shipped"))
    assert (of_table.answered, of_table.confusion) == (of_model.answered, of_model.confusion)


def test_a_served_model_is_unsure_unless_it_is_given_a_threshold(three_rows):
    exported = search.export("out", to="shipped", accuracy=best_accuracy("out", DATA))
    flavor.save_model("logged", Path("shipped"))
    served = mlflow.pyfunc.load_model("logged")
    rows = pd.DataFrame({"scenes": DATA.vectors["scenes"].array()[:40].astype(float).tolist()})
    said = served.predict(rows)["label"].tolist()
    assert said == search.predict("shipped", DATA)["label"][:40].tolist()
    assert "unsure" in said
    forced = served.predict(rows, params={"threshold": exported.threshold})
    assert set(forced["label"]) == set(DATA.classes)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"accuracy": 92}, "accuracy=92: give a share"),
        (DATA, {"recall": 0.9}, "Give one of the two"),
        (dataclasses.replace(DATA, classes=("fine", "Unsure")), {}, "the class 'Unsure'"),
        (with_labels(small_dataset()), {}, "any number of"),
    ],
)
def test_what_cannot_be_unsure_is_refused(data, options, message):
    stored_model(MLP | {"max_epochs": 1}, data, Path("out"))
    before = snapshot(".")
    with pytest.raises(InputError, match=message):
        search.export("out/model", to="shipped", **{"accuracy": 0.6} | options)
    assert snapshot(".") == before
