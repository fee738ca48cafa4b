"""The numbers of images by their labels and a model's decisions, for each kind of target."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Confusion(NamedTuple):
    """The counts of two classes, or of one column against the rest."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int

    @classmethod
    def of(cls, labels: NDArray[np.int8], predicted: NDArray[Any]) -> Self:
        tn, fp, fn, tp = np.bincount(2 * labels + predicted, minlength=4).tolist()
        return cls(tp, fn, fp, tn)

    @property
    def by_column(self) -> tuple["Confusion", ...]:
        return (self,)

    @property
    def balanced_accuracy(self) -> float:
        tp, fn, fp, tn = self
        return (tp / max(1, tp + fn) + tn / max(1, tn + fp)) / 2

    @property
    def collapsed(self) -> bool:
        """Whether every image got the same decision."""
        tp, fn, fp, tn = self
        return tp + fp == 0 or fn + tn == 0

    @property
    def positives(self) -> int:
        return self.true_positive + self.false_negative

    def as_labels(self) -> NDArray[np.int8]:
        """Return labels for so many images of each class, with the positive ones first."""
        return np.repeat(np.array([1, 0], np.int8), [self.positives, sum(self) - self.positives])

    def as_decisions(self, labels: NDArray[np.int8]) -> NDArray[np.int8]:
        """Return decisions with these counts, which are wrong on the first images of each class."""
        decisions = labels.copy()
        decisions[np.flatnonzero(labels == 1)[: self.false_negative]] = 0
        decisions[np.flatnonzero(labels == 0)[: self.false_positive]] = 1
        return decisions


@dataclass(frozen=True)
class ClassConfusion:
    matrix: tuple[tuple[int, ...], ...]
    """A row for each true class, and a column for each predicted one."""

    @classmethod
    def of(cls, labels: NDArray[np.int8], predicted: NDArray[Any], classes: int) -> Self:
        cells = np.bincount(classes * labels.astype(int) + predicted, minlength=classes**2)
        return cls(tuple(map(tuple, cells.reshape(classes, classes).tolist())))

    @property
    def by_column(self) -> tuple[Confusion, ...]:
        matrix = np.array(self.matrix)
        tp = matrix.diagonal()
        fn, fp = matrix.sum(axis=1) - tp, matrix.sum(axis=0) - tp
        table = np.column_stack([tp, fn, fp, matrix.sum() - tp - fn - fp])
        return tuple(map(Confusion._make, table.tolist()))

    @property
    def balanced_accuracy(self) -> float:
        recalls = [row[at] / sum(row) for at, row in enumerate(self.matrix) if any(row)]
        return sum(recalls) / len(recalls)

    @property
    def collapsed(self) -> bool:
        return all(column.collapsed for column in self.by_column)

    def as_labels(self) -> NDArray[np.int8]:
        return np.repeat(np.arange(len(self.matrix), dtype=np.int8), np.sum(self.matrix, axis=1))

    def as_decisions(self, labels: NDArray[np.int8]) -> NDArray[np.int8]:
        decisions = labels.copy()
        for label, row in enumerate(self.matrix):
            called = np.repeat(np.arange(len(row)), row)
            wrong = called[called != label]
            decisions[np.flatnonzero(labels == label)[: len(wrong)]] = wrong
        return decisions


@dataclass(frozen=True)
class LabelConfusions:
    by_column: tuple[Confusion, ...]

    @classmethod
    def of(cls, labels: NDArray[np.int8], predicted: NDArray[Any]) -> Self:
        tp = np.count_nonzero(labels & predicted, axis=0)
        fn, fp = np.count_nonzero(labels, axis=0) - tp, np.count_nonzero(predicted, axis=0) - tp
        table = np.column_stack([tp, fn, fp, len(labels) - tp - fn - fp])
        return cls(tuple(map(Confusion._make, table.tolist())))

    @property
    def balanced_accuracy(self) -> float:
        present = [one for one in self.by_column if one.positives]
        return float(np.mean([one.balanced_accuracy for one in present or self.by_column]))

    @property
    def collapsed(self) -> bool:
        return all(column.collapsed for column in self.by_column)

    def as_labels(self) -> NDArray[np.int8]:
        return np.column_stack([column.as_labels() for column in self.by_column])

    def as_decisions(self, labels: NDArray[np.int8]) -> NDArray[np.int8]:
        return np.column_stack(list(map(Confusion.as_decisions, self.by_column, labels.T)))


Counts = Confusion | ClassConfusion | LabelConfusions
