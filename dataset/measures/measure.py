"""What a measure is, and the table of all measures."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.registry import Registry
from privtune.dataset.confusion import ClassConfusion, Confusion, Counts
from privtune.dataset.measures import counts
from privtune.dataset.partition import draw_inner_folds
from privtune.dataset.target import Labels, Target, Threshold

Floats = NDArray[np.float64]
ImageWeights = NDArray[np.floating[Any]]
"""`[resamples, images]`: how often each image counts, which is how a bootstrap repeats images."""

SHARE = (0.0, 1.0)
"""The bounds of a measure that is shown as a percentage."""
UNBOUNDED = (-math.inf, math.inf)

_CountFunction = Callable[[Any, Any, Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Answers:
    """What one model says of some labelled images. `target.py` gives the shapes."""

    labels: Labels
    margins: Floats
    predicted: NDArray[Any]
    """The model's decisions, in the form of labels."""
    groups: NDArray[np.integer] | None = None

    @classmethod
    def at(
        cls,
        logit_threshold: Threshold,
        labels: Labels,
        margins: Floats,
        groups: NDArray[np.integer] | None = None,
    ) -> Self:
        """Return the answers of a model that decides at a threshold."""
        predicted = Target.unnamed(labels, margins).decide(margins, logit_threshold)
        return cls(labels, margins, predicted, groups)

    @classmethod
    def cross_fitted(
        cls, labels: Labels, margins: Floats, groups: NDArray[np.integer] | None = None
    ) -> Self:
        """Return the answers of a model whose threshold is tuned on these very images.

        Each fold of them is decided by the threshold that is best for the other folds. The one that
        is best for all would be scored on what it was fitted to, and would win even on noise.
        """
        target = Target.unnamed(labels, margins)
        fold_of = draw_inner_folds(target.strata(labels), groups, seed=0)
        predicted = target.decide(margins)
        for fold in np.unique(fold_of):
            others = fold_of != fold
            threshold = target.best_logit_threshold(labels[others], margins[others])
            predicted[~others] = target.decide(margins[~others], threshold)
        return cls(labels, margins, predicted, groups)

    @cached_property
    def target(self) -> Target:
        """Their kind of target, with numbers for the names of its classes."""
        return Target.unnamed(self.labels, self.margins)

    @property
    def confusion(self) -> Counts:
        return self.target.count(self.labels, self.predicted)

    @property
    def correct(self) -> NDArray[np.bool_]:
        """Whether each decision is right: `[images]` or, with many labels, `[images, labels]`."""
        return np.asarray(self.predicted == self.labels)

    def of_column(self, column: int) -> "Answers":
        """Return the answers for one class or label against the rest."""
        labels, predicted = (
            self.target.indicators(one)[:, column] for one in (self.labels, self.predicted)
        )
        margins = self.margins.reshape(len(labels), -1)[:, column]
        return Answers(labels, margins, predicted.astype(bool), self.groups)


@dataclass(frozen=True)
class Measure:
    """A way to score a model on labelled images.

    It is written for two classes. With more classes or with many labels, it is the mean over those
    that some image has, each against the rest.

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
    among_classes: Callable[[Any, Any], Any] | None = None
    """What a measure of counts is among many classes, if it is not that mean. It takes the true
    positives and the numbers of images of each class, `[..., classes]`."""
    of_all_columns: Callable[[Answers, ImageWeights], Floats] | None = None
    """If it is given, it takes the place of `function` and of the mean, for any target."""
    is_users: bool = False
    """Whether it is a function that a spec names. Each resample then costs a call of it."""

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
        if self.of_all_columns:
            return self.of_all_columns(answers, weights)
        target = answers.target
        labels = target.indicators(answers.labels)
        if self.count_function:
            correct = target.indicators(answers.predicted) == labels
            table = counts.weighted(labels, correct, weights)
            return self.of_table(table, target)

        columns = zip(labels.T, answers.margins.reshape(labels.shape).T, strict=True)
        values = np.column_stack([self.function(*column, weights) for column in columns])
        return counts.mean_over_present(values, weights @ labels.astype(weights.dtype))

    def of(self, confusion: Counts) -> float:
        """Return a measure of counts."""
        table = np.array(confusion.by_column, float).T
        return float(self._of_columns(table, isinstance(confusion, ClassConfusion)))

    def of_table(self, table: Floats, target: Target) -> Floats:
        """Return a measure of counts from what `counts.weighted` gives for a target's columns."""
        return self._of_columns(table, target.is_exclusive and len(target.columns) > 1)

    def _of_columns(self, table: Floats, are_classes: bool) -> Floats:
        """Return a measure of counts from a table of `[4, ..., columns]`."""
        assert self.count_function
        tp, fn, fp, tn = table
        if are_classes and self.among_classes:
            return np.asarray(self.among_classes(tp, tp + fn))
        return counts.mean_over_present(self.count_function(tp, fn, fp, tn), tp + fn)


MEASURES: Registry[Measure] = Registry("measures")


def measure_names(*splits: str) -> list[str]:
    """Return every measure's name on each of some splits, such as `val_auc`."""
    return [f"{split}_{name}" for split in splits for name in MEASURES]


def count_measures(confusion: Counts) -> dict[str, float]:
    """Return the measures that follow from some counts."""
    of_counts = {name: measure for name, measure in MEASURES.items() if measure.count_function}
    if isinstance(confusion, Confusion):  # A large search asks this for every run.
        return {name: float(one.count_function(*confusion)) for name, one in of_counts.items()}  # type: ignore[misc]
    return {name: measure.of(confusion) for name, measure in of_counts.items()}
