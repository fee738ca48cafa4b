"""What report.html says of a search, with runs that are trained in this process."""

import dataclasses
import re

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from privtune.dataset.assignments import TEST
from privtune.dataset.measures import Answers
from privtune.dataset.target import Target
from privtune.results.analysis.columns import with_statistics
from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.report import text
from privtune.results.report.contents.doubts import doubts
from privtune.results.report.contents.gathering import gather
from privtune.results.report.contents.model_run import ImageScores
from privtune.results.report.tables import runs_table, summary_table
from privtune.results.store.images import read_margins

from report_support import DATA, RULES, first_release_folder, trained_folder, views_and_page, words


@pytest.fixture(scope="module")
def svms(tmp_path_factory):
    """Two SVMs that are as good as each other, and a rule that is far behind."""
    names = [f"<b>{name}" for name in DATA.images]
    space = [{"model": "svm", "c": [1, 1.01], "class_weights": "none"}, {"model": "all-private"}]
    dataset = dataclasses.replace(DATA, images=names)
    folder = trained_folder({"seeds": 5, "space": space}, dataset, tmp_path_factory.mktemp("svms"))
    return folder, *views_and_page(folder)


def test_the_page_opens_with_two_sentences_and_a_picture(svms):
    _, views, page = svms
    best = next(views.summary.itertuples())
    first, second = views.findings.answer
    assert words(page, "answer") == f"{first} {second}"
    assert first.startswith(f"{best.configuration} is the best of 3")
    assert f"test balanced accuracy of {best.test_balanced_accuracy_mean:.1%}" in first
    low, high = best.test_balanced_accuracy_boot_low, best.test_balanced_accuracy_boot_high
    assert f"{low:.1%} to {high:.1%}" in first
    assert re.search(r'id="answer">((?!<p).)*<img', page, re.DOTALL)
    assert page.index("<img") < page.index("<h2>")
    assert "is behind" in words(page, "verdict")
    assert not re.search(r"\bc\b", second)
    assert "href" not in page
    assert "refresh" not in page
    assert words(page, "doubts").endswith("They say nothing about real photos.")


def test_the_confusion_matrix_and_the_worst_mistakes_are_those_of_the_model(svms):
    folder, views, page = svms
    in_test = DATA.splits == TEST
    labels, names = DATA.labels[in_test], np.array(DATA.images)[in_test]
    margins = read_margins(folder, views.best_run, "test")
    (tn, fp), (fn, tp) = confusion_matrix(labels, margins > 0)
    assert re.search(rf"private {tp} {fn} \S+ public {fp} {tn} ", words(page, "confusion"))

    for element, label, sign in (("missed", 1, 1), ("false-alarms", 0, -1)):
        wrong = np.flatnonzero((labels == label) & ((margins > 0) != label))
        worst = sorted(wrong, key=lambda image: sign * margins[image])[:10]
        assert worst
        assert re.findall(r"<b>(\S+)", words(page, element)) == names[worst].tolist()
    assert "<b>" not in page
    assert "scores are not probabilities" in words(page)


def test_the_curves_agree_with_scikit_learn_even_where_scores_tie():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=300, dtype=np.int8)
    margins = (labels + generator.normal(size=300)).round(1)
    scores = ImageScores([], Answers.at(0, labels, margins), 0)

    *rates, _ = roc_curve(labels, margins, drop_intermediate=False)
    np.testing.assert_allclose(scores.roc(), rates)
    precision, recall, _ = precision_recall_curve(labels, margins)
    np.testing.assert_allclose(scores.precision_recall(), (recall[-2::-1], precision[-2::-1]))
    observed, predicted = calibration_curve(labels, Target.probabilities(margins), n_bins=10)
    np.testing.assert_allclose(scores.calibration()[:2], (predicted, observed))


def test_a_winner_that_calls_everything_private_is_doubted():
    _, page = views_and_page(trained_folder(RULES | {"objective": "val_recall"}))
    assert words(page, "verdict").startswith("all-private is the best")
    for doubt in ("collapsed in 2 of its 2 runs", "no better than guessing", "only 2 seeds"):
        assert doubt in words(page, "doubts")


def test_a_loss_is_no_percentage_and_the_lowest_wins():
    views, page = views_and_page(trained_folder(RULES | {"objective": "val_loss"}))
    lowest = views.summary["val_loss_mean"].min()
    assert re.search(r"test loss of \d\.\d{3} \(.*lower is better\)", words(page, "answer"))
    assert f"{lowest:.3f} ± 0.000" in words(page)
    assert f"{100 * lowest:.1f} ±" not in words(page)


