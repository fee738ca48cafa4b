"""The performance measures (section 6.2 of the paper)."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

MEASURES = (
    "balanced_accuracy",
    "accuracy",
    "precision",
    "recall",
    "f1",
    "precision_negative",
    "recall_negative",
    "f1_negative",
)


class Confusion(NamedTuple):
    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int

    @classmethod
    def of(cls, labels: NDArray[np.int8], predicted: NDArray[np.bool_]) -> Self:
        return cls(*np.bincount(3 - 2 * labels - predicted, minlength=4).tolist())

    @property
    def balanced_accuracy(self) -> float:
        hit, missed, false_alarm, rejected = self
        return (_ratio(hit, hit + missed) + _ratio(rejected, rejected + false_alarm)) / 2

    @property
    def collapsed(self) -> bool:
        """Whether every image got the same class."""
        hit, missed, false_alarm, rejected = self
        return hit + false_alarm == 0 or missed + rejected == 0

    def measures(self) -> dict[str, float]:
        """Return `MEASURES` as fractions. The precision of a class never predicted is 0."""
        hit, missed, false_alarm, rejected = self
        values = (
            self.balanced_accuracy,
            _ratio(hit + rejected, sum(self)),
            *_of_class(hit, missed, false_alarm),
            *_of_class(rejected, false_alarm, missed),
        )
        return dict(zip(MEASURES, values, strict=True))


def best_logit_threshold(labels: NDArray[np.int8], margins: NDArray[np.float64]) -> float:
    """Return the cut with the best balanced accuracy: 0, or else midway between two margins."""
    distinct = np.unique(margins)
    cuts = np.append(0, (distinct[1:] + distinct[:-1]) / 2)
    negative, positive = (np.sort(margins[labels == label]) for label in (0, 1))
    gain = np.searchsorted(negative, cuts, "right") * len(positive)
    gain -= np.searchsorted(positive, cuts, "right") * len(negative)
    best = cuts[gain == gain.max()]
    return float(best[np.abs(best).argmin()])


def probability(margins: ArrayLike) -> NDArray[np.float64]:
    """Return the softmax's share for the positive class."""
    return np.asarray(np.exp(-np.logaddexp(0, np.negative(margins))))


def _of_class(hit: int, missed: int, false_alarm: int) -> tuple[float, float, float]:
    return (
        _ratio(hit, hit + false_alarm),
        _ratio(hit, hit + missed),
        _ratio(2 * hit, 2 * hit + missed + false_alarm),
    )


def _ratio(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
