"""An image's split and folds are permanent, and given ones are kept."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from privtune.core import InputError
from privtune.dataset.assignments import SPLITS, TEST, TRAIN, VAL
from privtune.dataset.dataset import Detections
from privtune.dataset.store import extended
from privtune.features import Dataset, import_tables, open_dataset
from privtune.features.importing.labels import Labelling
from privtune.features.importing.splitting import divide_images

from support import as_format_1, snapshot


def table(count, **columns):
    images = [f"{number:03}.jpg" for number in range(count)]
    return pd.DataFrame({"image": images, "label": ["private", "public"] * (count // 2), **columns})


def load(labels, out="out", **options):
    labels.to_csv("labels.csv", index=False)
    return import_tables("labels.csv", out=out, **options)


def places(dataset, folds=(2, 5)):
    columns = [dataset.splits.tolist(), *(dataset.fold_of(count).tolist() for count in folds)]
    return dict(zip(dataset.images, zip(*columns, strict=True), strict=True))


def extraction(photos, earlier=None, splits=None, groups=None):
    """Divide photos, given as each name's content. A content's parity is its class."""
    labels = {name: ("public", "private")[content % 2] for name, content in photos.items()}
    digests = {name: str(content) for name, content in photos.items()}
    labelling = Labelling(Path("photos"), labels, splits or {}, groups or {})
    assignments = earlier and earlier.assignments
    division = divide_images(labelling, digests, assignments)
    fields = vars(division) | {"digests": [digests[image] for image in division.images]}
    fields |= {"name": "photos", "entities": [], "detections": Detections.ordered([], [])}
    return Dataset(**fields, assignments=extended(assignments, Dataset(**fields)))


PHOTOS = {f"{number}.jpg": number for number in range(30)}


@pytest.mark.parametrize("owners", [None, 3])
@pytest.mark.parametrize("store", [Path, as_format_1], ids=["format 3", "format 1"])
def test_an_import_grows_around_its_images_and_stays_in_proportion(owners, store):
    def labels(count):
        return table(count, **({"group": np.arange(count) // owners} if owners else {}))

    before = places(load(labels(32), columns={"group": "none"} if store is as_format_1 else {}))
    if store is as_format_1 and owners:
        store("out")
        with pytest.raises(InputError, match="more than one split"):
            load(labels(120))
        return

    store("out")
    load(labels(120))
    grown = open_dataset("out")
    assert before.items() <= places(grown).items()
    for label in (0, 1):
        assert np.abs(np.bincount(grown.splits[grown.labels == label]) - [36, 12, 12]).max() <= 1
    assert np.ptp(np.bincount(grown.fold_of(5) + 1)[1:]) <= (owners or 2)
    assert load(labels(120)).fingerprint == grown.fingerprint


def test_an_import_replaces_nothing_but_only_adds_images():
    entities = pd.DataFrame({"image": ["000.jpg"], "entity": ["bed"]})
    load(table(20), entities=entities)
    before = snapshot("out")
    relabelled = table(30).assign(label=["public", "private"] * 15)
    for labels, found in ((table(30), None), (table(18), entities), (relabelled, entities)):
        with pytest.raises(InputError, match="already holds something else"):
            load(labels, entities=found)
    assert snapshot("out") == before


@settings(max_examples=10)
@given(st.lists(st.dictionaries(st.integers(0, 9), st.integers(0, 7)), min_size=2, max_size=3))
def test_no_photo_ever_moves_however_the_files_change(folders):
    steady = {f"{number}.jpg": 100 + number for number in range(8)}
    dataset, split_of_photo = extraction(steady), {}
    for files in folders:
        # A name is never used for two photos, but any photo may go, return or be copied.
        photos = steady | {f"{name}-{photo}.jpg": photo for name, photo in files.items()}
        dataset = extraction(photos, dataset)
        assert len(dataset.images) == len(photos)
        for digest, split in zip(dataset.digests, dataset.splits, strict=True):
            assert split_of_photo.setdefault(digest, split) == split


def test_photos_keep_their_places_when_they_are_renumbered_edited_or_away():
    first = extraction(PHOTOS)
    by_photo = {PHOTOS[image]: place for image, place in places(first).items()}

    renumbered = {f"{(photo + 1) % 30}.jpg": photo for photo in range(30)}
    second = extraction(renumbered, first)
    assert {renumbered[image]: place for image, place in places(second).items()} == by_photo

    edited = {image: photo + 100 for image, photo in PHOTOS.items()}
    assert places(extraction(edited, first)) == places(first)

    fewer = extraction(dict(list(PHOTOS.items())[:22]), first)
    more = PHOTOS | {f"new-{number}.jpg": 200 + number for number in range(9)}
    assert places(first).items() <= places(extraction(more, fewer)).items()


def test_a_new_photo_joins_its_group_and_a_copy_in_a_later_split_goes():
    owners = {image: f"owner {photo // 2}" for image, photo in PHOTOS.items()}
    first = extraction(PHOTOS, groups=owners)
    in_train, in_test = (first.images[list(first.splits).index(split)] for split in (TRAIN, TEST))

    photos = PHOTOS | {"new.jpg": 77, "copy.jpg": PHOTOS[in_train]}
    owners |= dict.fromkeys(["new.jpg", "copy.jpg"], owners[in_test])
    now = places(extraction(photos, first, groups=owners), folds=())
    assert now == places(first, folds=()) | {"new.jpg": (TEST,)}


@pytest.mark.parametrize("names", [(TRAIN, VAL, TEST), (TRAIN, TRAIN, TEST)])
def test_of_copies_in_given_splits_the_earliest_stays(names):
    splits = {image: names[photo // 10] for image, photo in PHOTOS.items()}
    dataset = extraction(PHOTOS | {"a copy.jpg": 0}, splits=splits | {"a copy.jpg": TEST})
    assert set(dataset.images) == set(PHOTOS)

    all_copies = {image: photo % 20 for image, photo in PHOTOS.items()}
    with pytest.raises(InputError, match=r"photos: the test split .* identical copy"):
        extraction(all_copies, splits=splits)


def test_given_splits_may_not_move_an_image_even_under_another_name():
    splits = {image: photo // 10 for image, photo in PHOTOS.items()}
    first = extraction(PHOTOS, splits=splits)
    with pytest.raises(InputError, match=r"'0\.jpg' from train to test.* new --out"):
        extraction(PHOTOS, first, splits | {"0.jpg": TEST})

    moved = {image.replace("3.jpg", "x.jpg"): photo for image, photo in PHOTOS.items()}
    with pytest.raises(InputError, match=r"'x\.jpg' from train to test"):
        extraction(moved, first, splits | {"x.jpg": TEST, "1x.jpg": VAL, "2x.jpg": TEST})


def test_val_is_cut_from_a_published_train_and_stays_as_it_grows():
    given_splits = np.resize(["train"] * 8 + ["test"] * 2, 200)
    first = load(table(100, split=given_splits[:100], group=np.arange(100) // 2))
    assert np.array_equal(first.splits == TEST, given_splits[:100] == "test")
    assert np.bincount(first.splits).tolist() == [60, 20, 20]
    assert np.array_equal(first.splits[::2], first.splits[1::2])

    grown = load(table(200, split=given_splits, group=np.arange(200) // 2))
    assert places(first).items() <= places(grown).items()
    assert np.bincount(grown.splits).tolist() == [120, 40, 40]


def test_train_and_val_alone_are_refused_with_advice_that_works():
    labels = table(40, split=np.repeat(["train", "val"], 20))
    with pytest.raises(InputError, match=r"labels\.csv: there is no test split.* call them test"):
        load(labels)
    assert load(labels.replace("val", "test")).splits[20:].tolist() == [TEST] * 20


FOLDS = np.arange(60) // 2 % 3
IS_TEST = np.arange(60) >= 48


def column_per_fold(words):
    return {f"Fold {k}": np.take(words, np.where(IS_TEST, 2, k == FOLDS)) for k in range(3)}


@pytest.mark.parametrize(
    "columns",
    [
        column_per_fold(SPLITS),
        column_per_fold([0, 1, 2]),
        {"split": column_per_fold(SPLITS)["Fold 0"], "fold": np.where(IS_TEST, -1, FOLDS + 9)},
        {"split": column_per_fold(SPLITS)["Fold 0"], "Fold": np.where(IS_TEST, np.nan, FOLDS)},
    ],
)
def test_given_folds_are_stored_and_used(columns):
    load(table(60, **columns))
    dataset = open_dataset("out")
    expected = np.where(IS_TEST, -1, FOLDS).tolist()
    assert pd.read_parquet("out/images.parquet")["fold"].tolist() == expected
    assert dataset.fold_of(3).tolist() == expected
    assert np.array_equal(dataset.splits, np.where(IS_TEST, TEST, FOLDS == 0))
    with pytest.raises(InputError, match="came with 3 folds, not 5"):
        dataset.fold_of(5)


def test_given_folds_leave_out_a_drawn_test_split():
    dataset = load(table(60, fold=FOLDS))
    assert np.array_equal(dataset.fold_of(3), np.where(dataset.splits == TEST, -1, FOLDS))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"fold": ["#REF!", *FOLDS[1:]]}, "others have numbers"),
        ({"fold": 1}, "from 2 to 100 folds"),
        ({"fold": np.where(IS_TEST, -1, FOLDS)}, "no split column says which are test"),
        ({"fold": FOLDS, "group": np.arange(60) // 4}, "lie in different folds"),
        (column_per_fold(SPLITS) | {"Fold 1": "train"}, "a test image in one column and not"),
        (column_per_fold(SPLITS) | {"Fold 3": column_per_fold(SPLITS)["Fold 0"]}, "more than one"),
        (column_per_fold(["a", "b", "c"]), "not train, val or test"),
    ],
)
def test_folds_that_cannot_be_used_are_refused_and_can_be_left_out(columns, cause):
    with pytest.raises(InputError, match=f"labels.csv.*{cause}.*'fold': 'none'"):
        load(table(60, **columns))
    shutil.rmtree("out", ignore_errors=True)
    assert load(table(60, **columns), columns={"fold": "none"}).given_folds is None
