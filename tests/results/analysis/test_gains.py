"""The interval for the best of some configurations against the best of others, by simulation."""

import numpy as np
import pytest

from privtune.results.analysis.gains import gain_of_the_best
from privtune.results.analysis.paired_scores import RESAMPLES, PairedScores

NOISE = 0.005


def simulated(true_scores, rng):
    """Each configuration errs by the images that all share, by its own, and by its three seeds."""
    shared = rng.normal(0, 2 * NOISE, 1 + RESAMPLES)
    rows = []
    for true in true_scores:
        errors = shared + rng.normal(0, NOISE, 1 + RESAMPLES)
        scores = true + errors[0] + rng.normal(0, NOISE, 3)
        shifts = np.tile(errors[1:], (3, 1))
        rows.append(PairedScores("mlp", np.arange(3), scores, np.zeros(3, bool), shifts))
    return rows


@pytest.mark.parametrize("true_gain", [0, 0.04])
def test_many_tries_on_one_side_make_no_gain_and_a_true_one_is_found(true_gain):
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(100):
        rows = simulated([0.8 + true_gain] * 12 + [0.8, 0.7], rng)
        gains.append(gain_of_the_best(rows[:12], rows[12:]))
    difference, low, high = np.transpose(gains)

    assert difference.mean() > true_gain + NOISE  # the luck of twelve tries
    assert np.mean((low <= true_gain) & (true_gain <= high)) >= 0.93
    assert np.mean(low > 0) == pytest.approx(1 if true_gain else 0, abs=0.07)