def doubts_without_a_page(folder):
    """Return a folder's doubts in less time than drawing the page's figures takes."""
    records = list(folder.records())
    configurations = group_by_configuration(records)
    runs = runs_table(folder.manifest(), records)
    summary = summary_table(folder.manifest(), runs, configurations)
    summary = with_statistics(summary, runs, configurations, folder)
    return " ".join(doubts(gather(folder, records, runs, summary, None)))


PEOPLE = {"seeds": 2, "space": {"model": "person-rule", "max_people": [1, 2, 3, 4, 50]}}


@pytest.mark.parametrize(
    ("method", "max_runs", "expected"),
    [
        ({}, 4, "at least 3 configurations of its grid did not run"),
        ({}, 9, "runs are missing for 1 configuration"),
        ({"racing": True}, 5, "its race still owes seeds to 3 configurations"),
        ({"racing": True}, 7, "its race still owes seeds to 1 configuration"),
        ({"sampler": "random", "trials": 4}, 2, "3 configurations that its sampler drew did not"),
    ],
)
def test_a_search_is_called_unfinished_until_it_is_resumed(method, max_runs, expected):
    assert expected in doubts_without_a_page(trained_folder(PEOPLE | method, max_runs=max_runs))
    assert "unfinished" not in doubts_without_a_page(trained_folder(PEOPLE | method))


@pytest.mark.parametrize(
    ("method", "max_runs", "progress"),
    [
        ({}, 0, "0 of 10 runs done"),
        ({}, 4, "4 of 10 runs done"),
        ({"racing": True}, 3, "3 runs done; 3 of 5 configurations tried"),
    ],
)
def test_a_running_search_says_how_far_it_is_and_reloads(method, max_runs, progress):
    folder = trained_folder(PEOPLE | method, max_runs=max_runs)
    with folder.training():
        views, page = views_and_page(folder)
    assert progress in words(page, "progress")
    assert '<meta http-equiv="refresh"' in page
    assert "did not run" not in page
    if max_runs:
        assert f"{views.summary['configuration'][0]} is the best so far" in words(page, "answer")


def test_a_search_with_no_run_yet_has_a_page():
    _, page = views_and_page(trained_folder(RULES, max_runs=0))
    assert words(page, "verdict").startswith("No run has finished")


@pytest.mark.system  # It trains networks for long enough that some stall.
def test_a_race_says_why_it_pruned_each_run_and_dropped_each_configuration():
    space = {"depth": 1, "width": [2, 3, 4, 5, 6, 7], "lr": [2e-5, 0.03], "max_epochs": 20}
    folder = trained_folder({"racing": True, "seeds": 4, "space": space})
    views, page = views_and_page(folder)

    pruned = views.runs.query("status == 'pruned'")
    assert len(pruned)
    for run in pruned.itertuples():
        assert f"{run.configuration} {run.seed} {run.pruned_because}" in words(page, "pruned")
    dropped = views.summary.query("0 < n < 4")
    assert len(dropped)
    for row in dropped.itertuples():
        assert f"{row.configuration} after {row.n} seed" in words(page, "dropped")
    assert "unfinished" not in page


def test_a_folder_of_the_first_release_says_what_it_lacks():
    _, page = views_and_page(first_release_folder())
    assert "no stored score for each image" in words(page, "verdict")
    assert "no ROC, precision-recall or calibration curve" in words(page)
    assert "called private" in words(page, "confusion")
    assert "unfinished" not in page


def test_damaged_scores_and_a_lost_spec_cost_only_what_they_held():
    folder = trained_folder(RULES)
    for record in folder.records():
        folder.scores_file(record).write_bytes(b"cut")
    folder.spec_file.unlink()
    _, page = views_and_page(folder)
    assert "cannot tell whether the search has finished" in words(page, "doubts")
    assert "is missing or damaged" in words(page)
    assert 'id="missed"' not in page


def test_a_p_value_is_never_rounded_across_the_level():
    shown = [text.p_value(value) for value in (0.0497, 0.05, 0.29, 1, 1e-9, np.nan)]
    assert shown == ["0.049", "0.050", "0.290", "1.000", "<0.001", "–"]
