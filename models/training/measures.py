"""The performance measures (section 6.2 of the paper)."""

from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Count = TypeVar("_Count", float, NDArray[np.float64])

COUNT_MEASURES = (
    "balanced_accuracy",
    "accuracy",
    "precision",
    "recall",
    "f1",
    "precision_negative",
    "recall_negative",
    "f1_negative",
)
"""The measures that follow from the numbers of right and wrong answers."""
SCORE_MEASURES = ("auc", "average_precision", "loss")
"""The measures that need each image's margin. They do not depend on the threshold."""
MEASURES = (*COUNT_MEASURES, *SCORE_MEASURES)


class Confusion(NamedTuple):
    """The numbers of images by their true and their predicted class."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int

    @classmethod
    def of(cls, labels: NDArray[np.int8], predicted: NDArray[np.bool_]) -> Self:
        tn, fp, fn, tp = np.bincount(2 * labels + predicted, minlength=4).tolist()
        return cls(tp, fn, fp, tn)

    @property
    def balanced_accuracy(self) -> float:
        tp, fn, fp, tn = self
        return (_ratio(tp, tp + fn) + _ratio(tn, tn + fp)) / 2

    @property
    def collapsed(self) -> bool:
        """Whether every image got the same class."""
        tp, fn, fp, tn = self
        return tp + fp == 0 or fn + tn == 0

    def measures(self) -> dict[str, float]:
        """Return `COUNT_MEASURES` as fractions."""
        return count_measures(*self)


def count_measures(tp: _Count, fn: _Count, fp: _Count, tn: _Count) -> dict[str, _Count]:
    """Return `COUNT_MEASURES`. The precision of a class that is never predicted is 0."""
    balanced_accuracy = (_ratio(tp, tp + fn) + _ratio(tn, tn + fp)) / 2
    accuracy = _ratio(tp + tn, tp + fn + fp + tn)
    values = [balanced_accuracy, accuracy]
    values += _class_measures(tp, fn, fp)
    values += _class_measures(tn, fp, fn)
    return dict(zip(COUNT_MEASURES, values, strict=True))


def best_logit_threshold(labels: NDArray[np.int8], margins: NDArray[np.float64]) -> float:
    """Return the threshold with the best balanced accuracy: 0, or midway between two margins.

    Of several that are equally good, it is the one nearest to 0.
    """
    # scikit-learn's roc_curve lacks these candidates, and its rates are floats, in which equally
    # good thresholds round apart. Counting in integers keeps the thresholds of stored runs.
    distinct = np.unique(margins)
    candidates = np.append(0, (distinct[1:] + distinct[:-1]) / 2)
    negative = np.sort(margins[labels == 0])
    positive = np.sort(margins[labels == 1])
    true_negatives = np.searchsorted(negative, candidates, "right")
    false_negatives = np.searchsorted(positive, candidates, "right")

    # This is Youden's J times the sizes of both classes, which ranks as balanced accuracy does.
    scores = true_negatives * len(positive) - false_negatives * len(negative)
    best = candidates[scores == scores.max()]
    return float(best[np.abs(best).argmin()])


def probability(margins: ArrayLike) -> NDArray[np.float64]:
    """Return the softmax's share for the positive class."""
    return np.asarray(np.exp(-np.logaddexp(0, np.negative(margins))))


def _class_measures(tp: _Count, fn: _Count, fp: _Count) -> tuple[_Count, _Count, _Count]:
    """Return the precision, the recall and the F1 score."""
    return (
        _ratio(tp, tp + fp),
        _ratio(tp, tp + fn),
        _ratio(2 * tp, 2 * tp + fn + fp),
    )


def _ratio(part: _Count, whole: _Count) -> _Count:
    """Divide numbers or arrays, with 0 for 0 / 0."""
    ratio: _Count = part / (whole + (whole == 0))
    return ratio
