"""Racing: which configurations are worth more epochs and more seeds.

docs/search.md has the rules. Scores have an axis for the objectives, and more is better on each.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CLEAR_LEAD = 1.28
"""The standard errors by which a rival must lead to end a contender: a one-sided test at 10%."""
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
    has_a_place = _count_rivals_ahead(means, lead=np.zeros(1)) < places
    if seeds == 1:
        return has_a_place

    pooled_variance = scores.var(axis=1, ddof=1).mean(axis=0)
    error_of_a_difference = np.sqrt(2 * pooled_variance / seeds)
    is_clearly_behind = _count_rivals_ahead(means, lead=CLEAR_LEAD * error_of_a_difference) > 0
    return has_a_place & ~is_clearly_behind


def _count_rivals_ahead(means: Floats, lead: Floats) -> NDArray[np.int64]:
    """Count, for each row of `[contenders, objectives]`, those that lead it on every objective."""
    if means.shape[1] == 1:
        ranked = np.sort(means[:, 0])
        return len(means) - np.searchsorted(ranked, means[:, 0] + lead, "right")

    counts = []
    for own in means:
        gaps = means - own
        is_ahead = (gaps >= lead).all(axis=1) & (gaps > 0).any(axis=1)
        counts.append(is_ahead.sum())
    return np.array(counts)
