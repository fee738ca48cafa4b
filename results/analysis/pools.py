"""Pooling the seed variance of configurations that scatter alike.

Two or five seeds say little about a variance, so configurations have to share what they know. But
an erratic one must not lend its variance to a steady one, and a family must not lend its own to
another family.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from privtune.results.analysis.paired_scores import PairedScores

_SPLIT_LEVEL = 0.001
"""A pool is split only on strong evidence, because its steadiest members may just be lucky."""
_NO_VARIANCE = 1e-20
_SWEEPS = 5


@dataclass(frozen=True, eq=False)
class Pool:
    """The variance of one seed's score in a group of configurations."""

    size: int
    variance: float
    freedom: int
    paired_variance: float
    """The same without what a seed does to all of them alike, which cancels in a difference."""
    paired_freedom: int


def pools_of(rows: Sequence[PairedScores]) -> dict[PairedScores, Pool]:
    """Return the pool of each row that has two seeds or more."""
    groups: list[list[PairedScores]] = []
    by_family = defaultdict(list)
    for row in rows:
        if len(row.seeds) < 2:
            continue
        # A row stands alone if it collapses, or if it does not depend on its seed at all.
        if row.collapsed.any() or _judged_variance(row) < _NO_VARIANCE:
            groups.append([row])
        else:
            by_family[row.family].append(row)
    for family_rows in by_family.values():
        groups += _split_by_variance(family_rows)

    pools: dict[PairedScores, Pool] = {}
    for group in groups:
        pools |= dict.fromkeys(group, _pool(group))
    return pools


def _judged_variance(row: PairedScores) -> float:
    # Seeds that err on different images have a variance, even if their scores happen to be equal.
    return max(row.deviation**2, row.image_by_seed_variance)


def _split_by_variance(rows: list[PairedScores]) -> Iterator[list[PairedScores]]:
    """Yield the most rows of low variance that scatter alike, and then the same of the rest."""
    variances = np.array([_judged_variance(row) for row in rows])
    freedoms = np.array([len(row.seeds) - 1 for row in rows])
    order = np.argsort(variances, kind="stable")
    while len(order):
        is_alike = _bartlett_p_values(variances[order], freedoms[order]) >= _SPLIT_LEVEL
        count = np.flatnonzero(is_alike)[-1] + 1
        yield [rows[position] for position in order[:count]]
        order = order[count:]


def _bartlett_p_values(
    variances: NDArray[np.float64], freedoms: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return Bartlett's test of equal variances for the first row, the first two, and so on."""
    # SciPy's test takes the samples themselves, and would be called once for each length.
    rows = np.arange(1, len(variances) + 1)
    total_freedom = np.cumsum(freedoms)
    pooled = np.cumsum(freedoms * variances) / total_freedom
    statistic = total_freedom * np.log(pooled) - np.cumsum(freedoms * np.log(variances))
    test_freedom = np.maximum(1, rows - 1)
    correction = 1 + (np.cumsum(1 / freedoms) - 1 / total_freedom) / (3 * test_freedom)
    return np.asarray(chdtrc(test_freedom, np.maximum(0, statistic / correction)))


def _pool(rows: list[PairedScores]) -> Pool:
    residuals = np.concatenate([row.scores - row.scores.mean() for row in rows])
    freedom = len(residuals) - len(rows)
    variance = float(residuals @ residuals) / freedom
    if len(rows) == 1:
        return Pool(1, variance, freedom, variance, freedom)

    # In a race the rows have different seeds. Taking the means of the seeds and of the rows off in
    # turn then approaches the least-squares fit, which a full table reaches at once.
    row_of = np.repeat(np.arange(len(rows)), [len(row.seeds) for row in rows])
    seeds, seed_of = np.unique(np.concatenate([row.seeds for row in rows]), return_inverse=True)
    for index in [seed_of, row_of] * _SWEEPS:
        residuals = residuals - (np.bincount(index, residuals) / np.bincount(index))[index]

    paired_freedom = freedom - (len(seeds) - 1)
    if paired_freedom < 1:
        return Pool(len(rows), variance, freedom, variance, freedom)
    paired_variance = float(residuals @ residuals) / paired_freedom
    return Pool(len(rows), variance, freedom, paired_variance, paired_freedom)
