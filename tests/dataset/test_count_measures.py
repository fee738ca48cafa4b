import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from privtune.dataset.measures import Confusion, count_measures
from privtune.dataset.target import Target


def test_the_s2p_row_of_table_5():
    measures = count_measures(Confusion(284, 166, 166, 1180))
    shown = [round(100 * measures[name], 2) for name in ("recall", "balanced_accuracy", "accuracy")]
    assert shown == [63.11, 75.39, 81.51]


@given(st.lists(st.booleans(), min_size=7, max_size=7))
def test_the_measures_are_scikit_learns(predicted):
    labels, predicted = np.array([1, 1, 1, 0, 0, 0, 0], np.int8), np.array(predicted)
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "accuracy": metrics.accuracy_score(labels, predicted),
    }
    by_class = metrics.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for name, (negative, positive) in zip(("precision", "recall", "f1"), by_class[:3], strict=True):
        expected |= {name: positive, f"{name}_negative": negative}
    confusion = Confusion.of(labels, predicted)
    assert count_measures(confusion) == pytest.approx(expected)
    assert confusion.collapsed == (len(set(predicted)) == 1)


@given(st.lists(st.integers(-4, 4), min_size=7, max_size=7))
def test_the_tuned_threshold_is_the_best_point_of_scikit_learns_roc_curve(margins):
    labels = np.array([1, 1, 1, 0, 0, 0, 0], np.int8)
    margins = np.array(margins) + 0.5
    false_positive_rate, recall, _ = metrics.roc_curve(labels, margins, drop_intermediate=False)
    # The curve's two ends give all images one class. They are no candidates, unless 0 is there.
    on_curve = ((recall + 1 - false_positive_rate) / 2)[1:-1]
    best = max([*on_curve, metrics.balanced_accuracy_score(labels, margins > 0)])

    threshold = Target.of("np").best_logit_threshold(labels, margins)
    assert metrics.balanced_accuracy_score(labels, margins > threshold) == pytest.approx(best)
