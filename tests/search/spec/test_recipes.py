"""The recipes, and the papers' tables that they name."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from workloads import WORK

from privtune import search
from privtune.core import InputError
from privtune.dataset.dataset import Vectors
from privtune.features import save_dataset
from privtune.results.report.paper import notes, paper_table, table_names
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path, recipes

from support import privtune, small_dataset

CONFIGURATIONS = {
    "auto": None,
    "comparison": 11,
    "ga-mlp-repeats": 1,
    "ga-mlp-variants": 16,
    "gip-design": 6,
    "gnn-design": 23,
    "gnn-space": 288,
    "gpa-design": 9,
    "graph-or-not": 24,
    "hybrid": 5,
    "mlp-grid": 36,
    "mlp-variants": 12,
    "multimodal": 8,
    "scene-classifiers": 7,
}
DATA = small_dataset()


def test_reproduce_lists_the_recipes_and_prints_one_that_runs_as_a_spec():
    listed = [line.split()[0] for line in privtune("reproduce").stdout.splitlines()]
    assert listed == list(CONFIGURATIONS)

    Path("mine.yaml").write_text(privtune("reproduce", "gpa-design", "--print").stdout)
    assert load_spec("mine.yaml").to_yaml() == load_spec(recipe_path("gpa-design")).to_yaml()


@pytest.mark.parametrize("protocol", ["text", "released"])
@pytest.mark.parametrize("name", sorted(recipes().keys() - {"auto"}))
def test_each_row_of_a_table_is_one_configuration_of_its_recipe(name, protocol):
    spec = load_spec(recipe_path(name), overrides={"protocol": protocol})
    configs = [config.values() for config in spec.space.configs.values()]
    assert len(configs) == CONFIGURATIONS[name]
    if spec.table and name != "ga-mlp-repeats":
        table = paper_table(spec.table)
        matches = [
            index
            for row in table.rows
            if not row.not_built
            for index, config in enumerate(configs)
            if {**table.common, **row.where}.items() <= config.items()
        ]
        assert sorted(matches) == list(range(len(configs)))


@pytest.mark.parametrize("name", table_names())
def test_the_published_figures_agree_with_each_other(name):
    """Recall, balanced accuracy and the class shares fix the accuracy, so a typo shows."""
    table = paper_table(name)
    for row in table.rows:
        assert row.note in (None, *notes())
        for figures, share in ((row.privacyalert, 450 / 1796), (row.ipd, 1 / 3)):
            if figures and row.note != "swapped":
                published = dict(zip(table.measures, figures, strict=True))
                if row.quoted:  # These had other shares of the classes.
                    mean_recall = (published["recall"] + published["recall_negative"]) / 2
                    assert published["balanced_accuracy"] == pytest.approx(mean_recall), row
                    continue
                recall_negative = 2 * published["balanced_accuracy"] - published["recall"]
                accuracy = share * published["recall"] + (1 - share) * recall_negative
                assert published["accuracy"] == pytest.approx(accuracy, abs=0.07), row


def test_a_model_too_large_for_the_machine_is_refused_up_front():
    regions = Vectors.of(np.zeros((len(DATA.detections.image), 4)))
    save_dataset(dataclasses.replace(DATA, vectors={"regions": regions}), "data")
    Path("spec.yaml").write_text("space: {model: gip, width: 65536}")
    done = privtune("run", "spec.yaml", "--data", "data", check=False)
    assert done.returncode == 2
    assert re.search(
        r"gip needs about 7\d\d\.\d GB to train, and (this machine|the GPU) has", done.stderr
    )
    assert not Path("runs").exists()
    with pytest.raises(InputError, match="needs about"):
        search.run("spec.yaml", data="data")


@pytest.mark.parametrize("name", ["mlp-grid", "ga-mlp-variants", "gpa-design", "gnn-design"])
def test_the_trainers_benchmark_measures_the_recipe(name):
    assert set(WORK[name]) == set(load_spec(recipe_path(name)).space.configs.values())
