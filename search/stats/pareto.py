"""The Pareto front."""

import numpy as np
from numpy.typing import NDArray


def on_front(scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the rows of `[configurations, objectives]` that no other matches on every objective
    and beats on one. More is better. Of equal rows only the first is marked."""
    front = np.zeros(len(scores), bool)
    left = np.lexsort(-scores.T[::-1])
    left = left[~np.isnan(scores[left]).any(axis=1)]
    while len(left):
        front[left[0]] = True
        left = left[(scores[left] > scores[left[0]]).any(axis=1)]
    return front
