"""Every family and backend on many classes and on many labels."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from privtune.dataset.measures import count_measures
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from own_support import configs_of, own_module
from support import small_dataset, with_classes, with_labels
from training_support import assert_same_bits

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KINDS = {"classes": with_classes, "labels": with_labels}


def examples_of(kind, **sizes):
    return Examples.of(KINDS[kind](small_dataset(**sizes)), ["scenes"])


def runs_of(model, **keys):
    keys = {"max_epochs": 2, "lr": 0.01, "batch_size": 14, "depth": 1} | keys
    losses = [{}, {"weighted_loss": True, "label_smoothing": 0.1}]
    return [Run(families()[model](**keys, **loss), seed) for seed, loss in enumerate(losses)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("model", "backend"),
    [
        *[(model, "stacked") for model in ("mlp", "s2p", "ga-mlp", "gnn")],
        *[(model, "numba") for model in ("mlp", "ga-mlp", "gnn")],
        pytest.param("mlp", "triton", marks=[pytest.mark.cuda] * (DEVICE == "cuda")),
    ],
)
def test_each_backend_equals_the_plain_module(kind, model, backend):
    examples, runs = examples_of(kind, train=25, held_out=9), runs_of(model)
    device = DEVICE if backend == "triton" else "cpu"
    plain = train(runs, examples, dtype=torch.float64, backend="plain")
    for fast, slow in zip(
        train(runs, examples, device, torch.float64, backend), plain, strict=True
    ):
        assert (fast.backend, slow.backend) == (backend, "plain")
        for name, curve in slow.curves.items():
            assert fast.curves[name] == pytest.approx(curve, abs=1e-7), name
        np.testing.assert_allclose(fast.margins["test"], slow.margins["test"], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_has_the_same_bits_in_any_stacked_pack(kind):
    examples, runs = examples_of(kind), runs_of("mlp", batch_norm=True)
    assert_same_bits(train(runs, examples)[1], train(runs[1:], examples)[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "keys",
    [
        {"model": "mlp", "lr": 0.02, "max_epochs": 12, "weighted_loss": True},
        {"model": "svm", "input": "entities", "c": 1},
        *[{"model": model, "c": 1} for model in ("logistic", "gmmf", "dmfp")],
    ],
    ids=lambda keys: keys["model"],
)
def test_a_family_learns_and_its_measures_are_scikit_learns(kind, keys):
    examples = examples_of(kind)
    (config,) = configs_of(**keys, tune_threshold=True)
    (result,) = train([Run(config, 0)], examples)
    found = {f"test_{name}": value for name, value in count_measures(result.test).items()}
    found |= result.score_measures
    assert found["test_auc"] > 0.85

    target, labels = examples.target, examples.labels[examples.splits == 2]
    probabilities = target.probabilities(result.margins["test"])
    predicted = target.decide(result.margins["test"], result.logit_threshold)
    if kind == "classes":
        expected = {
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "accuracy": metrics.accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
            "loss": metrics.log_loss(labels, probabilities / probabilities.sum(1, keepdims=True)),
        }
    else:
        # The other two labels have no positive test image.
        labels, predicted, probabilities = labels[:, :2], predicted[:, :2], probabilities[:, :2]
        expected = {"average_precision": metrics.average_precision_score(labels, probabilities)}
    expected["f1"] = metrics.f1_score(labels, predicted, average="macro")
    assert {name: found[f"test_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["person-rule", "all-private", "gpa"])
def test_a_family_of_two_classes_says_why_it_is_skipped(model):
    reason = families()[model]().lacking(examples_of("labels"))
    assert reason == f"{model} tells two classes apart, and the dataset has 4 labels"


def test_a_users_module_is_told_the_number_of_logits():
    examples = examples_of("classes")
    told = own_module("outputs", body="return super().forward(x)[:, [0] * self.given['outputs']]")
    (result,) = train([Run(configs_of(model=told, max_epochs=1)[0], 0)], examples)
    assert result.margins["val"].shape == (60, 3)
    with pytest.raises(ValueError, match=r"not \[images, 3\].*`outputs`"):
        train([Run(configs_of(model=own_module(), max_epochs=1)[0], 0)], examples)
