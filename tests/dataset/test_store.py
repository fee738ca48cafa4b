import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privtune.core import InputError
from privtune.dataset.dataset import Detections, Vectors
from privtune.features import open_dataset, save_dataset

from support import small_dataset, snapshot


@given(
    names=st.lists(st.text(min_size=1), min_size=4, max_size=4, unique=True),
    found=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.floats(0, 1)), max_size=8),
)
def test_any_names_and_detections_survive_the_round_trip(names, found):
    columns = zip(*found, strict=True) if found else ([], [])
    dataset = dataclasses.replace(
        small_dataset(2, 1), images=names, entities=names, detections=Detections.ordered(*columns)
    )
    with tempfile.TemporaryDirectory() as folder:
        back = open_dataset(save_dataset(dataset, folder))
        assert (back.images, back.entities) == (names, names)
        np.testing.assert_equal(vars(back.detections), vars(dataset.detections))
        np.testing.assert_equal(back.vectors["scenes"].array(), dataset.vectors["scenes"].array())


def test_the_fingerprint_follows_the_content_alone():
    dataset = small_dataset()
    assert dataclasses.replace(dataset, name="other").fingerprint == dataset.fingerprint
    changes = {
        "labels": 1 - dataset.labels,
        "splits": dataset.splits[::-1],
        "classes": dataset.classes[::-1],
        "entities": dataset.entities[::-1],
        "detections": small_dataset(seed=1).detections,
        "vectors": {"scenes": Vectors.of(dataset.vectors["scenes"].array() + 1)},
    }
    for field, value in changes.items():
        assert dataclasses.replace(dataset, **{field: value}).fingerprint != dataset.fingerprint


def test_a_folder_is_never_overwritten():
    save_dataset(small_dataset(), "data")
    before = snapshot(".")
    save_dataset(small_dataset(), "data")
    with pytest.raises(InputError, match="data: already holds something else"):
        save_dataset(small_dataset(seed=1), "data")
    assert snapshot(".") == before


def test_an_edited_table_is_noticed():
    table = save_dataset(small_dataset(), "data") / "images.parquet"
    pd.read_parquet(table).assign(label="public").to_parquet(table)
    with pytest.raises(InputError, match="changed after it was written"):
        open_dataset("data")


def test_a_table_cut_short_is_noticed():
    table = save_dataset(small_dataset(), "data") / "scenes.parquet"
    table.write_bytes(table.read_bytes()[:100])
    with pytest.raises(InputError, match=r"data/scenes\.parquet: damaged"):
        open_dataset("data")


def test_a_folder_called_demo_never_passes_for_the_demo():
    save_dataset(small_dataset(), "demo")
    with pytest.raises(InputError, match=r"Write \./demo"):
        open_dataset("demo")
    assert open_dataset("./demo").name == open_dataset(Path("demo")).name == "small"
