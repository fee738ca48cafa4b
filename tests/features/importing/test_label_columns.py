"""No model may read what it is to predict, or how the images were divided."""

import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import import_tables

ROWS = range(60)
LABELS = pd.DataFrame({"image": ROWS, "label": [n % 2 for n in ROWS]})
FLAGS = {"beach": [int(n % 3 == 0) for n in ROWS], "attic": [int(n % 5 == 0) for n in ROWS]}


def load(labels, **options):
    return import_tables(labels, positive=1, **options)


@pytest.mark.parametrize("source", ["scenes", "tags"])
@pytest.mark.parametrize(
    "header", ["Privacy", "split", "group", "fold", "Fold 0", "fold_1", "Unnamed: 0", "image_id"]
)
def test_a_usual_header_is_no_feature(source, header):
    table = LABELS.assign(**FLAGS, **{header: [n // 30 for n in ROWS]})
    assert getattr(load(LABELS, **{source: table}), source) == ["attic", "beach"]


@pytest.mark.parametrize("source", ["scenes", "tags"])
def test_a_header_that_the_user_named_is_no_feature(source):
    table = pd.DataFrame({"image": ROWS, "Ответ": LABELS.label, "owner": ROWS, **FLAGS})
    dataset = load(table, **{source: table}, columns={"label": "ответ", "group": "Owner"})
    assert getattr(dataset, source) == ["attic", "beach"]


def test_labels_under_a_header_of_entities_or_tags():
    table = LABELS.rename(columns={"label": "class"}).assign(object="cup")
    assert load(table, entities=table, columns={"label": "class"}).entities == ["cup"]
    other = pd.DataFrame({"image": [1], "class": "dog"})
    assert load(table, entities=other, columns={"label": "class"}).entities == ["dog"]

    table = LABELS.rename(columns={"label": "tag1"}).assign(tag2="sun", tag3="sea")
    assert load(table, tags=table, columns={"label": "tag1"}).tags == ["sea", "sun"]

    table = LABELS.rename(columns={"label": "score"}).assign(entity="cup")
    assert load(table, entities=table, columns={"label": "score"}).detections.confidence is None


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        ("entities", {"group": "name"}),
        ("entities", {"entity": "label"}),
        ("tags", {"tag": "label"}),
    ],
)
def test_a_column_of_the_label_table_cannot_serve_twice(source, columns):
    table = LABELS.assign(name=ROWS)
    with pytest.raises(InputError, match="holds the images' labels, splits, groups or folds"):
        load(table, **{source: table}, columns=columns)


def test_a_detectors_label_column_is_not_the_label():
    table = LABELS.rename(columns={"label": "privacy"}).assign(label="cup")
    columns = {"label": "privacy", "entity": "label"}
    assert load(table, entities=table, columns=columns).entities == ["cup"]


@pytest.mark.parametrize(
    ("source", "header"), [("entities", "class"), ("tags", "keywords"), ("scenes", "target")]
)
def test_a_copy_of_the_labels_under_any_header_is_refused(source, header):
    with pytest.raises(InputError, match=f"`{source}`: the labels are among the {source}"):
        load(LABELS, **{source: LABELS.rename(columns={"label": header})})
