"""Whole searches on many classes and on many labels, from their records to their reports."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix

from privtune import search
from privtune.results.report.contents.breakdown import label_scores
from privtune.results.report.views import write_views
from privtune.results.store.images import HeldOutImages, read_margins

from report_support import DATA, trained_folder, views_and_page, words
from support import with_classes, with_labels

CLASSES, LABELS = with_classes(DATA), with_labels(DATA)
BOTH = pytest.mark.parametrize("data", [CLASSES, LABELS], ids=["classes", "labels"])
MLP = {"model": "mlp", "width": [4, 8], "max_epochs": 8, "lr": 0.05, "tune_threshold": True}
SPEC = {"seeds": 2, "table": "table-8", "space": [MLP, {"model": "person-rule"}]}


def scores_of_the_model(folder, views):
    labels = HeldOutImages.read(folder, "test").labels
    return labels, read_margins(folder, views.best_run, "test")


def test_the_report_of_many_classes_has_the_confusion_matrix():
    folder = trained_folder(SPEC, CLASSES)
    views, page = views_and_page(folder)
    labels, margins = scores_of_the_model(folder, views)
    called = CLASSES.target.decide(margins, views.best_run.logit_threshold)

    table = words(page, "confusion")
    for at, row in enumerate(confusion_matrix(labels, called)):
        assert f"{CLASSES.classes[at]} {' '.join(map(str, row))} {row[at] / row.sum():.1%}" in table
    assert f"of {(labels != called).sum()}" in words(page, "mixups")
    for absent in ("positive class", "ROC", "PrivacyAlert"):
        assert absent not in words(page)


def test_the_report_of_many_labels_has_the_worst_first_and_names_those_left_out():
    folder = trained_folder(SPEC, LABELS)
    views, page = views_and_page(folder)
    labels, margins = scores_of_the_model(folder, views)
    expected = sorted(
        (average_precision_score(labels[:, at], margins[:, at]), name, labels[:, at])
        for at, name in enumerate(["private", "things"])
    )

    rows = label_scores(LABELS.target, views.best_run, views.contents.image_scores)
    assert [row.label for row in rows] == [name for _, name, _ in expected]
    for precision, name, has_it in expected:
        row = f"{name} {has_it.sum()} {100 * precision:.1f} {100 * has_it.mean():.1f}"
        assert row in words(page, "labels")
    for split in ("validation", "test"):
        assert f"No {split} image has the label rare or never" in words(page, "doubts")
    for absent in ("positive class", "ROC", "PrivacyAlert"):
        assert absent not in words(page)


@BOTH
def test_intervals_lie_around_the_means_and_counts_stand_in_for_lost_scores(data):
    folder = trained_folder(SPEC, data)
    summary = write_views(folder).summary.query("n > 0")
    assert len(summary) == 2
    for measure in ("balanced_accuracy", "recall", "accuracy"):
        low, mean, high = (
            summary[f"test_{measure}_{end}"] for end in ("boot_low", "mean", "boot_high")
        )
        assert ((low < mean) & (mean < high)).all()

    shutil.rmtree(folder.path / "scores")
    folder.images_file.unlink()
    views, page = views_and_page(folder)
    assert views.summary["gap_high"].iloc[1] > views.summary["gap_low"].iloc[1]
    assert not views.summary["image_noise"].iloc[1]
    assert "no score for each image" in words(page)


@pytest.mark.system  # It trains two searches, and draws their figures.
@BOTH
@pytest.mark.usefixtures("no_tracking")
def test_the_mlp_grid_and_an_ablation_get_their_sections(data):
    small = {"depth": [1, 2], "width": [4, 8], "max_epochs": 8, "lr": 0.05}
    grid = search.reproduce("mlp-grid", data=data, seeds=2, overrides=small, workers=0)
    assert "Depth and width" in grid.out.joinpath("report.html").read_text()

    spec = {"sampler": "random", "trials": 2, "seeds": 2, "ablate": "depth"}
    result = search.run(spec | {"space": MLP | small}, data=data, workers=0)
    last = result.ablation.iloc[-1]
    assert last["difference_low"] < last["difference"] < last["difference_high"]


@pytest.mark.parametrize("data", [DATA, CLASSES, LABELS], ids=["two", "classes", "labels"])
def test_stand_ins_have_the_counts_that_they_stand_for(data):
    decisions = np.random.default_rng(0).permutation(data.labels)
    counts = data.target.count(data.labels, decisions)
    labels = counts.as_labels()
    assert data.target.count(labels, counts.as_decisions(labels)) == counts


@pytest.mark.system  # It starts MLflow's process, and draws the figures for a paper.
@BOTH
def test_a_race_with_folds_reaches_mlflow_a_notebook_and_a_paper(data):
    spec = {"seeds": 2, "folds": 2, "objective": "auto", "racing": True}
    result = search.run(spec | {"space": MLP | {"depth": [1, 2]}}, data=data, workers=0)
    assert result.objective == ("val_auc" if data is CLASSES else "val_average_precision")
    assert result.tracking_error is None
    assert result.model_uri
    assert (
        not result.runs.query("status == 'finished'")
        .filter(regex="^val_|^test_")
        .isna()
        .any(axis=None)
    )
    assert data.target.summary in result._repr_html_()

    search.report(result.out, paper="paper")
    table = "confusion" if data.target.is_exclusive else "labels"
    assert "things" in Path(f"paper/{table}.tex").read_text()
    assert not Path("paper/roc.pdf").exists()
    assert f"{len(DATA.images) - 800} training, 400 validation" in " ".join(
        Path("paper/method.tex").read_text().split()
    )
