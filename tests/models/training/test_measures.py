import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from privtune.models.training.measures import Confusion


def test_the_s2p_row_of_table_5():
    measures = Confusion(284, 166, 166, 1180).measures()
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
    assert confusion.measures() == pytest.approx(expected)
    assert confusion.collapsed == (len(set(predicted)) == 1)
