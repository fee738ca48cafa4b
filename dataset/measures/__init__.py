"""The measures. A new one is a function and a line below, or an entry point of another package."""

import math
from dataclasses import replace

from privtune.dataset.confusion import Confusion, Counts
from privtune.dataset.measures import counts, scores
from privtune.dataset.measures.measure import (
    MEASURES,
    SHARE,
    Answers,
    Floats,
    ImageWeights,
    Measure,
    count_measures,
    measure_names,
)
from privtune.dataset.measures.names import (
    declare_users_measures,
    measure_of,
    recall_at_precision,
    users_measure,
)

__all__ = [
    "MEASURES",
    "SHARE",
    "Answers",
    "Confusion",
    "Counts",
    "Floats",
    "ImageWeights",
    "Measure",
    "count_measures",
    "declare_users_measures",
    "measure_names",
    "measure_of",
    "recall_at_precision",
    "users_measure",
]


def _register(measure: Measure) -> None:
    MEASURES.register(measure.name, measure)


def _of_the_negative_class(name: str) -> Measure:
    """Return a measure of counts with the two classes swapped."""
    measure = MEASURES[name]
    count_function = measure.count_function
    assert count_function
    return Measure.of_counts(
        f"{name}_negative",
        lambda tp, fn, fp, tn: count_function(tn, fp, fn, tp),
        title=f"negative-class {measure.title or name}",
    )


def _loss_of_all_columns(answers: Answers, weights: ImageWeights) -> Floats:
    return scores.loss(answers.labels, answers.margins, weights)


# The tables have their columns in this order.
_BALANCED_ACCURACY = Measure.of_counts("balanced_accuracy", counts.balanced_accuracy)
_register(replace(_BALANCED_ACCURACY, among_classes=counts.mean_recall))
_ACCURACY = Measure.of_counts("accuracy", counts.accuracy)
_register(replace(_ACCURACY, among_classes=counts.share_correct))
_register(Measure.of_counts("precision", counts.precision))
_register(Measure.of_counts("recall", counts.recall))
_register(Measure.of_counts("f1", counts.f1, title="F1"))
_register(_of_the_negative_class("precision"))
_register(_of_the_negative_class("recall"))
_register(_of_the_negative_class("f1"))
_register(Measure("auc", scores.auc, bounds=SHARE, title="AUC"))
_register(Measure("average_precision", scores.average_precision, bounds=SHARE))
_LOSS = Measure("loss", scores.loss, higher_is_better=False, bounds=(0, math.inf))
_register(replace(_LOSS, of_all_columns=_loss_of_all_columns))
