"""The measures of a model's margins, which do not depend on its threshold.

scikit-learn takes one set of weights a call. These take thousands at once, and they do not cost
each worker the seconds that importing it takes. Tests hold them to scikit-learn's values.
"""

import numpy as np

from privtune.dataset.measures.measure import Floats, ImageWeights
from privtune.dataset.target import Labels, Target

_ROUNDING = 1e-7
"""Weights have single precision, which must not put a precision of exactly 3/4 below 75%."""


def auc(labels: Labels, margins: Floats, weights: ImageWeights) -> Floats:
    """Return the share of the pairs of a positive and a negative image that are in order."""
    positives, negatives = weights_by_margin(labels, margins, weights)
    tied_positives = np.diff(positives, axis=1, prepend=0)
    tied_negatives = np.diff(negatives, axis=1, prepend=0)
    ordered_pairs = (tied_negatives * (positives - tied_positives / 2)).sum(axis=1)
    pairs = positives[:, -1] * negatives[:, -1]
    return _divide(ordered_pairs, pairs, otherwise=0.5)


def average_precision(labels: Labels, margins: Floats, weights: ImageWeights) -> Floats:
    """Return the mean, over the positive images, of the precision at each one's margin."""
    positives, negatives = weights_by_margin(labels, margins, weights)
    precision = _divide(positives, positives + negatives, otherwise=0)
    tied_positives = np.diff(positives, axis=1, prepend=0)
    return _divide((tied_positives * precision).sum(axis=1), positives[:, -1], otherwise=0)


def recall_at_precision(
    least: float, labels: Labels, margins: Floats, weights: ImageWeights
) -> Floats:
    """Return the highest recall of any threshold with at least that precision, or 0 if none has."""
    positives, negatives = weights_by_margin(labels, margins, weights)
    is_precise = positives >= least * (positives + negatives) * (1 - _ROUNDING)
    return _divide((positives * is_precise).max(axis=1), positives[:, -1], otherwise=0)


def loss(labels: Labels, margins: Floats, weights: ImageWeights) -> Floats:
    losses = Target.unnamed(labels, margins).image_losses(labels, margins)
    return np.asarray(weights @ losses / weights.sum(axis=1, dtype=float))


def weights_by_margin(
    labels: Labels, margins: Floats, weights: ImageWeights
) -> tuple[Floats, Floats]:
    """Return the weight of the positive and of the negative images at each margin or above.

    Both are `[resamples, distinct margins]`, with the highest margin first. With several resamples,
    only the last of the margins between two positive images is there. That changes no area, and
    spares most of the work for a rare label.
    """
    order = np.argsort(-margins)
    ranked = margins[order]
    is_positive = labels[order] == 1
    starts = np.flatnonzero(np.append(True, ranked[1:] != ranked[:-1]))
    if len(weights) > 1:
        has_positive = np.logical_or.reduceat(is_positive, starts)
        starts = starts[has_positive | np.append(True, has_positive[:-1])]

    by_margin = np.add.reduceat(weights.take(order, axis=1), starts, axis=1, dtype=float)
    positives_so_far = np.zeros((len(weights), is_positive.sum() + 1))
    np.cumsum(weights.take(order[is_positive], axis=1), 1, float, out=positives_so_far[:, 1:])
    ends = np.append(starts[1:], len(order)) - 1
    positives = positives_so_far.take(is_positive.cumsum()[ends], axis=1)
    return positives, by_margin.cumsum(axis=1) - positives


def _divide(part: Floats, whole: Floats, otherwise: float) -> Floats:
    return np.asarray(
        np.divide(part, whole, out=np.full(part.shape, float(otherwise)), where=whole > 0)
    )
