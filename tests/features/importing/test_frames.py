import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import import_tables, open_dataset
from privtune.features.extraction.selection import select_photos
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import table_source

from support import ROOT, write_photos

IDS = [7, 3, 11, 20, 5, 9, 14, 2, 30, 31, 33, 40]


def frames():
    scores = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32).astype(float)
    scores[0, 0] = -0.0
    owners = [1, 1, 2, 3, None, 4, 5, 6, 7, None, 8, 9]
    return {
        "labels": pd.DataFrame({"image": IDS, "label": [0, 1] * 6, "group": owners}),
        "entities": pd.DataFrame(
            {
                "image": [7, 7, 3, 40],
                "entity": ["person", "person", "café", None],
                "confidence": [0.9, 0.1, 1, None],
            }
        ),
        "scenes": pd.DataFrame({"image": IDS, "beach": scores[:, 0], "Attic": scores[:, 1]}),
    }


def from_files(tables, positive):
    for name, frame in tables.items():
        frame.to_csv(f"{name}.csv", index=False)
    return import_tables(**{name: f"{name}.csv" for name in tables}, positive=positive)


def as_numpy_objects(frame):
    return frame.apply(lambda column: pd.Series(list(column.to_numpy()), dtype=object))


AS_PEOPLE_HAVE_THEM = {
    "plain": lambda f: f,
    "image in the index": lambda f: f.set_index("image"),
    "image in the index and a column": lambda f: f.set_index("image", drop=False),
    "two levels": lambda f: f.set_index(list(f.columns[:2])),
    "unnamed index of text": lambda f: (
        f.astype({"image": str}).set_index("image").rename_axis(None)
    ),
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "categorical": lambda f: f.astype("category"),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "floats": lambda f: f.astype(dict.fromkeys(f.select_dtypes("number"), "float32")),
    "objects": as_numpy_objects,
    "extra lists and bytes": lambda f: f.assign(box=[[1, 2]] * len(f), data=b"\xff"),
}


@pytest.mark.parametrize("change", AS_PEOPLE_HAVE_THEM.values(), ids=AS_PEOPLE_HAVE_THEM)
def test_frames_give_the_dataset_of_their_files_and_stay_unchanged(change):
    tables = {name: change(frame) for name, frame in frames().items()}
    dataset = import_tables(**tables, positive=1)

    assert not list(Path().iterdir())
    assert dataset.fingerprint == from_files(frames(), "1").fingerprint
    assert dataset.classes == ("0", "1")
    assert dataset.groups is not None
    for name, frame in frames().items():
        pd.testing.assert_frame_equal(tables[name], change(frame))


@pytest.mark.parametrize("dtype", ["bool", "boolean"])
@pytest.mark.parametrize("positive", [True, False, np.True_])
def test_labels_can_be_booleans(dtype, positive):
    labels = frames()["labels"].astype({"label": dtype})
    dataset = import_tables(labels, positive=positive)
    assert dataset.classes[1] == str(positive).lower()
    assert dataset.fingerprint == from_files({"labels": labels}, str(positive)).fingerprint


def test_a_long_frame_keeps_all_its_rows_and_its_long_ids():
    ids = [10**17 + number for number in range(2500)]
    labels = pd.Series(["public", "private"] * 1250, pd.Index(ids, name="image"), name="label")
    assert import_tables(labels).images == [str(image) for image in ids]


def test_frames_and_files_mix_and_can_be_saved():
    tables = frames()
    expected = from_files(tables, "1")
    import_tables(**tables | {"scenes": "scenes.csv"}, positive=1.0, out="mine")

    saved = open_dataset("mine")
    assert (saved.name, saved.fingerprint) == ("mine", expected.fingerprint)
    assert (saved.provenance["labels"], saved.provenance["scenes"]) == ("data frame", "scenes.csv")


def test_numbers_in_an_unnamed_index_are_images_only_if_the_user_says_so():
    labels = pd.DataFrame({"label": ["public", "private"] * 6}, index=IDS)
    with pytest.raises(InputError, match=r"`labels`: no column 'image'.*rename_axis\('image'\)"):
        import_tables(labels)
    assert import_tables(labels.rename_axis("image")).images == sorted(map(str, IDS))


def test_columns_that_are_called_by_numbers_can_be_named():
    labels = pd.DataFrame(zip(IDS, ["public", "private"] * 6, strict=True))
    assert len(import_tables(labels, columns={"image": 0, "label": 1}).images) == 12


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("labels", lambda f: f.assign(label=[np.nan, *f.label[1:]]), ", row 0: image '7' has no"),
        ("labels", lambda f: f.assign(label=[2, *f.label[1:]]), ", row 0: a third label, '2'"),
        ("labels", lambda f: f.assign(label=f.label.mask(f.index == 5))[3:], ", row 5: image '9'"),
        ("labels", lambda f: f.assign(image=f.image * 1e17), ", row 0: the image name '7.0000"),
        ("labels", lambda f: f.drop(columns="image"), "use .rename_axis('image')"),
        ("labels", lambda f: f.rename(columns={"label": "y"}), "with columns={'label': ...}."),
        ("labels", lambda f: f.assign(part="train"), "Say columns={'split': 'part'}, or"),
        ("labels", lambda f: f.assign(label=f.label + 2), "`positive` '1' is neither"),
        ("labels", lambda f: f[:0], ": no labelled image"),
        ("labels", lambda f: pd.DataFrame(), ": it has no columns"),
        ("labels", lambda f: pd.concat({"a": f}, axis=1), ": its columns have several levels"),
        ("labels", lambda f: pd.concat([f, f.label], axis=1), ": two columns are called 'label'"),
        ("entities", lambda f: f.assign(image=8), ", row 0: image '8' is not in the labels"),
        ("entities", lambda f: f.assign(image=[["a", "b"]] * 4), "as .explode('image') does"),
        ("entities", lambda f: f[:0], ": holds no entity"),
        ("scenes", lambda f: f.assign(beach=f.beach.mask(f.index == 2)), ", row 2: beach is ''"),
        ("scenes", lambda f: f[1:], ": no row for 1 of the labelled images"),
    ],
)
def test_a_message_names_the_argument_and_the_cause(name, change, message):
    tables = frames()
    tables[name] = change(tables[name])
    with pytest.raises(InputError, match=f"^the data frame `{name}`.*{re.escape(message)}"):
        import_tables(**tables, positive=1, out="out")
    assert not Path("out").exists()


def test_the_example_of_the_manual_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert (len(names["dataset"].images), names["dataset"].entities) == (30, ["bed", "person"])


def test_what_is_no_table_is_refused():
    with pytest.raises(InputError, match=r"`labels`.*DataFrame, not dict"):
        import_tables({"image": IDS})


def test_a_frame_labels_photos():
    names = [f"{image}.jpg" for image in IDS]
    write_photos("photos", names)
    labels = table_source(pd.DataFrame({"label": ["public", "private"] * 6}, names), "labels")
    selection = select_photos(Path("photos"), labels, ClassChoice(), Path("out"), Columns())
    assert sorted(selection.photos) == sorted(names)
