"""Every model of a search works after its dataset has grown, moved or gone."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.features import import_tables, open_dataset, save_dataset

from applying_support import with_every_source
from support import ROOT, small_dataset
from winner_support import flip_a_bit, trained_search

pytestmark = pytest.mark.usefixtures("no_tracking")


@pytest.mark.parametrize("folds", [1, 2])
def test_every_row_gives_its_runs_measures_when_the_dataset_is_gone(folds):
    data = with_every_source()
    space = [
        {"model": "mlp", "input": ["entities", "all"], "top_entities": 3, "max_epochs": 1},
        {"model": "svm", "input": "tags", "c": 1},
    ]
    trained_search({"seeds": 1, "folds": folds, "space": space}, save_dataset(data, "data"))
    shutil.rmtree("data")
    shutil.rmtree("out/model")

    for row in (1, 2, 3):
        stated = search.export(f"out@{row}", to="shipped").metrics["test_auc"]
        result = search.evaluate("shipped", data, split="all")
        assert (result.measures["auc"].value, result.seen) == (pytest.approx(stated), 221)
    assert search.export("out@2", to="shipped", recall=0.5).metrics["val_recall"] > 0.5


def test_the_models_go_on_with_a_dataset_that_has_grown():
    source = small_dataset()
    labels = pd.DataFrame({"image": source.images, "label": source.labels})
    found = source.detections
    entities = pd.DataFrame(
        {"image": labels["image"].to_numpy()[found.image], "entity": found.entity}
    )

    def grow_to(count):
        has_label = found.image < count
        import_tables(labels[:count], entities=entities[has_label], positive=1, out="data")

    grow_to(200)
    trained_search({"seeds": 1, "space": {"depth": [1, 2], "max_epochs": 1}}, "data")
    before = search.predict("out@2", "data")
    grow_to(281)

    pd.testing.assert_frame_equal(search.predict("out@2", "data")[:200], before, atol=1e-6)
    result = search.compare("out", "out@2")
    assert (result.images, result.seen) == (56, 0)
    assert search.evaluate("out@2", "data", split="all").seen == 160


@pytest.mark.parametrize("lost", ["preprocessing/*", "seen.safetensors", "dataset.json"])
def test_a_damaged_part_is_made_again_from_the_dataset_or_asks_for_it(lost):
    data = small_dataset()
    trained_search({"seeds": 1, "space": {"depth": [1, 2], "max_epochs": 1}}, data)
    expected = search.predict("out@2", data)
    flip_a_bit(next(Path("out").glob(lost)))
    assert search.predict("out@2", data).equals(expected)
    with pytest.raises(InputError, match="with `data`"):
        search.export("out@2", to="shipped")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_old_search_is_upgraded_by_running_it_and_then_needs_no_dataset(version):
    shutil.copytree(ROOT / "tests/stored" / version, ".", dirs_exist_ok=True)
    data = open_dataset(shutil.copytree("dataset", "copy"))
    expected = search.predict("search@2", "dataset")
    assert search.evaluate("search", "dataset", split="all").seen == sum(data.splits < 2)

    assert search.run("search/spec.yaml", data="dataset", out="search").trained == 0
    shutil.rmtree("dataset")
    search.export("search@2", to="shipped")
    assert search.predict("shipped", data).equals(expected)
    assert Path("search/model/seen.safetensors").is_file()
