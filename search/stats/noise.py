"""Which configurations can be told from the best."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

LEVEL = 0.05
_FEWEST_POOLED = 6


def against_best(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's corrected p-value against the first, or NaN with under two shared seeds.

    It is a t-test, paired by seed. A few seeds say little about a variance, so it is pooled over
    the rows from the best down to the one tested, and at least the first six. The pair's own
    variance is taken where that is larger. The best was picked by looking, so Bonferroni's
    correction counts every pair of rows.

    Args:
        scores: `[configurations, seeds]`, best mean first, NaN where there is no score.
    """
    count, present = len(scores), ~np.isnan(scores)
    values = np.full(count, np.nan)
    patterns, pattern_of = np.unique(present & present[:1], axis=0, return_inverse=True)
    for number, shared in enumerate(patterns):
        if (seeds := shared.sum()) < 2:
            continue
        rows = np.flatnonzero(present[:, shared].all(axis=1))
        table = scores[rows][:, shared]
        gaps = table[0] - table
        centred = gaps - gaps.mean(axis=1, keepdims=True)
        # The residuals of the first k rows, once each row's and each seed's mean is taken out.
        k = np.arange(1, len(rows) + 1)
        squares = (centred**2).sum(axis=1).cumsum() - (centred.cumsum(axis=0) ** 2).sum(axis=1) / k
        pooled = np.maximum(k, min(len(rows), _FEWEST_POOLED))
        freedom = np.maximum(1, (pooled - 1) * (seeds - 1))
        variance = np.maximum(2 * squares[pooled - 1] / freedom, gaps.var(axis=1, ddof=1))
        t = gaps.mean(axis=1) / np.sqrt(np.maximum(variance, 1e-20) / seeds)
        corrected = np.where(t > 0.01, stdtr(freedom, -t) * count * (count - 1), 1).clip(max=1)
        own = pattern_of[rows] == number
        values[rows[own]] = corrected[own]
    return values


def smallest_within_noise(ranked: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the row with the fewest parameters among those that are as good as the best.

    A row can pass the test by its own scatter. So it does not count if a row with a better mean
    has failed the test, or if one of its runs collapsed.
    """
    within = ranked["within_noise"]
    steady = ranked["collapsed"].eq(0) | (np.arange(len(ranked)) == 0)
    counted = within.fillna(False) & within.fillna(True).astype(bool).cummin() & steady
    return ranked.index.isin(ranked["parameters"][counted].nsmallest(1).index)
