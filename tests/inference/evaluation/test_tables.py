"""`evaluate` and `compare` on tables of predictions."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.cli.output.model import print_evaluation
from privtune.core import InputError

from support import small_dataset

DATA = small_dataset(held_out=200)
"""The dataset of `three_rows`."""
TRUTH = DATA.labels[-200:]
SCORES = np.round(0.3 * TRUTH + 0.7 * np.random.default_rng(0).random(200), 2)
TABLE = pd.DataFrame({"image": DATA.images[-200:], "probability": SCORES})
NAMES = np.where(SCORES > 0.4, "private", "public")


def printed(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0
    return " ".join(done.stdout.split())


def values(table, data=DATA, **options):
    measures = search.evaluate(table, data, **options).measures
    return {name: estimate.value for name, estimate in measures.items()}


def test_a_models_own_predictions_stand_for_it(three_rows):
    search.predict("out@2", DATA, to="own.csv")
    assert values("own.csv") == pytest.approx(values("out@2"))
    for measure in ("f1", "auc"):
        expected = search.compare("out", "out@2", measure=measure)
        found = search.compare("out", "own.csv", measure=measure)
        assert (found.low, found.high) == pytest.approx((expected.low, expected.high))
    swapped = search.compare("own.csv", "out", measure="auc", split="all")
    assert (swapped.images, swapped.seen) == (200, 361)
    assert swapped.difference == pytest.approx(-expected.difference)
    with pytest.raises(InputError, match="Name another file"):
        search.evaluate("own.csv", DATA, to="own.csv")


def test_a_spreadsheets_file_is_measured_on_the_images_that_both_have(three_rows, caplog):
    rows = [f"C:\\x\\{image}.JPG;{str(p).replace('.', ',')}" for image, p in TABLE.to_numpy()]
    lines = ["Our results", "", "File_Name;Score", "image-0362;", "x.jpg;1", *rows[2:], rows[2]]
    Path("p.csv").write_text("\n".join(lines))

    result = json.loads(printed("evaluate", "p.csv", "--data", three_rows, "--json"))
    assert (result["missing"], result["unmatched"]) == (["image-0361", "image-0362"], ["x.jpg"])
    assert result["accuracy"] == pytest.approx(((SCORES > 0.5) == TRUTH)[2:].mean())
    assert result["auc"] == pytest.approx(roc_auc_score(TRUTH[2:], SCORES[2:]))
    assert "'image-0361', 'image-0362'" in caplog.text

    words = printed("compare", "out", "p.csv")
    assert "198 test images" in words
    assert "threshold of 0.5" in printed("evaluate", "p.csv", three_rows)
    assert "threshold of 0.5" in search.compare("out", "p.csv").second_configuration


def test_a_label_is_the_decision_and_alone_gives_no_measure_of_scores():
    both = TABLE.assign(label=NAMES)
    labels = both.drop(columns="probability")
    assert values(both)["accuracy"] == np.mean((SCORES > 0.4) == TRUTH)
    assert values(both).keys() - values(labels).keys() == {"auc", "average_precision", "loss"}
    assert values(labels).items() <= values(both).items()
    assert search.compare(labels, both, data=DATA).difference == 0
    with pytest.raises(InputError, match=r"`second`: has only labels.*auc"):
        search.compare(both, labels, data=DATA, measure="auc")


def test_the_user_or_the_header_says_which_class_is_meant():
    expected = values(TABLE.assign(label=NAMES))
    coded = TABLE.assign(label=(SCORES <= 0.4).astype(int))
    assert values(coded, positive="0") == expected
    of_public = pd.DataFrame({"image": TABLE["image"], "probability_Public": 1 - SCORES})
    assert values(of_public.assign(label=NAMES)) == pytest.approx(expected)
    with pytest.raises(InputError, match="neither"):
        values(coded, positive="2")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(probability=[0.5, 55, *SCORES[2:]]), "line 3: .*from 0 to 1"),
        (pd.concat([TABLE, TABLE[:1].assign(probability=1)]), "line 202: .*on line 2"),
        (TABLE.assign(label=["private", "secret", *NAMES[2:]]), "line 3: .*'secret'"),
        (TABLE.assign(label=(SCORES > 0.4).astype(int)), "line 2: .*positive"),
        (TABLE.assign(label=NAMES, probability=1 - SCORES), r"line \d+: .*probability_public"),
        (TABLE.assign(label=NAMES, probability=0.5 + abs(SCORES - 0.5)), "may not be that of"),
        (TABLE.assign(label=np.take(DATA.classes, TRUTH)), "all the true ones"),
        (TABLE.rename(columns={"probability": "probability_cat"}), "line 1: .*probability_cat"),
        (TABLE.rename(columns={"probability": "x"}), "line 1: no column"),
        (TABLE.assign(image=range(200)), "none of its images"),
        (TABLE.assign(image=DATA.images[:200]), "none of the images of small"),
        (TABLE[TRUTH == 1], "no 'public' image with a prediction"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(table, message):
    table.to_csv("p.csv", index=False)
    with pytest.raises(InputError, match=message):
        search.evaluate("p.csv", DATA)


@pytest.mark.parametrize("multi_label", [False, True])
def test_many_classes_and_labels_are_matched_by_name(multi_label):
    generator = np.random.default_rng(0)
    labels, predicted = generator.integers(0, 2 if multi_label else 3, (2, 561, 3), np.int8)
    if not multi_label:
        labels, predicted = labels[:, 0], predicted[:, 0]
    data = dataclasses.replace(DATA, classes=("a", "b_c", "-d"), labels=labels)
    scores = 0.1 + 0.7 * data.target.indicators(predicted)
    columns = dict(zip(data.target.probability_columns[::-1], scores.T[::-1], strict=True))
    of_scores = pd.DataFrame({"image": data.images, **columns})

    result = search.evaluate(of_scores, data, to="own.csv")
    assert result.measures["accuracy"].value == pytest.approx((labels == predicted)[-200:].mean())
    assert values("own.csv", data) == pytest.approx(values(of_scores, data))
    of_labels = search.evaluate(result.predictions[["image", "label"]], data)
    assert of_labels.confusion.by_column == result.confusion.by_column
    print_evaluation(of_labels, None)
