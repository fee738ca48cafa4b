"""Choosing the threshold at which a model reaches a wanted recall on new images."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from privtune.dataset.measures import Floats

CONFIDENCE = 0.95
"""How often the threshold should reach the wanted recall on images like the validation images."""


class RecallThreshold(NamedTuple):
    logit_threshold: float
    assured_recall: float
    """The recall that it reaches with `CONFIDENCE`. Few images may leave it below the wanted."""


def threshold_for_recall(
    labels: NDArray[np.int8], margins: Floats, groups: NDArray[np.integer] | None, wanted: float
) -> RecallThreshold:
    """Return the highest threshold whose recall is `wanted` or more, with `CONFIDENCE`.

    A threshold that just reaches 90% on these images would miss 90% on half of all new sets. So the
    one-sided Clopper-Pearson bound has to reach it: of 500 positive images, 462 must be found. If
    no threshold does, it is the highest one that finds them all.
    """
    is_positive = labels == 1
    ranked = np.sort(margins[is_positive])[::-1]
    found = np.arange(1, len(ranked) + 1)

    worth = 1.0
    if groups is not None:
        is_found = margins[is_positive] >= ranked[int(wanted * (len(ranked) - 1))]
        worth = 1 / design_effect(is_found, groups[is_positive])
    bounds = betaincinv(worth * found, worth * (len(ranked) - found) + 1, 1 - CONFIDENCE)
    last = min(int(np.searchsorted(bounds, wanted)), len(ranked) - 1)

    # Midway to the next image, rounding on another machine changes no answer.
    lowest_found = ranked[last]
    below = margins[margins < lowest_found]
    next_lower = below.max() if len(below) else lowest_found - 1 - abs(lowest_found)
    return RecallThreshold(float((lowest_found + next_lower) / 2), float(bounds[last]))


def design_effect(is_hit: NDArray[np.bool_], groups: NDArray[np.integer]) -> float:
    """Return how many times the groups enlarge a share's variance (Korn and Graubard, 1998)."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    deviations = is_hit - is_hit.mean()
    if not deviations.any() or len(sizes) == 1:
        # Nothing shows how alike a group's images are, so each group counts as one image.
        return float(np.square(sizes).sum() / sizes.sum())
    between_groups = np.square(np.bincount(group_of, deviations)).sum()
    return max(1.0, float(between_groups / np.square(deviations).sum()))
