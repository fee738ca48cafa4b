"""Which configurations are worth more epochs and more seeds. docs/adaptive.md has the rules.

Scores have an axis for the objectives, and more is better on each.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CLEARLY = 1.28
"""Standard errors by which a rival must lead: a one-sided test at 10%."""
_FEWEST = 3
_BELOW_BEST = 0.01


def stages(seeds: int) -> Iterator[int]:
    """Yield how many seeds the contenders have after each stage: 2, 4, 6, 9, 14 and so on."""
    count = 1
    while count < seeds:
        count = min(seeds, max(count + min(count, 2), math.ceil(1.5 * count)))
        yield count


def bar(rivals: Floats) -> float:
    """Return the score below which a stalled run is pruned, from its rivals' final scores."""
    if len(rivals) < _FEWEST:
        return 0.0
    return float(min(np.median(rivals), rivals.max() - _BELOW_BEST))


def survivors(scores: Floats, entered: int) -> NDArray[np.bool_]:
    """Say which contenders go on, from `[contenders, seeds, objectives]`.

    One goes on unless a rival is clearly better on every objective, or too many are ahead of it:
    each stage gets about as many runs as the one before.

    Args:
        entered: how many configurations the race began with.
    """
    means, seeds = scores.mean(axis=1), scores.shape[1]
    room = max(_FEWEST, math.ceil(entered / (1 + 1.5 * seeds)))
    going_on = _ahead(means, np.zeros(1)) < room
    if seeds > 1:
        error = np.sqrt(2 * scores.var(axis=1, ddof=1).mean(axis=0) / seeds)
        going_on &= _ahead(means, CLEARLY * error) == 0
    return going_on


def _ahead(means: Floats, lead: Floats) -> NDArray[np.int64]:
    """Count the rivals that lead each contender by `lead` on every objective."""
    if means.shape[1] == 1:
        ranked = np.sort(means[:, 0])
        return len(means) - np.searchsorted(ranked, means[:, 0] + lead, "right")
    gaps = (means - own for own in means)
    return np.array([((gap >= lead).all(axis=1) & (gap > 0).any(axis=1)).sum() for gap in gaps])
