"""What a measure is, and the table of all measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.registry import Registry
from privtune.dataset.measures import counts
from privtune.dataset.partition import draw_inner_folds
from privtune.dataset.target import Labels, Target

Floats = NDArray[np.float64]
ImageWeights = NDArray[np.floating[Any]]
"""`[resamples, images]`: how often each image counts, which is how a bootstrap repeats images."""

SHARE = (0.0, 1.0)
"""The bounds of a measure that is shown as a percentage."""
UNBOUNDED = (-math.inf, math.inf)

_CountFunction = Callable[[Any, Any, Any, Any], Any]


class Confusion(NamedTuple):
    """The numbers of images by their true and their predicted class."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int

    @classmethod
    def of(cls, labels: Labels, predicted: NDArray[np.bool_]) -> Self:
        tn, fp, fn, tp = np.bincount(2 * labels + predicted, minlength=4).tolist()
        return cls(tp, fn, fp, tn)

    @property
    def balanced_accuracy(self) -> float:
        return counts.balanced_accuracy(*self)

    @property
    def collapsed(self) -> bool:
        """Whether every image got the same class."""
        tp, fn, fp, tn = self
        return tp + fp == 0 or fn + tn == 0

    def measures(self) -> dict[str, float]:
        """Return the measures that follow from these counts."""
        return {
            name: float(measure.count_function(*self))
            for name, measure in MEASURES.items()
            if measure.count_function
        }


@dataclass(frozen=True, eq=False)
class Answers:
    """What one model says of some labelled images."""

    labels: Labels
    margins: Floats
    predicted: NDArray[np.bool_]
    """Whether the model calls each image positive."""
    groups: NDArray[np.integer] | None = None

    @classmethod
    def at(
        cls,
        logit_threshold: float,
        labels: Labels,
        margins: Floats,
        groups: NDArray[np.integer] | None = None,
    ) -> Self:
        """Return the answers of a model that decides at a threshold."""
        return cls(labels, margins, Target.decide(margins, logit_threshold), groups)

    @classmethod
    def cross_fitted(
        cls, labels: Labels, margins: Floats, groups: NDArray[np.integer] | None = None
    ) -> Self:
        """Return the answers of a model whose threshold is tuned on these very images.

        Each fold of them is decided by the threshold that is best for the other folds. The one that
        is best for all would be scored on what it was fitted to, and would win even on noise.
        """
        fold_of = draw_inner_folds(labels, groups, seed=0)
        predicted = np.empty(len(labels), bool)
        for fold in np.unique(fold_of):
            others = fold_of != fold
            threshold = Target.best_logit_threshold(labels[others], margins[others])
            predicted[~others] = Target.decide(margins[~others], threshold)
        return cls(labels, margins, predicted, groups)

    @property
    def confusion(self) -> Confusion:
        return Confusion.of(self.labels, self.predicted)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted == self.labels)


@dataclass(frozen=True)
class Measure:
    """A way to score a model on labelled images.

    Example:
        >>> def brier(labels, margins, weights):
        ...     errors = (Target.probabilities(margins) - labels) ** 2
        ...     return weights @ errors / weights.sum(axis=1)
        >>> BRIER = Measure("brier", brier, higher_is_better=False, bounds=(0, math.inf))
    """

    name: str
    function: Callable[[Labels, NDArray[Any], ImageWeights], Floats]
    """It takes labels and scores of `[images]`, and `ImageWeights`, and returns `[resamples]`.
    The scores are margins or, for a measure of counts, decisions."""
    higher_is_better: bool = True
    bounds: tuple[float, float] = UNBOUNDED
    """No interval reaches beyond them."""
    title: str = ""
    """The name in a sentence, if it is more than `name` with spaces."""
    count_function: _CountFunction | None = None
    """The same function of a `Confusion`'s counts, if it needs no more: see `of_counts`."""

    @classmethod
    def of_counts(
        cls,
        name: str,
        count_function: _CountFunction,
        higher_is_better: bool = True,
        bounds: tuple[float, float] = SHARE,
        title: str = "",
    ) -> Self:
        """Return a measure of a model's decisions. Every stored run has it, however old.

        Args:
            count_function: takes the true positives, false negatives, false positives and true
                negatives, as numbers or as arrays of `[resamples]`.
        """

        def function(labels: Labels, predicted: NDArray[Any], weights: ImageWeights) -> Floats:
            return np.asarray(
                count_function(*counts.weighted(labels, predicted == labels, weights))
            )

        return cls(name, function, higher_is_better, bounds, title, count_function)

    @property
    def direction(self) -> int:
        """The sign that makes more better."""
        return 1 if self.higher_is_better else -1

    @property
    def is_share(self) -> bool:
        return self.bounds == SHARE

    def value(self, answers: Answers) -> float:
        """Return the measure with every image counted once."""
        return float(self.resampled(answers, np.ones((1, len(answers.labels))))[0])

    def resampled(self, answers: Answers, weights: ImageWeights) -> Floats:
        """Return `[resamples]`: the measure under each row of `weights`."""
        scores = answers.predicted if self.count_function else answers.margins
        return self.function(answers.labels, scores, weights)


MEASURES: Registry[Measure] = Registry("measures")


def measure_of(name: str) -> Measure:
    """Return the measure of a name such as `auc`, `val_auc` or `test_auc`.

    Raises:
        InputError: it is unknown, as when a search was run with a package that is now missing.
    """
    split, _, rest = name.partition("_")
    measure = MEASURES.get(rest) if split in ("val", "test") else None
    measure = measure or MEASURES.get(name)
    if measure is None:
        raise InputError(f"The measure {name} is unknown. Install the package that adds it.")
    return measure


def measure_names(*splits: str) -> list[str]:
    """Return every measure's name on each of some splits, such as `val_auc`."""
    return [f"{split}_{name}" for split in splits for name in MEASURES]
