"""The test against the best, in seeded simulations of searches whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from privtune.results.analysis.noise import LEVEL, against_best, range_tail, smallest_within_noise
from privtune.results.analysis.paired_scores import PairedScores

from plan_support import raced
from simulation_support import Kind, p_values, simulate, with_seeds

MLP = Kind()
SVM = Kind(family="svm", seed_noise=0, image_noise=0)
RESTLESS = Kind(family="ga-mlp", seed_noise=0.04)
COLLAPSING = Kind(collapse_rate=0.2)
EQUALS = {
    "two rows": [MLP] * 2,
    "a grid": [MLP] * 36,
    "a grid with heavy tails": [replace(MLP, seed_noise=0.02, heavy_tails=True)] * 36,
    "a small grid that collapses": [COLLAPSING] * 6,
    "a grid that collapses": [COLLAPSING] * 36,
    "mixed families": [MLP] * 6 + [SVM] * 4 + [RESTLESS] * 6,
    "mixed families that collapse": [COLLAPSING] * 8 + [replace(RESTLESS, collapse_rate=0.2)] * 8,
}
SEARCHES = 200


def assert_few_alarms(searches):
    alarms = sum((p_values(rows) < LEVEL).any() for rows in searches)
    assert alarms <= stats.binom.ppf(0.975, SEARCHES, LEVEL)


@pytest.mark.system
@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize("space", EQUALS)
def test_equal_configurations_differ_no_more_often_than_the_level(space, seeds):
    rng = np.random.default_rng(0)
    assert_few_alarms(simulate(rng, EQUALS[space], seeds) for _ in range(SEARCHES))


@pytest.mark.system
@pytest.mark.parametrize(
    "space", ["a grid", "a grid that collapses", "mixed families that collapse"]
)
def test_a_race_of_equals_finds_a_difference_no_more_often_than_the_level(space):
    rng = np.random.default_rng(0)

    def race():
        rows = simulate(rng, EQUALS[space][:16], seeds=6)
        seen = ~np.isnan(raced(np.array([row.scores for row in rows])))
        return [with_seeds(row, count) for row, count in zip(rows, seen.sum(axis=1), strict=True)]

    assert_few_alarms(race() for _ in range(SEARCHES))


@pytest.mark.system
@pytest.mark.parametrize("steady", [MLP, SVM], ids=["mlp", "svm"])
@pytest.mark.parametrize(
    "erratic",
    [Kind(collapse_rate=0.4), Kind(0.62, "ga-mlp", seed_noise=0.06), Kind(0.62, seed_noise=0.06)],
    ids=["collapsing", "another family", "the same family"],
)
def test_a_steady_row_far_behind_is_always_told_with_two_seeds(steady, erratic):
    rng = np.random.default_rng(0)
    kinds = [replace(steady, skill=0.55), *[MLP] * 3, *[erratic] * 4]
    assert all(p_values(simulate(rng, kinds, seeds=2))[0] < LEVEL for _ in range(50))


@pytest.mark.system
@pytest.mark.parametrize("leaders", [1, 18, 35])
def test_a_gap_of_five_standard_errors_is_found(leaders):
    rng = np.random.default_rng(0)
    pairs = (simulate(rng, [MLP] * 2, seeds=5) for _ in range(200))
    standard_error = np.std([first.scores.mean() - second.scores.mean() for first, second in pairs])
    behind = replace(MLP, skill=MLP.skill - 5 * standard_error)
    kinds = [MLP] * leaders + [behind] * (36 - leaders)
    found = [p_values(simulate(rng, kinds, seeds=5))[leaders:] < LEVEL for _ in range(30)]
    assert np.mean(found) >= 0.8


def test_what_a_seed_does_to_every_row_costs_no_power():
    rng = np.random.default_rng(0)
    kinds = [MLP] * 5 + [replace(MLP, skill=0.66)]
    searches = (simulate(rng, kinds, seeds=5, shared_seed_noise=0.06) for _ in range(30))
    assert np.mean([p_values(rows)[-1] < LEVEL for rows in searches]) > 0.9


def test_a_row_that_always_collapses_is_told_unless_that_may_be_luck():
    rng = np.random.default_rng(0)
    always = Kind(collapse_rate=1)
    assert p_values(simulate(rng, [always, MLP], seeds=2))[0] < 1e-4
    assert np.isnan(p_values(simulate(rng, [always, MLP, *[COLLAPSING] * 20], seeds=2))[0])


def seeds_only(scores):
    seeds = np.arange(len(scores))
    return PairedScores("mlp", seeds, scores, seeds < 0, np.zeros((len(seeds), 2)))


def test_two_rows_on_countless_images_get_the_paired_t_test():
    scores = np.random.default_rng(1).normal([[0.71], [0.69]], 0.01, (2, 6))
    expected = [1, stats.ttest_rel(*scores).pvalue]
    assert against_best([seeds_only(row) for row in scores], 10**12) == pytest.approx(expected)
    assert np.isnan(against_best([seeds_only(row[:1]) for row in scores], 10**12)).all()


@pytest.mark.parametrize(("width", "count"), [(1, 2), (3, 5), (5.4, 36), (8, 2000)])
def test_the_range_of_normal_numbers_is_scipys(width, count):
    expected = stats.studentized_range.sf(width, count, np.inf)
    assert range_tail(width, count) == pytest.approx(expected, rel=1e-4)


def test_a_small_model_is_not_recommended_for_being_erratic_or_far_behind():
    ranked = pd.DataFrame(
        {
            "parameters": [90, 5, 2, 40, 30, 1],
            "collapsed": [0, 0, 1, 0, 0, 0],
            "within_noise": pd.array([True, None, True, True, False, True], "boolean"),
        }
    )
    means = pd.Series(np.linspace(0.76, 0.75, 6))
    assert ranked["parameters"][smallest_within_noise(ranked, means)].tolist() == [40]
    assert smallest_within_noise(ranked[2:3], means[2:3]).tolist() == [True]
    means[3:] -= 0.2
    assert ranked["parameters"][smallest_within_noise(ranked, means)].tolist() == [90]
