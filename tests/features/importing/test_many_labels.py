import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import dataset_stats, import_tables, open_dataset
from privtune.features.extraction.selection import select_photos
from privtune.features.figures import charts
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.tabular.columns import Columns

IMAGES = [f"p{number:02}" for number in range(60)]
LEVELS = pd.DataFrame({"image": IMAGES, "label": ["Public", "low, or so", "HIGH"] * 20})
FLAGS = pd.DataFrame({"image": IMAGES, "bank card": [1, 0, 0] * 20, "Face": [1, 1, 0, 0] * 15})
LISTS = [[name for name in ("bank card", "Face") if row[name]] for row in FLAGS.to_dict("records")]


def saved(frame, index=False):
    frame.to_csv("labels.csv", index=index)
    return "labels.csv"


def test_classes_keep_their_order_and_are_stratified():
    import_tables(saved(LEVELS), classes=["public", "Low, or so", "high"], out="out")
    dataset = open_dataset("out")
    assert dataset.labels.tolist() == [0, 1, 2] * 20
    stats = dataset_stats(dataset)
    assert stats["splits"]["test"] == {"public": 4, "low, or so": 4, "high": 4}
    assert (stats["positive"], stats["multi_label"]) == (None, False)
    for fold in range(4):
        assert np.bincount(dataset.labels[dataset.fold_of(4) == fold]).tolist() == [4, 4, 4]


def test_the_advice_for_a_third_label_leads_to_success():
    with pytest.raises(InputError, match="a third label") as refusal:
        import_tables(saved(LEVELS))
    (classes,) = shlex.split(re.search(r"classes[ =]('.*')", str(refusal.value))[1])
    assert len(import_tables("labels.csv", classes=classes).classes) == 3


def test_two_listed_classes_are_the_negative_and_the_positive_one():
    table = pd.DataFrame({"image": IMAGES, "label": [0, 1, 1] * 20})
    listed = import_tables(table, classes=[1, 0])
    assert listed.fingerprint == import_tables(table, positive=0).fingerprint


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (LEVELS, {"classes": "public,low,high"}, "line 3: the label 'low, or so'"),
        (LEVELS, {"classes": 'public,"low, or so",high,top'}, "no image has the class 'top'"),
        (LEVELS, {"classes": "a,b,A"}, "'a' twice"),
        (LEVELS, {"classes": "a,b", "positive": "a"}, "exclude each other"),
        (FLAGS, {}, "multi.label"),
        (FLAGS.assign(age=[1, 0, None] * 20), {"multi_label": True}, "line 4: 'age' is empty"),
        (FLAGS.assign(age=[1, 0, -1] * 20), {"multi_label": True}, "line 4: 'age' is '-1'"),
        (FLAGS.assign(face=1), {"multi_label": True}, "two columns are called 'face'"),
    ],
)
def test_faulty_labels_are_refused(table, options, cause):
    with pytest.raises(InputError, match=cause):
        import_tables(saved(table), **options)


@pytest.mark.parametrize(
    "table",
    [
        FLAGS,
        FLAGS.astype({"Face": bool, "bank card": float}),
        FLAGS.assign(Face=["yes", "Yes", "", ""] * 15, id=range(60), note="checked"),
        FLAGS.assign(Face=FLAGS["Face"].map("{:.2E}".format)),
        FLAGS[["image"]].assign(labels=LISTS),
        FLAGS[["image"]].assign(labels=[", ".join(names) for names in LISTS]),
        FLAGS[["image"]].assign(label=[";".join(names) for names in LISTS]),
        FLAGS[["image"]].assign(label=LISTS).explode("label"),
    ],
)
def test_every_layout_gives_the_same_labels(table):
    for source in (table, saved(table, index=True)):
        import_tables(source, multi_label=True, out="out")
    dataset = open_dataset("out")
    assert (dataset.classes, dataset.multi_label) == (("bank card", "face"), True)
    assert dataset.labels.tolist() == FLAGS[["bank card", "Face"]].to_numpy().tolist()


def test_labels_never_become_features():
    table = saved(FLAGS.assign(beach=np.linspace(0.1, 0.9, 60)))
    assert import_tables(table, scenes=table, multi_label=True).scenes == ["beach"]
    for source in ("tags", "scenes"):
        with pytest.raises(InputError, match=f"the labels are among the {source}"):
            import_tables(table, multi_label=True, **{source: FLAGS})

    level = pd.DataFrame({"image": IMAGES, "risk": [0, 1, 2] * 20})
    with pytest.raises(InputError, match="as 'risk'"):
        import_tables(LEVELS, classes='public,"low, or so",high', scenes=level)


@pytest.mark.parametrize("group_size", [1, 3])
def test_rare_labels_are_divided_evenly_and_stay_as_the_dataset_grows(group_size, caplog):
    labels = np.random.default_rng(0).random((300, 8)) < [0.5, 0.3, 0.2, 0.1, 0.1, 0.05, 0, 0]
    labels[0, 6] = True
    table = pd.DataFrame(labels, columns=list("abcdefgh"))
    table = table.assign(image=[f"p{at:03}" for at in range(300)], group=table.index // group_size)
    first = import_tables(table[:200], multi_label=True, out="out")
    grown = import_tables(table, multi_label=True, out="out")

    assert np.array_equal(grown.splits[:200], first.splits)
    assert np.array_equal(grown.fold_of(3)[:200], first.fold_of(3))
    assert (grown.splits.reshape(-1, group_size).std(axis=1) == 0).all()
    for split, share in enumerate((0.6, 0.2, 0.2)):
        shares = labels[grown.splits == split, :6].sum(axis=0) / labels[:, :6].sum(axis=0)
        assert shares == pytest.approx(share, abs=0.1)
    assert grown.splits[0] == 0
    assert "the train split has no image of 'h'" in caplog.text


def test_a_rare_class_goes_to_train():
    table = LEVELS.assign(label=["rare", *["a", "b"] * 29, "a"])
    entities = pd.DataFrame({"image": IMAGES[:9], "entity": "dog"})
    stats = dataset_stats(import_tables(table, classes="a,b,rare", entities=entities))
    assert [sizes["rare"] for sizes in stats["splits"].values()] == [1, 0, 0]
    assert list(charts(stats)[0].bars["1"]) == ["a", "b", "rare"]


def test_photos_get_their_labels_from_folders_or_from_a_dataset():
    for image, folder in zip(IMAGES, ["Public", "low", "high"] * 20, strict=True):
        Path("photos", folder).mkdir(parents=True, exist_ok=True)
        Path("photos", folder, f"{image}.jpg").touch()

    def divided(labels, **options):
        choice = ClassChoice.of(**options)
        selection = select_photos(Path("photos"), labels, choice, Path("out"), Columns())
        return selection.divide(dict.fromkeys(selection.photos))

    by_folders = divided(None, classes="public,low,high")
    assert by_folders.labels.tolist() == [0] * 20 + [2] * 20 + [1] * 20
    dataset = import_tables(FLAGS, multi_label=True)
    assert np.array_equal(divided(dataset).labels, dataset.labels)
    with pytest.raises(InputError, match="no image has the class 'hihg'"):
        divided(None, classes="public,low,hihg")
    with pytest.raises(InputError, match="needs --labels"):
        divided(None, multi_label=True)
