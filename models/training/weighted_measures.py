"""The measures with a weight for each image, which is how a bootstrap repeats images.

scikit-learn takes one set of weights a call. These take thousands at once, and they do not cost
each worker the seconds that importing it takes. Tests hold them to scikit-learn's values.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.models.training.measures import SCORE_MEASURES, count_measures

Floats = NDArray[np.float64]
ImageWeights = NDArray[np.floating[Any]]
"""`[samples, images]`."""


def score_measures(labels: NDArray[np.int8], margins: Floats) -> dict[str, float]:
    """Return `SCORE_MEASURES` with every image counted once."""
    once = np.ones((1, len(labels)))
    return {
        name: float(weighted_measure(name, labels, margins, 0, once)[0]) for name in SCORE_MEASURES
    }


def weighted_measure(
    name: str,
    labels: NDArray[np.int8],
    margins: Floats,
    logit_threshold: float,
    weights: ImageWeights,
) -> Floats:
    """Return `[samples]`: one of `MEASURES` under each row of `weights`."""
    if name == "auc":
        return _auc(*_weights_by_margin(labels, margins, weights))
    if name == "average_precision":
        return _average_precision(*_weights_by_margin(labels, margins, weights))
    if name == "loss":
        losses = np.logaddexp(0, np.where(labels == 1, -margins, margins))
        return np.asarray(weights @ losses / weights.sum(axis=1, dtype=float))
    counts = weighted_counts(labels, margins > logit_threshold, weights)
    return np.asarray(count_measures(*counts)[name])


def weighted_counts(
    labels: NDArray[np.int8], predicted: NDArray[np.bool_], weights: ImageWeights
) -> Floats:
    """Return `[4, samples]`: the counts of a `Confusion`, in its order."""
    cell = 2 * (labels == 0) + ~predicted
    one_hot = np.eye(4, dtype=weights.dtype)[cell]
    return np.asarray((weights @ one_hot).T, float)


def _weights_by_margin(
    labels: NDArray[np.int8], margins: Floats, weights: ImageWeights
) -> tuple[Floats, Floats]:
    """Return the weight of the positive and of the negative images at each margin or above.

    Both are `[samples, distinct margins]`, with the highest margin first.
    """
    order = np.argsort(-margins)
    ranked = margins[order]
    last_of_a_tie = np.append(ranked[1:] != ranked[:-1], True)
    ranked_weights = weights[:, order]
    positives = np.cumsum(ranked_weights * labels[order], axis=1, dtype=float)[:, last_of_a_tie]
    images = np.cumsum(ranked_weights, axis=1, dtype=float)[:, last_of_a_tie]
    return positives, images - positives


def _auc(positives: Floats, negatives: Floats) -> Floats:
    """Return the share of the pairs of a positive and a negative image that are ranked rightly."""
    tied_positives = np.diff(positives, axis=1, prepend=0)
    tied_negatives = np.diff(negatives, axis=1, prepend=0)
    right_pairs = (tied_negatives * (positives - tied_positives / 2)).sum(axis=1)
    pairs = positives[:, -1] * negatives[:, -1]
    return _divide(right_pairs, pairs, otherwise=0.5)


def _average_precision(positives: Floats, negatives: Floats) -> Floats:
    """Return the mean, over the positive images, of the precision at each one's margin."""
    precision = _divide(positives, positives + negatives, otherwise=0)
    tied_positives = np.diff(positives, axis=1, prepend=0)
    return _divide((tied_positives * precision).sum(axis=1), positives[:, -1], otherwise=0)


def _divide(part: Floats, whole: Floats, otherwise: float) -> Floats:
    return np.asarray(
        np.divide(part, whole, out=np.full(part.shape, float(otherwise)), where=whole > 0)
    )
