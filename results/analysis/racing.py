"""Racing: which configurations are worth more epochs and more seeds.

docs/search.md has the rules. Scores have an axis for the objectives, and more is better on each.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from privtune.results.analysis.pareto import on_front
from privtune.results.analysis.pooling import SeedPool

Floats = NDArray[np.float64]

RACE_LEVEL = 0.1
"""The chance that a rival seems clearly ahead of a contender that is as good."""
_MIN_RIVALS = 3
"""No run is pruned until it has this many rivals to be compared with."""
_MIN_CONTENDERS = 3
"""A stage always has room for this many."""
_MARGIN_BELOW_BEST = 0.01
"""A run this close to the best rival is never pruned, even if it is below the median."""


def seeds_by_stage(seeds: int) -> Iterator[int]:
    """Yield how many seeds the contenders have after each stage: 2, 4, 6, 9, 14 and so on."""
    count = 1
    while count < seeds:
        added = max(min(count, 2), math.ceil(count / 2))
        count = min(seeds, count + added)
        yield count


def pruning_threshold(rivals: Floats) -> float:
    """Return the score below which a stalled run is pruned, given its rivals' final scores."""
    if len(rivals) < _MIN_RIVALS:
        return 0.0
    return float(min(np.median(rivals), rivals.max() - _MARGIN_BELOW_BEST))


def survivors(scores: Floats, entered: int) -> NDArray[np.bool_]:
    """Return `[contenders]`: whether each goes on to the next stage.

    A contender goes on unless a rival is clearly better on every objective, or too many rivals are
    ahead of it. The limit gives each stage about as many runs as the one before.

    Args:
        scores: `[contenders, seeds, objectives]`.
        entered: how many configurations the race began with.
    """
    means = scores.mean(axis=1)
    seeds = scores.shape[1]
    places = max(_MIN_CONTENDERS, math.ceil(entered / (1 + 1.5 * seeds)))
    goes_on = _count_rivals_ahead(means) < places
    if seeds > 1:
        goes_on[goes_on] = ~_clearly_behind(scores, np.flatnonzero(goes_on))
    return goes_on


def _clearly_behind(scores: Floats, contenders: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Say of some contenders whether a leader is clearly better on every objective.

    More seeds cannot change the images, so only the seeds count here.
    """
    from privtune.dataset.paired import paired_gap  # A search should not wait for SciPy to start.

    by_objective = scores.transpose(2, 0, 1)
    variances = []
    for table in by_objective:
        pool = SeedPool(scores.shape[1])
        for row in table:
            pool.add(row)
        variances.append(pool.variance_of_gaps())

    def is_clearly_ahead(leader: int, contender: int) -> bool:
        gaps = [
            paired_gap(table[leader] - table[contender], seeds=variance)
            for table, variance in zip(by_objective, variances, strict=True)
        ]
        # An objective without noise, such as the size, may also be equal.
        lows = np.array([gap.bounds(2 * RACE_LEVEL)[0] for gap in gaps]).round(9)
        return bool((lows >= 0).all() and (lows > 0).any())

    leaders = np.flatnonzero(on_front(scores.mean(axis=1)))
    return np.array([any(is_clearly_ahead(one, at) for one in leaders) for at in contenders], bool)


def _count_rivals_ahead(means: Floats) -> NDArray[np.int64]:
    """Count, for each row of `[contenders, objectives]`, those that lead it on every objective."""
    if means.shape[1] == 1:
        return len(means) - np.searchsorted(np.sort(means[:, 0]), means[:, 0], "right")
    return np.array([((means >= own).all(1) & (means > own).any(1)).sum() for own in means])
