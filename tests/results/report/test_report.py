"""The report of a real search, with and without one of the papers' tables."""

import dataclasses
import re

import pytest

from privtune import search
from privtune.results.report.paper import notes
from privtune.results.report.paper_tables import Cell
from privtune.results.store.folder import SearchFolder

from report_support import words
from support import mlflow_runs, small_dataset

DATA = small_dataset()
AS_IF_PUBLISHED = dataclasses.replace(DATA, provenance={"published": "privacyalert"})


def text_of(result):
    """Return the words of a search's report, without its markup."""
    return words((result.out / "report.html").read_text())


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    """A search with three seeds, of which the first is trained five times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "none")
        return search.reproduce(
            "ga-mlp-repeats",
            data=AS_IF_PUBLISHED,
            out=tmp_path_factory.mktemp("repeats") / "out",
            seeds=3,
            overrides={"max_epochs": 12, "lr": 0.01},
            workers=0,
        )


def test_within_our_spread_means_two_deviations():
    assert [Cell(70, 1, published).within for published in (68, 72, 72.1)] == [True, True, False]
    assert Cell(70, published=70).within is None
    assert Cell(70, 1).within is None


@pytest.mark.system  # It trains nine models, of most of the families.
@pytest.mark.usefixtures("no_tracking")
def test_rows_that_lack_features_are_skipped_and_the_others_run():
    result = search.reproduce(
        "comparison", data=DATA, seeds=2, overrides={"max_epochs": 2}, workers=0
    )
    skipped = result.runs.query("status != 'finished'")
    assert set(skipped["model"]) == {"gip", "mlp-image"}
    assert set(skipped["status"]) == {"skipped"}

    text = text_of(result)
    for expected in ("Table 5", "Figures 5 and 6", "--with pixels", "--with regions", "GMMF"):
        assert expected in text
    s2p = result.summary.set_index("model").loc["s2p"]
    mean, std = (100 * s2p[f"test_accuracy_{part}"] for part in ("mean", "std"))
    assert f"{mean:.2f} ± {std:.2f} {s2p.parameters} 2" in text

    # The data is not the paper's, so no published figure stands beside ours.
    assert "81.51" not in text
    assert not re.search(r"\d\.\d\d (within|outside|published)", text)
    assert "Under each figure is the published one" not in text


@pytest.mark.system  # It trains a whole recipe.
@pytest.mark.usefixtures("no_tracking")
def test_published_figures_stand_beside_ours_on_their_own_data():
    options = {"seeds": 2, "overrides": {"max_epochs": 2, "c": 1}}
    text = text_of(
        search.reproduce("scene-classifiers", data=AS_IF_PUBLISHED, **options, workers=0)
    )
    assert re.search(r"81\.51 (within|outside)", text)
    assert re.search(r"71\.21 (?!within|outside)", text)
    assert "83.12" not in text
    assert notes()["frozen"] in text


def test_repeats_are_identical_and_do_not_count_as_seeds(repeated):
    repeats = repeated.runs.query("seed == 789")
    assert repeated.trained == 7
    assert repeats["repeat"].tolist() == [0, 1, 2, 3, 4]
    assert len(repeats.filter(regex="^(val|test)_|epoch").drop_duplicates()) == 1
    assert repeated.summary["n"].tolist() == [3]
    assert "over the published runs 69.82 ± 1.85 73.47 ± 0.69 75.29 ± 0.34" in text_of(repeated)


def test_mlflow_has_the_counts_and_means_of_the_summary(repeated):
    from privtune.results.tracking.mirror import Mirror

    folder = SearchFolder(repeated.out)
    mirror = Mirror(folder, runs_per_config=7)
    for record in folder.records():
        mirror.add(record)
    mirror.flush()

    _, runs = mlflow_runs(mirror.experiment.name)
    (logged,) = (run.data.metrics for run in runs["configuration"])
    assert logged["n"] == 3
    assert logged.pop("average_objective") == logged["val_balanced_accuracy_mean"]
    assert logged.pop("std") == logged["val_balanced_accuracy_std"]
    assert logged == repeated.summary.loc[0, list(logged)].to_dict()


@pytest.mark.usefixtures("no_tracking")
def test_a_table_with_no_row_to_run_says_what_each_needs():
    result = search.reproduce("gip-design", data=DATA, seeds=1, workers=0)
    assert result.trained == 0
    assert set(result.runs["status"]) == {"skipped"}
    assert "--with pixels,regions" in text_of(result)


@pytest.mark.system  # It takes long to import PyTorch Geometric.
@pytest.mark.usefixtures("no_tracking")
def test_a_search_with_no_table_and_no_grid_gets_a_figure():
    space = {"model": "gnn", "conv": ["gcn", "gated"], "max_epochs": 1}
    result = search.run({"seeds": 1, "space": space}, data=DATA, workers=0)
    assert result.summary["n"].tolist() == [1, 1]
    assert "The leading configurations" in text_of(result)
