"""Panels of one run on the test split: its ROC, precision-recall and calibration curves."""

import numpy as np
from matplotlib.axes import Axes

from privtune.results.report.contents.model_run import ImageScores, gives_probabilities
from privtune.results.report.figures.style import BLUE, RED
from privtune.results.report.text import with_unit
from privtune.results.store.records import Record

_TICKS = (0, 25, 50, 75, 100)
_GUIDE = "#777777"


def draw_roc(axes: Axes, scores: ImageScores, record: Record) -> None:
    false_positive_rate, recall = scores.roc()
    measures = record.measures()
    axes.plot([0, 100], [0, 100], ":", color=_GUIDE)
    axes.plot(100 * false_positive_rate, 100 * recall, color=BLUE)
    _mark_threshold(axes, 1 - measures["test_recall_negative"], measures["test_recall"])
    title = f"ROC (AUC {with_unit(measures['test_auc'], 'auc')})"
    _frame(axes, title, "false positive rate (%)", "recall (%)")


def draw_precision_recall(axes: Axes, scores: ImageScores, record: Record) -> None:
    recall, precision = scores.precision_recall()
    measures = record.measures()
    axes.axhline(100 * scores.answers.labels.mean(), linestyle=":", color=_GUIDE)
    # The area under these steps is the average precision.
    x = 100 * np.append(0, recall)
    y = 100 * np.append(precision[0], precision)
    axes.plot(x, y, color=BLUE, drawstyle="steps-pre")
    # A run that calls no image positive has no precision to mark.
    if scores.answers.predicted.any():
        _mark_threshold(axes, measures["test_recall"], measures["test_precision"])
    area = with_unit(measures["test_average_precision"], "average_precision")
    _frame(axes, f"Precision-recall (AP {area})", "recall (%)", "precision (%)")


def draw_calibration(axes: Axes, scores: ImageScores, record: Record) -> None:
    predicted, observed, sizes = scores.calibration()
    axes.plot([0, 100], [0, 100], ":", color=_GUIDE)
    axes.plot(100 * predicted, 100 * observed, color=BLUE, linewidth=1)
    areas = 8 + 120 * sizes / sizes.max()
    axes.scatter(100 * predicted, 100 * observed, areas, color=BLUE, clip_on=False)
    if gives_probabilities(record):
        title = f"Calibration (loss {with_unit(record.measures()['test_loss'], 'loss')})"
        x_label = "predicted probability (%)"
    else:
        title = "Calibration (not probabilities)"
        x_label = "logistic function of the score (%)"
    _frame(axes, title, x_label, "positive images (%)")


def _mark_threshold(axes: Axes, x: float, y: float) -> None:
    axes.plot(100 * x, 100 * y, "D", color=RED, markersize=5, clip_on=False)


def _frame(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xticks=_TICKS, yticks=_TICKS)
    axes.set(xlim=(-2, 102), ylim=(-2, 102))
    axes.grid(alpha=0.25)
