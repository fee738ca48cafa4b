import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

from privtune.core import InputError
from privtune.dataset.measures import Answers, measure_of

RANDOM = np.random.default_rng(0)
LABELS = (RANDOM.random((80, 3)) < 0.4).astype(np.int8)
MARGINS = (LABELS + RANDOM.normal(size=LABELS.shape)).round(1)


def expected(percent, labels, margins, weights=None):
    precision, recall, _ = precision_recall_curve(labels, margins, sample_weight=weights)
    return recall[precision >= percent / 100].max()


@pytest.mark.parametrize("percent", [1, 50, 75, 100])
def test_each_resample_has_the_value_of_scikit_learn(percent):
    weights = RANDOM.poisson(1, (20, 80))
    answers = Answers.at(0, LABELS[:, 0], MARGINS[:, 0])
    measure = measure_of(f"val_recall_at_precision_{percent}")
    values = measure.resampled(answers, (weights * 80 / 79).astype(np.float32))
    assert values == pytest.approx(
        [expected(percent, LABELS[:, 0], MARGINS[:, 0], row) for row in weights]
    )


def test_many_labels_get_the_mean():
    by_label = [expected(75, *column) for column in zip(LABELS.T, MARGINS.T, strict=True)]
    value = measure_of("recall_at_precision_75").value(Answers.at(0, LABELS, MARGINS))
    assert value == pytest.approx(np.mean(by_label))


def test_it_is_0_if_no_threshold_is_precise_enough():
    answers = Answers.at(0, np.array([0, 1], np.int8), np.array([1.0, -1.0]))
    assert measure_of("recall_at_precision_51").value(answers) == 0
    assert measure_of("recall_at_precision_50").value(answers) == 1


@pytest.mark.parametrize("percent", ["0", "101", "075", "7.5"])
def test_other_percentages_are_unknown(percent):
    with pytest.raises(InputError):
        measure_of(f"recall_at_precision_{percent}")
