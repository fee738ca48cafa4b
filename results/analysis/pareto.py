"""The Pareto front."""

import numpy as np
from numpy.typing import NDArray


def on_front(scores: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the rows that no other row matches on every objective and beats on one.

    Of equal rows only the first is marked, and a row with a NaN never is.

    Args:
        scores: `[configurations, objectives]`, where more is better.
    """
    # The candidates are sorted by the first objective, with ties broken by the later ones. So
    # nothing dominates the first candidate. `lexsort` takes its main key last.
    candidates = np.lexsort(-scores.T[::-1])
    candidates = candidates[~np.isnan(scores[candidates]).any(axis=1)]

    front = np.zeros(len(scores), bool)
    while len(candidates):
        best = candidates[0]
        front[best] = True
        beats_best_somewhere = (scores[candidates] > scores[best]).any(axis=1)
        candidates = candidates[beats_best_somewhere]
    return front
