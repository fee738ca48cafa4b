"""Which form trains a configuration, and what happens to a key that no fast form knows."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from plain import tensors, train_plain
from torch import nn

from privtune.models.backends.stacked.perceptron import StackedPerceptron
from privtune.models.catalog import family_of
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gnn import GNN
from privtune.models.families.gpa import GPA
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.networks.layers import ACTIVATIONS
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.optimizers import OPTIMIZERS
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import plan_packs
from privtune.models.training.protocol import SCHEDULES, Schedule
from privtune.models.training.trainer import Training, train

from support import small_dataset
from training_support import assert_same_bits, assert_same_training

EXAMPLES = Examples.of(small_dataset(), ["scenes"])


def backend_of(config, device="cpu"):
    return Training([Run(config, 1)], EXAMPLES, device).backend


def with_key(family, name, default):
    """Return a family with one more key, as a developer would add it."""
    namespace = {"__annotations__": {name: type(default)}, name: default}
    return dataclass(frozen=True)(type(family.__name__, (family,), namespace))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (MLP(), "numba"),
        (MLP(width=256, confidence=True, weight_decay=0.1), "numba"),
        (MLP(optimizer="sgd", activation="gelu", label_smoothing=0.1), "numba"),
        (MLP(momentum=0.5, schedule="cosine", patience=3, monitor="val_auc"), "numba"),
        (GAMLP(optimizer="adamw", activation="tanh"), "numba"),
        (GPA(privacy_features="zero", optimizer="sgd", activation="silu"), "numba"),
        (MLP(width=257), "stacked"),
        (MLP(dropout=0.1), "numba"),
        (MLP(batch_norm=True), "stacked"),
        (MLP(input="entities+scenes"), "stacked"),
        (GAMLP(transform=True, pooling="mean"), "numba"),
        (S2P(depth=1), "stacked"),
        (GPA(privacy_features="zero"), "numba"),
        (GNN(), "numba"),
        (GNN(conv="gated", width=5), "plain"),
    ],
)
def test_a_cpu_takes_the_fastest_form_that_supports_the_configuration(config, expected):
    assert backend_of(config) == expected


@pytest.mark.parametrize("device", ["uncompiled"], indirect=True)
@pytest.mark.parametrize("family", [MLP, GAMLP])
def test_the_uncompiled_tests_reach_the_batched_form(family, device):
    assert backend_of(family(), device) == "stacked"


@pytest.mark.parametrize("family", [MLP, GAMLP, S2P, GPA])
def test_a_new_key_keeps_the_fast_form_at_its_default_alone(family):
    extended = with_key(family, "novelty", 0.0)
    assert extended().stacking(EXAMPLES) == family().stacking(EXAMPLES) is not None
    assert extended(novelty=0.1).stacking(EXAMPLES) is None

    with_other_default = with_key(extended, "novelty", 0.1)
    assert with_other_default().stacking(EXAMPLES) is None


def test_a_key_that_only_the_stacked_form_declares_gets_packs_of_its_own(monkeypatch):
    monkeypatch.setitem(StackedPerceptron.supported, "novelty", {0, 1})
    family = with_key(MLP, "novelty", 0)
    names = [backend_of(family(novelty=value)) for value in (0, 1, 2)]
    assert names == ["numba", "stacked", "plain"]

    runs = [Run(family(novelty=value), seed) for value in (0, 1, 2) for seed in (1, 2)]
    assert sorted(len(pack) for pack in plan_packs(runs, EXAMPLES)) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        (MLP, {}),
        (GAMLP, {"batch_norm": False}),
        (S2P, {"depth": 1}),
        (GPA, {"privacy_features": "zero", "dropout": 0}),
        (GNN, {"conv": "gin"}),
    ],
)
def test_a_new_activation_is_one_entry(family, keys, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "elu", nn.ELU)
    run = Run(with_key(family, "activation", "relu")(activation="elu", max_epochs=2, **keys), 1)
    inputs = prepare(run.config.features(), EXAMPLES)
    module = initial_module(run, inputs).double()
    layers = {type(layer) for layer in module.modules()}
    assert nn.ELU in layers
    assert nn.ReLU not in layers

    (result,) = train([run], EXAMPLES, dtype=torch.float64)
    assert_same_training(result, train_plain(module, run, tensors(inputs, dtype=torch.float64)))


def test_a_new_optimizer_is_one_entry(monkeypatch):
    monkeypatch.setitem(OPTIMIZERS, "descent", lambda parameters, _: torch.optim.SGD(parameters))
    run = Run(S2P(optimizer="descent", lr=0.5, batch_size=1000, max_epochs=1), 1)
    (result,) = train([run], EXAMPLES)

    inputs = prepare(run.config.features(), EXAMPLES)
    module = initial_module(run, inputs)
    x, y = tensors(inputs)[0]
    nn.functional.cross_entropy(module(x), y).backward()
    expected = module.head.weight - 0.5 * module.head.weight.grad
    torch.testing.assert_close(result.weights["head.weight"], expected)


def test_a_new_schedule_keeps_the_fast_form_and_survives_a_checkpoint(monkeypatch):
    class Halving(Schedule):
        def update_lr(self):
            self.lr /= 2

    monkeypatch.setitem(SCHEDULES, "halving", Halving)
    run = Run(S2P(schedule="halving", lr=0.4, max_epochs=3), 1)
    (undisturbed,) = train([run], EXAMPLES)
    assert backend_of(run.config) == "stacked"
    assert undisturbed.curves["lr"] == [0.4, 0.2, 0.1]

    training = Training([run], EXAMPLES)
    training.epoch()
    saved = {run: Checkpoint.from_bytes(c.to_bytes()) for run, c in training.checkpoints()}
    resumed = Training([run], EXAMPLES, resumed=saved)
    assert_same_bits(*resumed.epoch(), *resumed.epoch(), undisturbed)


def test_a_users_module_may_have_an_activation_of_any_name():
    Path("own_settings.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self, inputs, activation='a'):\n"
        "        super().__init__(inputs, 2)\n"
    )
    config = family_of("own_settings:Net", [Path()])(max_epochs=2)
    (result,) = train([Run(config, 1)], EXAMPLES)
    assert (result.epochs, result.error) == (2, None)
