"""The measures of a model's decisions (section 6.2 of the paper).

Each takes the true positives, false negatives, false positives and true negatives.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.target import Labels

_Count = TypeVar("_Count", float, NDArray[np.float64])


def weighted(
    labels: Labels, correct: NDArray[Any], weights: NDArray[np.floating[Any]]
) -> NDArray[np.float64]:
    """Return `[4, resamples, ...]`: those counts under weights of `[resamples, images]`.

    Args:
        labels: `[images]`, or `[images, columns]` for the counts of each column.
        correct: whether each image got its class, or the share of several runs in which it did.
    """
    positive, negative = labels == 1, labels == 0
    wrong = 1 - correct
    cells = [positive * correct, positive * wrong, negative * wrong, negative * correct]
    table = np.tensordot(weights, np.stack(cells, axis=1).astype(weights.dtype), 1)
    return np.asarray(table.swapaxes(0, 1), float)


def mean_over_present(values: Any, positives: Any) -> NDArray[np.float64]:
    """Average `[..., columns]` over the columns with a positive image, or over all if none has."""
    is_present = positives > 0
    is_present |= ~is_present.any(axis=-1, keepdims=True)
    return np.asarray(np.where(is_present, values, 0).sum(axis=-1) / is_present.sum(axis=-1))


def mean_recall(tp: Any, images: Any) -> NDArray[np.float64]:
    return mean_over_present(_ratio(tp, images), images)


def share_correct(tp: Any, images: Any) -> NDArray[np.float64]:
    return np.asarray(_ratio(tp.sum(axis=-1), images.sum(axis=-1)))


def balanced_accuracy(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> _Count:
    return (_ratio(tp, tp + fn) + _ratio(tn, tn + fp)) / 2


def accuracy(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> _Count:
    return _ratio(tp + tn, tp + fn + fp + tn)


def precision(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> _Count:
    """It is 0 if the class is never predicted."""
    return _ratio(tp, tp + fp)


def recall(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> _Count:
    return _ratio(tp, tp + fn)


def f1(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> _Count:
    return _ratio(2 * tp, 2 * tp + fn + fp)


def _ratio(part: _Count, whole: _Count) -> _Count:
    """Divide numbers or arrays, with 0 for 0 / 0."""
    ratio: _Count = part / (whole + (whole == 0))
    return ratio
