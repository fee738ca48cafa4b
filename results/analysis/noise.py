"""Which configurations can be told from the best. docs/results.md explains the method."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr

from privtune.results.analysis.paired_scores import RESAMPLES, PairedScores
from privtune.results.analysis.pools import Pool, pools_of

LEVEL = 0.05
"""The significance level: a corrected p-value below it is a difference."""
CLOSE_GAP = 0.02
"""The furthest that a recommended configuration may be behind the best."""
STEADY_DEVIATION = 0.035
"""The largest deviation among the seeds of a steady configuration."""
WIDE_GAP = 0.12

_ENOUGH_FREEDOM = 16
_NO_VARIANCE = 1e-20
_GRID_STEP = 0.05
_GRID = np.arange(-8, 16, _GRID_STEP)
_MAX_Z = 12


def against_best(rows: Sequence[PairedScores], images: int) -> NDArray[np.float64]:
    """Return each row's corrected p-value against the first, or NaN if it cannot be tested.

    Args:
        rows: every configuration that could have won, with the best first.
        images: how many validation images there are, or groups of them.
    """
    pools = pools_of(rows)
    best = rows[0]
    p_values = np.full(len(rows), np.nan)
    if best not in pools:
        return p_values

    # An erratic row may be first by luck, and then nothing could be told from it. But a row that
    # is clearly behind a steady leader cannot be the best either.
    leaders = dict.fromkeys([best, _surest_leader(best, pools)])
    for position, row in enumerate(rows[1:], 1):
        if row in pools:
            tests = [_one_sided_p(one, row, pools[one], pools[row], images) for one in leaders]
            p_values[position] = np.fmin.reduce(tests)
    p_values[0] = 0.5
    corrected = _correct_for_picking_the_best(p_values)

    may_be_unlucky = _chance_of_total_collapse(rows) >= LEVEL
    may_be_unlucky[0] = False
    return np.where(may_be_unlucky, np.nan, corrected)


def _surest_leader(best: PairedScores, pools: dict[PairedScores, Pool]) -> PairedScores:
    """Return the row whose mean is highest once two standard errors are taken off."""

    def lower_bound(row: PairedScores) -> float:
        return float(row.scores.mean() - 2 * row.deviation / math.sqrt(len(row.seeds)))

    return max((row for row in pools if len(row.seeds) >= len(best.seeds)), key=lower_bound)


def _one_sided_p(
    best: PairedScores, row: PairedScores, best_pool: Pool, row_pool: Pool, images: int
) -> float:
    """Test one row against the best, paired by seed and by image, with no correction."""
    seeds, in_best, in_row = np.intersect1d(best.seeds, row.seeds, True, return_indices=True)
    if len(seeds) < 2:
        return math.nan
    gaps = best.scores[in_best] - row.scores[in_row]
    gap = float(gaps.mean())

    seed_variance, seed_freedom = _seed_variance(gaps, best_pool, row_pool)
    shifts = best.shifts[in_best] - row.shifts[in_row]
    image_variance = float(shifts.mean(axis=0).var(ddof=1))
    shared_variance = float(shifts.var(axis=0, ddof=1).mean())

    # Seeds differ partly by erring on different images. Both variances hold that part, and
    # resampling seeds and images together would count it more than once.
    variance = image_variance + max(0, seed_variance - shared_variance) / len(seeds)
    if variance < _NO_VARIANCE:
        return 0.0 if gap > math.sqrt(_NO_VARIANCE) else 0.5

    image_freedom = max(1, min(images, RESAMPLES) - 1)
    parts = [(seed_variance / len(seeds), seed_freedom), (image_variance, image_freedom)]
    freedom = max(min(seed_freedom, image_freedom), _satterthwaite(variance, parts))
    p_value = float(stdtr(freedom, -gap / math.sqrt(variance)))

    # A few seeds leave room for any variance at all, so that no gap would be large enough. For a
    # wide gap, rows whose seeds agree are then taken to scatter no more than a steady row can.
    are_steady = max(best.deviation, row.deviation) <= STEADY_DEVIATION
    if are_steady and gap >= WIDE_GAP and seed_freedom < _ENOUGH_FREEDOM:
        largest_variance = image_variance + 2 * STEADY_DEVIATION**2 / len(seeds)
        return min(p_value, float(ndtr(-gap / math.sqrt(largest_variance))))
    return p_value


def _seed_variance(gaps: NDArray[np.float64], first: Pool, second: Pool) -> tuple[float, float]:
    """Return the variance of one seed's gap, and its degrees of freedom.

    It is the pair's own variance, but no less than their pools expect.
    """
    own = float(gaps.var(ddof=1))
    if first is second:
        return max(own, 2 * first.paired_variance), first.paired_freedom

    expected = sum(pool.variance for pool in (first, second) if pool.size > 1)
    parts = [(pool.variance, pool.freedom) for pool in (first, second)]
    if not expected:
        return own, len(gaps) - 1
    return max(own, expected), _satterthwaite(first.variance + second.variance, parts)


def _satterthwaite(total: float, parts: Sequence[tuple[float, float]]) -> float:
    """Return the degrees of freedom of a variance, from each part's variance and freedom."""
    return total**2 / sum(variance**2 / freedom for variance, freedom in parts)


