"""Which configurations can be told from the best."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

LEVEL = 0.05
"""The significance level: a corrected p-value below it is a difference."""
_MIN_POOLED_ROWS = 6


def against_best(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's corrected p-value against the first, or NaN with under two shared seeds.

    It is a t-test, paired by seed. A few seeds say little about a variance, so it is pooled over
    the rows from the best down to the one tested, and at least the first six. The pair's own
    variance is taken where that is larger. The best was picked by looking, so Bonferroni's
    correction counts every pair of rows.

    Args:
        scores: `[configurations, seeds]`, best mean first, NaN where there is no score.
    """
    count = len(scores)
    has_score = ~np.isnan(scores)
    p_values = np.full(count, np.nan)

    # Under racing the rows have different seeds. Those that share the same seeds with the best
    # are tested together.
    seed_sets, seed_set_of = np.unique(has_score & has_score[:1], axis=0, return_inverse=True)
    for number, seed_set in enumerate(seed_sets):
        if seed_set.sum() < 2:
            continue
        rows = np.flatnonzero(has_score[:, seed_set].all(axis=1))
        corrected = _paired_t_tests(scores[rows][:, seed_set], count)
        in_this_set = seed_set_of[rows] == number
        p_values[rows[in_this_set]] = corrected[in_this_set]
    return p_values


def _paired_t_tests(table: NDArray[np.float64], configurations: int) -> NDArray[np.float64]:
    """Test each row of `[rows, seeds]` against the first, corrected for all `configurations`."""
    rows, seeds = table.shape
    gaps = table[0] - table
    centred = gaps - gaps.mean(axis=1, keepdims=True)

    # These are the squared residuals of the first k rows, without each row's and each seed's mean.
    k = np.arange(1, rows + 1)
    squares = (centred**2).sum(axis=1).cumsum() - (centred.cumsum(axis=0) ** 2).sum(axis=1) / k
    pooled_rows = np.maximum(k, min(rows, _MIN_POOLED_ROWS))
    freedom = np.maximum(1, (pooled_rows - 1) * (seeds - 1))
    variance = np.maximum(2 * squares[pooled_rows - 1] / freedom, gaps.var(axis=1, ddof=1))

    t = gaps.mean(axis=1) / np.sqrt(np.maximum(variance, 1e-20) / seeds)
    corrected = stdtr(freedom, -t) * configurations * (configurations - 1)
    return np.asarray(np.where(t > 0.01, corrected, 1).clip(max=1))


def smallest_within_noise(ranked: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the row with the fewest parameters among those that are as good as the best.

    A row can pass the test by its own scatter. So it does not count if a row with a better mean
    has failed the test, or if one of its runs collapsed.
    """
    passed = ranked["within_noise"]
    none_failed_so_far = passed.fillna(True).astype(bool).cummin()
    is_best = np.arange(len(ranked)) == 0
    is_steady = ranked["collapsed"].eq(0) | is_best

    eligible = passed.fillna(False) & none_failed_so_far & is_steady
    smallest = ranked["parameters"][eligible].nsmallest(1)
    return ranked.index.isin(smallest.index)
