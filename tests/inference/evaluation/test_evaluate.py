"""`evaluate` and `compare`, on a model's own dataset and on others."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError
from privtune.dataset.dataset import Detections
from privtune.dataset.measures import MEASURES
from privtune.features import save_dataset

from support import small_dataset, stored_model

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
    one_name = dataclasses.replace(REVERSED, classes=("private", "other"))
    assert search.evaluate("out", one_name).measures == expected


def test_classes_of_other_names_are_matched_by_the_user_alone(three_rows):
    expected = search.evaluate("out", DATA).measures
    save_dataset(dataclasses.replace(REVERSED, classes=("personal", "shareable")), "other")
    with pytest.raises(InputError, match=r"'personal' and 'shareable'.*`positive`"):
        search.evaluate("out", "other")
    with pytest.raises(InputError, match="positive='secret' is neither"):
        search.compare("out", "out@2", data="other", positive="secret")

    result = json.loads(printed("evaluate", "out", "other", "--positive", "Personal", "--json"))
    assert result["auc"] == expected["auc"].value
    compared = search.compare("out", "out@2", data="other", positive="personal", measure="auc")
    assert compared.first == expected["auc"].value


def test_numbers_as_classes_match_only_if_the_same_one_is_positive():
    ones = dataclasses.replace(DATA, classes=("0", "1"))
    stored_model({"model": "person-rule"}, ones, "out")
    zeros = dataclasses.replace(DATA, classes=("1", "0"))
    with pytest.raises(InputError, match="`positive`"):
        search.evaluate("out", zeros)
    assert (
        search.evaluate("out", zeros, positive="0").measures
        == search.evaluate("out", ones).measures
    )


def test_another_vocabulary_is_matched_by_name(three_rows, caplog):
    found = DATA.detections
    other = dataclasses.replace(
        DATA,
        entities=[*(f"Ding-{number}" for number in range(8)), "person"],
        detections=Detections.ordered(found.image, 8 - found.entity, found.confidence),
    )
    assert search.evaluate("out@2", other).measures == search.evaluate("out@2", DATA).measures
    assert "are of entities that small does not have" in caplog.text


def test_a_dataset_with_no_known_entity_is_refused(three_rows):
    shouted = dataclasses.replace(DATA, entities=[name.upper() for name in DATA.entities])
    with pytest.raises(InputError, match="such as 'PERSON'"):
        search.evaluate("out@2", shouted)


MIXED = np.arange(561, dtype=np.int16) % 3


@pytest.mark.parametrize(
    ("dataset", "split", "images", "seen"),
    [
        (DATA, "test", 200, 0),
        (DATA, "all", 200, 361),
        (dataclasses.replace(REVERSED, splits=MIXED), "test", 67, 120),
        (dataclasses.replace(DATA, labels=DATA.labels[::-1]), "all", 200, 361),
        (small_dataset(seed=1), "all", 281, 0),  # Other images have the same names.
    ],
)
def test_images_that_the_model_has_seen_are_left_out(three_rows, dataset, split, images, seen):
    shutil.copytree("out/model", "alone")
    result = search.evaluate("alone", dataset, split=split)
    assert (result.images, result.seen) == (images, seen)
    assert not seen or set(result.predictions["image"]) <= set(DATA.images[-200:])
    compared = search.compare("alone", "out@2", data=dataset, split=split)
    assert (compared.images, compared.seen) == (images, seen)


def test_the_commands_say_how_many_are_left_out_and_refuse_if_none_remain(three_rows):
    assert "361 images" in printed("evaluate", "out", three_rows, "--split", "all")
    assert "361 images" in printed("compare", "out", "out@2", "--split", "all")
    for split, count in (("train", 161), ("Validation", 200)):
        with pytest.raises(InputError, match=f"{count} of its {count} images"):
            search.evaluate("out", DATA, split=split)


def test_compare_leaves_out_what_either_model_has_seen(three_rows):
    stored_model({"model": "person-rule"}, dataclasses.replace(DATA, splits=MIXED), "mixed")
    assert search.compare("out", "mixed", data=DATA).images == 67


def test_a_photo_is_known_by_its_digest_and_not_by_a_name_that_tells_its_class():
    def photos(dataset, first_digest):
        names = [f"{DATA.classes[label]}/{at}.jpg" for at, label in enumerate(DATA.labels)]
        digests = [f"{first_digest + number:064x}" for number in range(561)]
        return dataclasses.replace(dataset, images=names, labels=DATA.labels, digests=digests)

    own = photos(DATA, 0)
    stored_model({"model": "person-rule"}, own, "out")
    renamed = dataclasses.replace(own, images=DATA.images)
    saved_again, others = photos(DATA, 1000), photos(small_dataset(held_out=200, seed=1), 1000)
    seen = [
        search.evaluate("out", data, split="all").seen for data in (renamed, saved_again, others)
    ]
    assert seen == [361, 361, 0]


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
    with pytest.raises(InputError, match=r"split='tset': .*Did you mean 'test'"):
        search.evaluate("out", DATA, split="tset")
    with pytest.raises(InputError, match="small: has no labels"):
        search.evaluate("out", dataclasses.replace(DATA, classes=None))
    with pytest.raises(InputError, match=r"measure='recal': .*Did you mean 'recall'"):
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
    assert "p-value 1.000). The two models are level" in same


def test_models_of_different_datasets_are_compared_on_a_named_one(three_rows):
    # With public as its positive class, this rule calls an image public if it has a person.
    stored_model({"model": "person-rule"}, REVERSED, "reversed")
    with pytest.raises(InputError, match="trained on different datasets"):
        search.compare("out@2", "reversed")
    result = search.compare("out@2", "reversed", data=DATA, measure="recall")
    assert result.second == pytest.approx(1 - result.first)
    assert result.only_first_correct + result.only_second_correct == 200
