"""The statistics against SciPy, and against simulations in which the truth is known."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privtune.search.stats.importance import variance_shares
from privtune.search.stats.intervals import interval_over_images, interval_over_seeds
from privtune.search.stats.noise import LEVEL, against_best, smallest_within_noise
from privtune.search.stats.pareto import on_front

from simulation_support import NOISES, ranked


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", [(2, 5), (6, 3), (36, 5)])
def test_identical_configurations_differ_no_more_often_than_the_level(noise, shape):
    rng = np.random.default_rng(0)
    searches = 600
    tables = (0.7 + NOISES[noise](rng, shape) for _ in range(searches))
    alarms = sum((against_best(ranked(table)) < LEVEL).any() for table in tables)
    # For two configurations the test is exact, so the simulation's own error shows.
    assert alarms <= stats.binom.ppf(0.99, searches, LEVEL)


def test_real_differences_are_found():
    rng = np.random.default_rng(0)
    truth = np.repeat([0.75, 0.70], 18)[:, None]
    found = np.array([against_best(ranked(rng.normal(truth, 0.01, (36, 5)))) for _ in range(50)])
    assert (found[:, 18:] < LEVEL).mean() > 0.95
    assert (found[:, :18] < LEVEL).mean() < 0.01


def test_two_configurations_get_the_paired_t_test():
    scores = ranked(np.random.default_rng(1).normal([[0.7], [0.69]], 0.01, (2, 6)))
    assert against_best(scores) == pytest.approx([1, stats.ttest_rel(*scores).pvalue])
    assert np.isnan(against_best(scores[:, :1])).all()


def test_the_interval_over_seeds_is_students():
    scores = [0.7, 0.72, 0.75, 0.71]
    table = interval_over_seeds(pd.DataFrame({"m": [*scores, 0.5]}, index=[*"aaaa", "b"]))
    expected = stats.t.interval(0.95, 3, np.mean(scores), stats.sem(scores))
    assert table.loc["a"].tolist() == pytest.approx(expected)
    assert table.loc["b"].isna().all()


def test_the_bootstrap_is_scipys():
    rng = np.random.default_rng(0)
    classes = rng.binomial(5, 0.6, 300) / 5, rng.binomial(5, 0.9, 900) / 5
    ours = interval_over_images(np.concatenate(classes), 300)
    theirs = stats.bootstrap(
        classes, lambda p, n, axis: (p.mean(axis) + n.mean(axis)) / 2, method="percentile", rng=0
    ).confidence_interval
    ends = [ours[f"test_balanced_accuracy_boot_{end}"] for end in ("low", "high")]
    assert ends == pytest.approx(theirs, abs=0.001)


def test_a_small_model_is_not_recommended_for_being_erratic():
    ranked = pd.DataFrame(
        {
            "parameters": [90, 5, 2, 40, 30, 1],
            "collapsed": [0, 0, 1, 0, 0, 0],
            "within_noise": pd.array([True, None, True, True, False, True], "boolean"),
        }
    )
    assert ranked["parameters"][smallest_within_noise(ranked)].tolist() == [40]
    assert smallest_within_noise(ranked[2:3]).tolist() == [True]


def test_the_shares_of_the_variance_are_the_planted_ones():
    points = list(itertools.product([-2, 2], [-1, 1], range(8)))
    keys = pd.DataFrame(points, columns=["strong", "weak", "idle"])
    noise = np.random.default_rng(0).normal(size=(len(keys), 30))
    scores = pd.DataFrame(noise + (keys.strong + keys.weak).to_numpy()[:, None]).stack()
    shares = variance_shares(keys.astype(str), scores)
    assert list(shares.values()) == pytest.approx([1 / 6, 4 / 6, 1 / 6, 0], abs=0.03)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=12, unique=True))
def test_the_front_is_what_nothing_dominates(rows):
    def dominates(rival, row):
        return rival != row and min(np.subtract(rival, row)) >= 0

    expected = [not any(dominates(rival, row) for rival in rows) for row in rows]
    assert on_front(np.array(rows, float)).tolist() == expected
