"""`evaluate` and `compare`, on a model's own dataset and on others."""

import dataclasses
import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError
from privtune.features import save_dataset
from privtune.features.dataset import Detections
from privtune.models.training.measures import MEASURES

from support import small_dataset, stored_model
from winner_support import trained_search

DATA = small_dataset(held_out=200)
"""The dataset of `three_rows`."""
REVERSED = dataclasses.replace(DATA, classes=("PRIVATE", "Public "), labels=1 - DATA.labels)


def printed(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


def test_the_command_gives_every_measure_the_counts_and_each_image(three_rows, caplog):
    result = json.loads(printed("evaluate", "out", three_rows, "--json", "--to", "new/e.csv"))
    assert not caplog.text
    for name in MEASURES:
        assert result[f"{name}_low"] <= result[name] <= result[f"{name}_high"]
        assert result[f"{name}_low"] < result[f"{name}_high"]

    table = pd.read_csv("new/e.csv")
    assert table["image"].tolist() == DATA.images[-200:]
    counts = pd.crosstab(table["true_label"], table["label"]).to_numpy().ravel().tolist()
    assert [result[name] for name in ("tp", "fn", "fp", "tn")] == counts

    words = " ".join(printed("evaluate", "out", three_rows, "--to", "new/e.csv").split())
    assert "200 test images of small (synthetic data)" in words
    assert f"truly private {result['tp']} {result['fn']} truly public" in words
    assert f"recall {100 * result['recall']:.1f} {100 * result['recall_low']:.1f}" in words


def test_classes_are_matched_by_their_names(three_rows, caplog):
    expected = search.evaluate("out", DATA).measures
    shouted = dataclasses.replace(DATA, classes=("PUBLIC", "Private"))
    assert search.evaluate("out", shouted).measures == expected
    assert not caplog.text

    assert search.evaluate("out", REVERSED).measures == expected
    assert "its 'PRIVATE' counts as the model's positive class" in caplog.text
    renamed = dataclasses.replace(DATA, classes=("safe", "risky"))
    assert search.evaluate("out", renamed).measures == expected
    assert "its 'risky' counts as the model's positive class, 'private'" in caplog.text


def test_another_vocabulary_is_matched_by_name(three_rows, caplog):
    found = DATA.detections
    other = dataclasses.replace(
        DATA,
        entities=[*(f"Ding-{number}" for number in range(8)), "person"],
        detections=Detections.ordered(found.image, 8 - found.entity, found.confidence),
    )
    assert search.evaluate("out@2", other).measures == search.evaluate("out@2", DATA).measures
    assert "are of entities that small does not have" in caplog.text


@pytest.mark.parametrize(
    ("dataset", "split", "warning"),
    [
        (DATA, "train", "out was trained on 161 of these 161 images"),
        (DATA, "Validation", "out was validated, and so chosen, on 200 of these 200"),
        (DATA, "all", "trained on 161 of these 561"),
        (dataclasses.replace(REVERSED, splits=DATA.splits[::-1]), "test", "on 161 of these 200"),
        (dataclasses.replace(DATA, labels=DATA.labels[::-1]), "train", "trained on 161"),
        (small_dataset(seed=1), "all", None),  # Other images have the same names.
    ],
)
def test_images_that_the_model_has_seen_get_a_warning(three_rows, dataset, split, warning, caplog):
    search.evaluate("out", dataset, split=split)
    assert warning in caplog.text if warning else not caplog.text


def test_a_renamed_photo_is_known_by_its_digest(caplog):
    digests = [f"{number:064x}" for number in range(561)]
    save_dataset(dataclasses.replace(DATA, digests=digests), "data")
    trained_search({"seeds": 1, "space": {"model": "person-rule"}}, "data")
    renamed = [f"copy of {name}" for name in DATA.images]
    search.evaluate("out", dataclasses.replace(DATA, images=renamed, digests=digests[::-1]))
    assert "out was trained on 161 of these 200 images" in caplog.text


def test_a_model_of_a_fold_was_trained_on_some_of_the_val_split(caplog):
    caplog.set_level(logging.INFO, "privtune")
    trained_search({"seeds": 1, "folds": 3, "space": {"model": "person-rule"}}, DATA)
    search.evaluate("out", DATA, split="val")
    assert "out was trained on" in caplog.text
    search.evaluate("out", small_dataset(seed=1))
    assert "any overlap with these images is not checked" in caplog.text


def test_groups_widen_the_intervals_and_one_group_has_none(three_rows, caplog):
    alone = search.evaluate("out@2", DATA)
    has_person = np.isin(np.arange(561), DATA.detections.image[DATA.detections.entity == 0])
    alike = np.argsort(np.lexsort((has_person, DATA.labels, DATA.splits))) // 10
    grouped = search.evaluate("out@2", dataclasses.replace(DATA, groups=alike.astype(np.int32)))
    widths = [np.ptp(result.measures["accuracy"]) for result in (alone, grouped)]
    assert grouped.groups == 21
    assert widths[1] > 2.5 * widths[0]

    one_group = dataclasses.replace(DATA, groups=DATA.splits.astype(np.int32))
    value, low, high = search.evaluate("out@2", one_group).measures["accuracy"]
    assert value == alone.measures["accuracy"].value
    assert np.isnan([low, high, search.compare("out", "out@2", data=one_group).p_value]).all()
    assert "all one group" in caplog.text


def test_bad_arguments_are_refused(three_rows):
    Path("labels.csv").write_text("image,label\n")
    with pytest.raises(InputError, match="holds something other than predictions"):
        search.evaluate("out", DATA, to="labels.csv")
    with pytest.raises(InputError, match=r"--split tset: .*Did you mean 'test'"):
        search.evaluate("out", DATA, split="tset")
    with pytest.raises(InputError, match="small: has no labels"):
        search.evaluate("out", dataclasses.replace(DATA, classes=None))
    with pytest.raises(InputError, match=r"--measure recal: .*Did you mean 'recall'"):
        search.compare("out", "out@2", measure="recal")


def test_compare_gives_the_first_minus_the_second(three_rows):
    best, constant = (search.evaluate(model, DATA).measures for model in ("out", "out@3"))
    result = json.loads(printed("compare", "out", "out@3", "--json"))
    assert result["difference"] == pytest.approx(best["balanced_accuracy"].value - 0.5)
    assert 0 < result["low"] < result["difference"] < result["high"]
    assert result["p_value"] < 0.001

    turned = search.compare("out@3", "out")
    assert (turned.low, turned.high) == pytest.approx((-result["high"], -result["low"]), abs=0.002)
    by_loss = search.compare("out@3", "out", measure="loss")
    assert by_loss.difference == pytest.approx(constant["loss"].value - best["loss"].value)
    assert "out is better" in printed("compare", "out@3", "out", "--measure", "loss")

    same = " ".join(printed("compare", "out", "out/model").split())
    assert "p-value 1.000). These images cannot tell the two models apart." in same


def test_models_of_different_datasets_are_compared_on_a_named_one(three_rows):
    # With public as its positive class, this rule calls an image public if it has a person.
    stored_model({"model": "person-rule"}, REVERSED, "reversed")
    with pytest.raises(InputError, match="trained on different datasets"):
        search.compare("out@2", "reversed")
    result = search.compare("out@2", "reversed", data=DATA, measure="recall")
    assert result.second == pytest.approx(1 - result.first)
    assert result.only_first_correct + result.only_second_correct == 200
