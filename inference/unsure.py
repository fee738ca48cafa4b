"""The answer `unsure`, which a model that was exported for an accuracy gives where it doubts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.target import Floats, Target

UNSURE = "unsure"

UnsureRange = tuple[float, float]
"""The lowest and the highest of the `deciding_probabilities` that get the answer `unsure`."""


def deciding_probabilities(margins: Floats) -> Floats:
    """Return each image's probability of the positive class, or its highest among many classes."""
    return Target.probabilities(margins if margins.ndim == 1 else margins.max(axis=1))


def unsure_among(margins: Floats, unsure_range: UnsureRange | None) -> NDArray[np.bool_]:
    """Return whether each image gets the answer `unsure`. Without a range, none does."""
    if unsure_range is None:
        return np.zeros(len(margins), bool)
    low, high = unsure_range
    probabilities = deciding_probabilities(margins)
    return np.asarray((low <= probabilities) & (probabilities <= high))


def answer_names(
    target: Target, predicted: NDArray[Any], is_unsure: NDArray[np.bool_]
) -> NDArray[np.str_]:
    """Return each image's `label` in a table of predictions."""
    return np.where(is_unsure, UNSURE, target.names_of(predicted))
