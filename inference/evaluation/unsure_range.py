"""Choosing the images that a model may answer, if it is to keep a wanted accuracy on new ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from privtune.dataset.measures import Answers, Floats
from privtune.inference.evaluation.threshold import design_effect
from privtune.inference.unsure import UnsureRange, deciding_probabilities

_CONFIDENCE_OF_EACH = 0.99
"""The widest range that passes is one that was lucky on these images, so each must pass at more
than 95%. In simulations, the chosen one then falls short about once in 25 times."""
_MAX_EDGES = 2000


class AccuracyRange(NamedTuple):
    unsure_range: UnsureRange
    assured_accuracy: float
    """What the other answers keep on new images. The data may leave it below the wanted."""


def range_for_accuracy(answers: Answers, wanted: float) -> AccuracyRange:
    """Return the range that leaves the most answers whose accuracy is assured to be `wanted`.

    Of two classes, an image is negative below the range and positive above it. The two ends are
    chosen freely, so the probabilities need not be calibrated. Among many classes, an image keeps
    its decision if its highest probability is above the range. If no range has a Clopper-Pearson
    bound that reaches `wanted`, it is the one with the highest bound.
    """
    probabilities = deciding_probabilities(answers.margins)
    order = np.argsort(probabilities)
    ranked = probabilities[order]
    edges = _edges(ranked)
    has_two_classes = not answers.target.shape
    lows = edges if has_two_classes else edges[:1]

    is_wrong_below = answers.labels == 1
    is_wrong_above = ~is_wrong_below if has_two_classes else ~answers.correct
    below = np.searchsorted(ranked, lows, "left")
    above = len(ranked) - np.searchsorted(ranked, edges, "right")
    errors_below = np.append(0, is_wrong_below[order].cumsum())[below]
    errors_above = np.append(0, is_wrong_above[order][::-1].cumsum())[above]

    low_at, high_at = np.nonzero(np.less_equal.outer(lows, edges))
    answered = below[low_at] + above[high_at]
    errors = errors_below[low_at] + errors_above[high_at]

    # Of the ranges with equally many errors, only the one with the most answers can be chosen.
    error_counts = np.arange(errors.max() + 1)
    most_answered = np.zeros_like(error_counts)
    np.maximum.at(most_answered, errors, answered)
    bounds = _lower_bounds(answers, most_answered - error_counts, error_counts)

    passes = bounds >= min(wanted, bounds.max())
    error_count = np.where(passes, most_answered, -1).argmax()
    chosen = np.where(errors == error_count, answered, -1).argmax()
    unsure_range = float(lows[low_at[chosen]]), float(edges[high_at[chosen]])
    return AccuracyRange(unsure_range, float(bounds[error_count]))


def _edges(ranked: Floats) -> Floats:
    """Return where a range may end. Midway between two images, rounding changes no answer."""
    distinct = np.unique(ranked)
    midway = (distinct[:-1] + distinct[1:]) / 2
    return np.concatenate([[0], midway[:: 1 + len(midway) // _MAX_EDGES], [1]])


def _lower_bounds(answers: Answers, right: NDArray[np.intp], wrong: NDArray[np.intp]) -> Floats:
    """Return the accuracy that each pair of counts assures, which is 0 with no right answer."""
    worth = 1.0 if answers.groups is None else 1 / design_effect(answers.correct, answers.groups)
    bounds = betaincinv(worth * right.clip(min=1), worth * wrong + 1, 1 - _CONFIDENCE_OF_EACH)
    return np.where(right > 0, bounds, 0.0)
