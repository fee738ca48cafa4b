"""Seeded simulations on synthetic scores, in which the true measures are known."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import beta, norm

from privtune.dataset.measures import MEASURES, Answers
from privtune.inference.evaluation.intervals import (
    estimate_difference,
    estimate_measures,
)
from privtune.inference.evaluation.threshold import threshold_for_recall

SAMPLES = {"few images": (50, 1), "many images": (250, 1), "groups": (60, 4)}
"""How many groups a test set has, and how many images each."""


def two_models(rng, groups, size, skills=(1.5, 1.5)):
    """Draw a test set, and the answers of two models that mostly find the same images hard.

    The images of a group have one class, and share 60% of what decides their scores.
    """
    group_of = np.repeat(np.arange(groups), size)
    labels = (rng.random(groups) < 0.3).astype(np.int8)[group_of]

    def noise():
        return 0.6**0.5 * rng.normal(size=groups)[group_of] + rng.normal(0, 0.4**0.5, len(labels))

    shared = 0.7**0.5 * noise()
    margins = [skill * (skill * (labels - 0.5) + shared + 0.3**0.5 * noise()) for skill in skills]
    return [Answers(labels, one, one > 0, group_of if size > 1 else None) for one in margins]


def with_errors(images, wrong=()):
    labels = (np.arange(images) % 2).astype(np.int8)
    margins = (2 * labels - 1) * np.linspace(1, 3, images)
    margins[list(wrong)] *= -1
    return Answers(labels, margins, margins > 0)


@pytest.mark.system
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_interval_of_every_measure_covers_the_truth(sample):
    rng = np.random.default_rng(0)
    population = two_models(rng, 300_000, 1)[0]
    truth = {name: measure.value(population) for name, measure in MEASURES.items()}
    covered = []
    for _ in range(600):
        estimates = estimate_measures(two_models(rng, *SAMPLES[sample])[0], resamples=250)
        covered.append([low <= truth[name] <= high for name, (_, low, high) in estimates.items()])
    coverage = dict(zip(MEASURES, np.mean(covered, axis=0).tolist(), strict=True))
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage


@pytest.mark.system
@pytest.mark.parametrize("skill", [1, 1.7])
def test_the_interval_of_a_mean_over_rare_labels_covers_the_truth(skill):
    rng = np.random.default_rng(4)
    shares = np.geomspace(0.004, 0.3, 23)
    recalls = np.linspace(0, 1, 2001)[1::2, None]
    hits, false_alarms = shares * recalls, (1 - shares) * norm.sf(norm.isf(recalls) + skill)
    truths = {
        "average_precision": (hits / (hits + false_alarms)).mean(axis=0),
        "auc": np.full(len(shares), norm.cdf(skill / 2**0.5)),
    }
    measures = {name: MEASURES[name] for name in truths}
    covered = []
    for _ in range(100):
        labels = (rng.random((500, len(shares))) < shares).astype(np.int8)
        margins = rng.normal(size=labels.shape) + skill * labels
        estimates = estimate_measures(Answers.at(2, labels, margins), 200, measures)
        means = [truths[name][labels.any(axis=0)].mean() for name in estimates]
        covered.append(
            [one.low <= at <= one.high for one, at in zip(estimates.values(), means, strict=True)]
        )
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.mark.system
@pytest.mark.parametrize("sample", ["many images", "groups"])
@pytest.mark.parametrize("name", ["balanced_accuracy", "auc"])
def test_the_interval_of_a_difference_covers_the_truth(sample, name):
    rng = np.random.default_rng(1)
    skills = np.array([1.8, 1.2])
    truth = -np.diff(norm.cdf(skills / (2**0.5 if name == "auc" else 2))).item()
    covered, found = [], []
    for _ in range(500):
        models = two_models(rng, *SAMPLES[sample], skills)
        (_, low, high), p_value = estimate_difference(MEASURES[name], *models, resamples=100)
        covered.append(low <= truth <= high)
        found.append(p_value < 0.05)
        assert (p_value < 0.05) == (low > 0 or high < 0)
    assert 0.92 <= np.mean(covered) <= 0.98
    assert np.mean(found) > 0.5


@pytest.mark.system
@pytest.mark.parametrize("sample", SAMPLES)
def test_equal_models_are_rarely_declared_different(sample):
    rng = np.random.default_rng(2)
    draws = (two_models(rng, *SAMPLES[sample]) for _ in range(1000))
    p_values = [estimate_difference(MEASURES["balanced_accuracy"], *pair, 100)[1] for pair in draws]
    assert np.mean(np.less(p_values, 0.05)) <= 0.06


def test_a_perfect_score_keeps_an_interval():
    answers = with_errors(20)
    estimates = estimate_measures(answers)
    assert estimates["recall"] == pytest.approx((1, beta.ppf(0.02, 10.5, 0.5), 1), abs=0.04)
    for name in set(MEASURES) - {"loss"}:
        assert estimates[name].low < 0.95 < estimates[name].high == 1

    # Thirty copies of each image are no more evidence than one.
    copies = (np.tile(part, 30) for part in (answers.labels, answers.margins, answers.predicted))
    copied = estimate_measures(Answers(*copies, np.tile(np.arange(20), 30)))
    assert copied["recall"].low == pytest.approx(estimates["recall"].low, abs=0.01)


@pytest.mark.parametrize("name", MEASURES)
def test_one_image_is_no_difference_and_identical_models_have_p_1(name):
    first = with_errors(200, wrong=range(0, 40, 3))
    (difference, low, high), p_value = estimate_difference(MEASURES[name], first, first, 200)
    assert (difference, p_value) == (0, 1)
    assert low < 0 < high

    second = with_errors(200, wrong=[*range(0, 40, 3), 151])
    (_, low, high), p_value = estimate_difference(MEASURES[name], first, second, 200)
    assert p_value > 0.2
    assert low < 0 < high


def test_copies_of_one_image_are_no_difference_either():
    first, second = with_errors(200), with_errors(200, wrong=range(1, 40, 2))
    assert estimate_difference(MEASURES["accuracy"], first, second)[1] < 0.001
    groups = np.where(second.correct, np.arange(200), -1)
    grouped = [dataclasses.replace(one, groups=groups) for one in (first, second)]
    assert estimate_difference(MEASURES["accuracy"], *grouped)[1] > 0.2


@pytest.mark.parametrize(("groups", "size"), [(600, 1), (300, 4)])
def test_the_threshold_reaches_the_wanted_recall_about_19_times_in_20(groups, size):
    rng = np.random.default_rng(3)
    recalls = []
    for _ in range(300):
        val, _ = two_models(rng, groups, size)
        cut, _ = threshold_for_recall(val.labels, val.margins, val.groups, 0.9)
        recalls.append(norm.sf(cut / 1.5 - 0.75))
    assert 0.92 <= np.mean(np.greater_equal(recalls, 0.9)) <= 0.99
    assert np.mean(recalls) < 0.95


def test_the_threshold_finds_462_of_500_and_keeps_ties_together():
    labels, margins = np.ones(500, np.int8), np.arange(500.0)
    cut, assured = threshold_for_recall(labels, margins, None, 0.9)
    assert (margins > cut).sum() == 462
    assert assured == pytest.approx(beta.ppf(0.05, 462, 39))
    assert threshold_for_recall(labels, margins // 100, None, 0.7).logit_threshold == 0.5
    assert threshold_for_recall(labels, 0 * margins, None, 0.9).logit_threshold < 0
