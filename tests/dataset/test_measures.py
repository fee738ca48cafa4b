import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from privtune.dataset.measures import MEASURES, Answers

RNG = np.random.default_rng(0)
LABELS = (RNG.random(300) < 0.3).astype(np.int8)
MARGINS = (RNG.normal(size=300) + LABELS).round(1)  # Rounding makes ties.
WEIGHTS = RNG.poisson(1, (3, 300)).astype(float)
REFERENCES = {
    "auc": (metrics.roc_auc_score, MARGINS),
    "average_precision": (metrics.average_precision_score, MARGINS),
    "loss": (metrics.log_loss, expit(MARGINS)),
    "balanced_accuracy": (metrics.balanced_accuracy_score, MARGINS > 0.5),
    "accuracy": (metrics.accuracy_score, MARGINS > 0.5),
    "precision": (metrics.precision_score, MARGINS > 0.5),
    "f1": (metrics.f1_score, MARGINS > 0.5),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_each_measure_is_scikit_learns(name):
    reference, predicted = REFERENCES[name]
    expected = [reference(LABELS, predicted, sample_weight=weights) for weights in WEIGHTS]
    answers = Answers.at(0.5, LABELS, MARGINS)
    assert MEASURES[name].resampled(answers, WEIGHTS) == pytest.approx(expected)


def test_a_model_with_one_answer_is_as_good_as_chance():
    expected = {"auc": 0.5, "average_precision": LABELS.mean(), "loss": np.log(2)}
    answers = Answers.at(0, LABELS, np.zeros(300))
    assert {name: MEASURES[name].value(answers) for name in expected} == pytest.approx(expected)
