"""The intervals against SciPy, and against simulations in which the truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from privtune.dataset.measures import MEASURES, Answers
from privtune.dataset.target import Target
from privtune.inference.evaluation.intervals import estimate_measures
from privtune.results.analysis.intervals import (
    ImageIntervals,
    interval_over_images,
    interval_over_seeds,
)

from plan_support import raced


def intervals(scores, collapsed, families):
    """Return the ends of the interval of each row of `[rows, seeds]`, where NaN is no seed."""
    by_seed = pd.DataFrame(scores).stack().dropna().to_frame("val_accuracy")
    collapsed = pd.DataFrame(collapsed).stack()[by_seed.index]
    return interval_over_seeds(by_seed, collapsed, pd.Series(families)).to_numpy().T


def test_the_interval_over_seeds_is_students():
    scores = np.array([[0.7, 0.72, 0.75, 0.71], [0.5, np.nan, np.nan, np.nan]])
    ends = intervals(scores, np.zeros((2, 4), bool), ["mlp"] * 2)
    expected = stats.t.interval(0.95, 3, scores[0].mean(), stats.sem(scores[0]))
    assert ends[:, 0] == pytest.approx(expected)
    assert np.isnan(ends[:, 1]).all()


@pytest.mark.system
@pytest.mark.parametrize("collapse_rate", [0, 0.2])
@pytest.mark.parametrize("kind", ["grid", "mixed families", "race"])
def test_intervals_over_seeds_cover_the_truth(kind, collapse_rate):
    rng = np.random.default_rng(0)
    is_other = (np.arange(36) >= 24) & (kind == "mixed families")
    skill = np.where(is_other, 0.7, 0.75)[:, None]
    deviation = np.where(is_other, 0.03, 0.01)[:, None]
    rate = np.where(is_other, 0, collapse_rate)[:, None]
    truth = ((1 - rate) * skill + rate * 0.5).ravel()

    covered = []
    for _ in range(150 if kind == "race" else 40):
        collapsed = rng.random((36, 5)) < rate
        # Half of a seed's luck on validation carries over to the test split.
        shared, *own = rng.normal(0, deviation / np.sqrt(2), (3, 36, 5))
        validation, test = (np.where(collapsed, 0.5, skill + shared + part) for part in own)
        if kind == "race":
            test[np.isnan(raced(validation))] = np.nan
        low, high = intervals(test, collapsed, np.where(is_other, "gpa", "mlp"))
        covered += ((low <= truth) & (truth <= high))[~np.isnan(low)].tolist()
    assert 0.92 <= np.mean(covered) <= 0.98


def test_collapses_that_keep_to_some_rows_leave_the_others_intervals_alone():
    scores = np.random.default_rng(0).normal(0.75, 0.01, (20, 5))
    collapsed = np.zeros((20, 5), bool)
    expected = intervals(scores, collapsed, ["mlp"] * 20)
    collapsed[:4, :4] = True
    scores[collapsed] = 0.5
    assert intervals(scores, collapsed, ["mlp"] * 20)[:, 4:] == pytest.approx(expected[:, 4:])


def balanced_accuracy_ends(labels, groups, correct):
    ends = ImageIntervals(Target.of("ab"), labels, groups).of(correct)
    return [ends[f"test_balanced_accuracy_boot_{end}"] for end in ("low", "high")]


@pytest.mark.parametrize("groups", [None, np.arange(1200)], ids=["images", "groups of one"])
def test_the_bootstrap_is_scipys(groups):
    rng = np.random.default_rng(0)
    classes = rng.binomial(5, 0.6, 300) / 5, rng.binomial(5, 0.9, 900) / 5
    labels = np.repeat(np.int8([1, 0]), [300, 900])
    theirs = stats.bootstrap(
        classes, lambda p, n, axis: (p.mean(axis) + n.mean(axis)) / 2, method="percentile", rng=0
    ).confidence_interval
    ours = balanced_accuracy_ends(labels, groups, np.concatenate(classes))
    assert ours == pytest.approx(theirs, abs=0.001)


@pytest.mark.parametrize("group_size", [1, 8])
def test_intervals_over_images_cover_the_truth_when_groups_err_together(group_size):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.int8([1, 0]), [240, 400])
    groups = np.arange(len(labels)) // group_size
    bootstrap = ImageIntervals(Target.of("ab"), labels, groups if group_size > 1 else None)
    covered = []
    for _ in range(400):
        correct = rng.random(len(labels)) < rng.beta(1.5, 0.5, groups.max() + 1)[groups]
        ends = bootstrap.of(correct.astype(float))
        low, high = (ends[f"test_balanced_accuracy_boot_{end}"] for end in ("low", "high"))
        covered.append(low <= 0.75 <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_perfect_auc_on_few_images_keeps_an_interval():
    labels = np.repeat([0, 1], 10).astype(np.int8)
    runs = [Answers.at(0, labels, np.arange(20.0) - shift) for shift in (9.5, 7.5)]
    low, high = interval_over_images(MEASURES["auc"], runs, mean=1)
    assert 0.7 < low < 0.95
    assert high == 1


def test_twenty_right_answers_of_twenty_get_jeffreys_interval():
    labels = np.repeat(np.int8([1, 0]), 10)
    ends = ImageIntervals(Target.of("ab"), labels, None).of(np.ones(20))
    assert ends["test_recall_boot_low"] == pytest.approx(stats.beta.ppf(0.025, 10.5, 0.5), abs=0.03)
    assert ends["test_recall_boot_high"] == 1


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("error_rate", [0, 0.2, 1])
@pytest.mark.parametrize(
    "target",
    [Target.of("ab"), Target.of("abc"), Target.of("abc", multi_label=True)],
    ids=["two classes", "three classes", "labels"],
)
def test_the_report_and_evaluate_give_one_interval(target, error_rate, group_size):
    rng = np.random.default_rng(0)
    groups = np.arange(96) // group_size
    is_wrong = (rng.random(96) < error_rate)[groups]
    if target.is_exclusive:
        labels = (groups % len(target.classes)).astype(np.int8)
        predicted = ((labels + is_wrong) % len(target.classes)).astype(np.int8)
    else:
        labels = (rng.random((96, 3)) < 0.5)[groups].astype(np.int8)
        predicted = (labels ^ is_wrong[:, None]).astype(bool)
    groups = groups if group_size > 1 else None

    answers = Answers(labels, np.zeros((96, *target.shape)), predicted, groups)
    measures = {name: MEASURES[name] for name in ("balanced_accuracy", "recall", "accuracy")}
    correct = target.indicators(predicted) == target.indicators(labels)
    ends = ImageIntervals(target, labels, groups).of(correct.reshape(answers.margins.shape) * 1.0)
    for name, (_, low, high) in estimate_measures(answers, measures=measures).items():
        ours = ends[f"test_{name}_boot_low"], ends[f"test_{name}_boot_high"]
        assert ours == pytest.approx((low, high), abs=0.15 * (high - low))


@pytest.mark.parametrize(("positives", "recall"), [(5, 0.8), (10, 0.9), (30, 0.95)])
def test_intervals_over_few_images_cover_the_truth(positives, recall):
    labels = np.repeat(np.int8([1, 0]), [positives, 40])
    bootstrap = ImageIntervals(Target.of("ab"), labels, None)
    coverage = 0
    for found in range(positives + 1):
        ends = bootstrap.of((np.arange(len(labels)) >= positives - found).astype(float))
        if ends["test_recall_boot_low"] <= recall <= ends["test_recall_boot_high"]:
            coverage += stats.binom.pmf(found, positives, recall)
    assert coverage >= 0.93


def test_a_single_group_of_test_images_gets_no_interval():
    labels = np.repeat(np.int8([1, 0]), 10)
    ends = ImageIntervals(Target.of("ab"), labels, np.zeros(20, int)).of(np.tile([0.0, 1.0], 10))
    assert np.isnan(list(ends.values())).all()
