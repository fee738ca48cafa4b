"""How the search's model does on each class or label of the test split."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from privtune.dataset.confusion import ClassConfusion, Confusion
from privtune.dataset.measures import MEASURES
from privtune.dataset.target import Target
from privtune.results.report.contents.model_run import ImageScores
from privtune.results.store.records import Record


@dataclass(frozen=True)
class ConfusionMatrix:
    classes: tuple[str, ...]
    """Of two classes, the positive one is first."""
    rows: tuple[tuple[int, ...], ...]
    """A row for each true class, and a column for each predicted one."""

    @classmethod
    def of(cls, target: Target, record: Record) -> Self | None:
        """Return None for many labels, which have no such matrix."""
        counts = record.test
        if isinstance(counts, Confusion):
            return cls(target.classes[::-1], (counts[:2], counts[2:]))
        return cls(target.classes, counts.matrix) if isinstance(counts, ClassConfusion) else None

    @property
    def recalls(self) -> list[float]:
        """A class without images has none, which is NaN."""
        return [row[at] / sum(row) if any(row) else math.nan for at, row in enumerate(self.rows)]

    @property
    def precisions(self) -> list[float]:
        columns = zip(*self.rows, strict=True)
        return [column[at] / max(1, sum(column)) for at, column in enumerate(columns)]

    @property
    def mistakes(self) -> int:
        return sum(sum(row) - row[at] for at, row in enumerate(self.rows))


class LabelScore(NamedTuple):
    label: str
    images: int
    """How many test images have the label."""
    chance: float
    """Their share, which is the average precision of guessing."""
    average_precision: float
    """It is NaN if the folder has lost the run's scores."""
    threshold: float
    recall: float
    precision: float


def label_scores(target: Target, record: Record, scores: ImageScores | None) -> list[LabelScore]:
    """Return a row for each label that some test image has, the lowest average precision first."""
    assert record.test is not None, "a finished run has been measured on the test split"
    thresholds = np.broadcast_to(Target.probabilities(record.logit_threshold or 0), target.shape)
    rows = []
    for column, counts in enumerate(record.test.by_column):
        if not counts.positives:
            continue
        average_precision = math.nan
        if scores:
            average_precision = MEASURES["average_precision"].value(
                scores.answers.of_column(column)
            )
        rows.append(
            LabelScore(
                label=target.columns[column],
                images=counts.positives,
                chance=counts.positives / sum(counts),
                average_precision=average_precision,
                threshold=float(thresholds[column]),
                recall=MEASURES["recall"].of(counts),
                precision=MEASURES["precision"].of(counts),
            )
        )
    return sorted(rows, key=lambda row: row.average_precision) if scores else rows
