"""The recipes, and the papers' tables in their reports."""

import dataclasses
import html
import re
from pathlib import Path

import numpy as np
import pytest
from workloads import WORK

from privtune import search
from privtune.core import InputError
from privtune.features import save_dataset
from privtune.features.dataset import Vectors
from privtune.search.reporting.layout import Cell
from privtune.search.spec.loading import load_spec
from privtune.search.spec.paper import notes, paper_table, table_names
from privtune.search.spec.recipes import recipe_path, recipes

from support import mlflow_runs, privtune, small_dataset

CONFIGURATIONS = {
    "auto": None,
    "comparison": 11,
    "ga-mlp-repeats": 1,
    "ga-mlp-variants": 16,
    "gip-design": 6,
    "gnn-design": 23,
    "gpa-design": 9,
    "hybrid": 5,
    "mlp-grid": 36,
    "mlp-variants": 12,
    "scene-classifiers": 7,
}
DATA = small_dataset()
AS_IF_PUBLISHED = dataclasses.replace(DATA, provenance={"published": "privacyalert"})


def text_of(result):
    page = (result.out / "report.html").read_text()
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def test_reproduce_lists_the_recipes_and_prints_one_that_runs_as_a_spec():
    assert [line.split()[0] for line in privtune("reproduce").stdout.splitlines()] == [
        *CONFIGURATIONS
    ]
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
            at
            for row in table.rows
            for at, config in enumerate(configs)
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
                of = dict(zip(table.measures, figures, strict=True))
                other = 2 * of["balanced_accuracy"] - of["recall"]
                accuracy = share * of["recall"] + (1 - share) * other
                assert of["accuracy"] == pytest.approx(accuracy, abs=0.07), row


def test_within_our_spread_means_two_deviations():
    assert [Cell(70, 1, published).within for published in (68, 72, 72.1)] == [True, True, False]
    assert Cell(70, published=70).within is Cell(70, 1).within is None


@pytest.mark.usefixtures("ray_cluster")
class TestReports:
    @pytest.mark.usefixtures("no_tracking")
    def test_rows_that_lack_features_are_skipped_and_the_others_run(self):
        result = search.reproduce("comparison", data=DATA, seeds=2, overrides={"max_epochs": 2})
        skipped = result.runs.query("status != 'finished'")
        assert (set(skipped["model"]), set(skipped["status"])) == (
            {"gip", "mlp-image"},
            {"skipped"},
        )
        text = text_of(result)
        for expected in ("Table 5", "Figures 5 and 6", "--with pixels", "--with regions", "GMMF"):
            assert expected in text
        s2p = result.summary.set_index("model").loc["s2p"]
        mean, std = (100 * s2p[f"test_accuracy_{part}"] for part in ("mean", "std"))
        assert f"{mean:.2f} ± {std:.2f} {s2p.parameters} 2" in text
        assert "81.51" not in text
        assert "within" not in text.partition("Table 5")[2]

    @pytest.mark.usefixtures("no_tracking")
    def test_published_figures_stand_beside_ours_on_their_own_data(self):
        options = {"seeds": 2, "overrides": {"max_epochs": 2, "c": 1}}
        text = text_of(search.reproduce("scene-classifiers", data=AS_IF_PUBLISHED, **options))
        assert re.search(r"81\.51 (within|outside)", text)
        assert "71.21 published" in text
        assert "83.12" not in text
        assert notes()["frozen"] in text

    def test_repeats_are_identical_and_do_not_count_as_seeds(self):
        options = {"seeds": 3, "overrides": {"max_epochs": 12, "lr": 0.01}}
        result = search.reproduce("ga-mlp-repeats", data=AS_IF_PUBLISHED, **options)
        repeats = result.runs.query("seed == 789")
        assert (result.trained, repeats["repeat"].tolist()) == (7, [0, 1, 2, 3, 4])
        assert len(repeats.filter(regex="^(val|test)_|epoch").drop_duplicates()) == 1
        assert result.summary["n"].tolist() == [3]
        assert mlflow_runs(result.experiment)[1]["configuration"][0].data.metrics["n"] == 3
        assert "over the published runs 69.82 ± 1.85 73.47 ± 0.69 75.29 ± 0.34" in text_of(result)

    @pytest.mark.usefixtures("no_tracking")
    def test_a_table_with_no_row_to_run_says_what_each_needs(self):
        result = search.reproduce("gip-design", data=DATA, seeds=1)
        assert (result.trained, set(result.runs["status"])) == (0, {"skipped"})
        assert "--with pixels,regions" in text_of(result)

    @pytest.mark.usefixtures("no_tracking")
    def test_a_search_with_no_table_and_no_grid_gets_a_figure(self):
        space = {"model": "gnn", "conv": ["gcn", "gated"], "max_epochs": 1}
        result = search.run({"seeds": 1, "space": space}, data=DATA)
        assert result.summary["n"].tolist() == [1, 1]
        assert "The leading configurations" in text_of(result)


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


@pytest.mark.parametrize("name", ["mlp-grid", "ga-mlp-variants", "gpa-design"])
def test_the_trainers_benchmark_measures_the_recipe(name):
    assert set(WORK[name]) == set(load_spec(recipe_path(name)).space.configs.values())