def _correct_for_picking_the_best(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn one-sided p-values into the chance that the best of equal rows leads any by as much.

    The rows are taken from the clearest difference on. One that has been told from the best could
    not have won, so it no longer counts against the rest.
    """
    tested = np.flatnonzero(~np.isnan(p_values))
    order = tested[np.argsort(p_values[tested], kind="stable")]
    z = np.clip(-ndtri(p_values[order]), 0, _MAX_Z)
    rows_left = np.maximum(2, len(p_values) - np.arange(len(order)))
    tails = [range_tail(math.sqrt(2) * one, rows) for one, rows in zip(z, rows_left, strict=True)]

    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(tails)
    return corrected


def range_tail(width: float, count: int) -> float:
    """Return the chance that `count` standard normal numbers span more than `width`."""
    # This is SciPy's `studentized_range.sf` with infinite freedom, which is too slow for a search
    # of thousands. The integral is over the largest of the numbers.
    if width <= 0:
        return 1.0
    below = ndtr(_GRID)
    within = below - ndtr(_GRID - width)
    density = np.exp(-(_GRID**2) / 2) / math.sqrt(2 * math.pi)
    integrand = count * density * (below ** (count - 1) - within ** (count - 1))
    return min(1.0, float(integrand.sum()) * _GRID_STEP)


def _chance_of_total_collapse(rows: Sequence[PairedScores]) -> NDArray[np.float64]:
    """For each row whose seeds all collapsed, return the chance that luck does so to some row.

    Such a row looks as steady as can be. But in a search where rows collapse now and then, it may
    be no worse than the others of its family.
    """
    chances = np.zeros(len(rows))
    if not any(row.collapsed.any() and not row.collapsed.all() for row in rows):
        return chances

    family_size = Counter(row.family for row in rows)
    seeds: Counter[str] = Counter()
    collapses: Counter[str] = Counter()
    for row in rows:
        if not row.collapsed.all():
            seeds[row.family] += len(row.seeds)
            collapses[row.family] += int(row.collapsed.sum())

    for position, row in enumerate(rows):
        if row.collapsed.all() and seeds[row.family]:
            # If the row is like the others, its own seeds count towards their rate.
            rate = (collapses[row.family] + len(row.seeds)) / (seeds[row.family] + len(row.seeds))
            chances[position] = 1 - (1 - rate ** len(row.seeds)) ** family_size[row.family]
    return chances


def smallest_within_noise(ranked: pd.DataFrame, means: "pd.Series[float]") -> NDArray[np.bool_]:
    """Mark the row with the fewest parameters among those that are as good as the best.

    A row can pass the test by its own scatter, or by that of the best. So it does not count if it
    is far behind, if a row with a better mean has failed the test, or if one of its runs collapsed.

    Args:
        means: of the objective, with the sign that makes more better.
    """
    passed = ranked["within_noise"]
    told_apart = ~passed.fillna(True).astype(bool)
    is_above_all_told_apart = ~(means <= means[told_apart].max())
    is_close = means >= means.head(1).max() - CLOSE_GAP
    is_steady = is_above_all_told_apart & is_close & ranked["collapsed"].eq(0)
    is_best = np.arange(len(ranked)) == 0

    eligible = passed.fillna(False) & (is_steady | is_best)
    smallest = ranked["parameters"][eligible].nsmallest(1)
    return ranked.index.isin(smallest.index)
