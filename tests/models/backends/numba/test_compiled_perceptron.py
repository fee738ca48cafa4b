"""The compiled MLP with dropout on inputs in which an absent entity is not 0."""

import pytest
import torch
from plain import tensors, train_plain

from privtune.models.backends.numba import forms
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.features import prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.trainer import Training, train

from sources_support import examples_with_every_source
from training_support import KeyedDropout, assert_same_bits, assert_same_training

EXAMPLES = examples_with_every_source(scenes=45)


def pack(**common):
    members = [
        {"dropout": 0.5, "depth": 1, "max_epochs": 5},
        {"dropout": 0.1, "depth": 3, "max_epochs": 3, "weight_decay": 0.01},
        {"dropout": 0.8, "depth": 2, "max_epochs": 4, "weighted_loss": True},
    ]
    return [Run(MLP(lr=0.01, **member | common), seed) for seed, member in enumerate(members)]


# The sizes leave groups of 4 and blocks of 32 partly filled, and need strips of both widths.
PACKS = {
    "z-scored": pack(normalize="zscore", width=70, batch_size=70),
    "a last batch of one": pack(normalize="pooled", width=5, batch_size=32, confidence=True),
    "few entities": pack(normalize="zscore", width=32, top_entities=3, activation="gelu"),
    "beside tags": pack(normalize="zscore", width=20, input="entities+tags", batch_size=7),
    "not normalised": pack(normalize="none", width=20),
}


class DropoutOfEachLayer(KeyedDropout):
    def forward(self, x):
        self.layer = (self.layer + 1) % (self.run.config.depth + 1)
        return super().forward(x)


def train_alone(run):
    inputs, batch = prepare(run.config.features(), EXAMPLES), {}
    module = initial_module(run, inputs).double()
    module.dropout = DropoutOfEachLayer(run, -1, batch)
    data = tensors(inputs, dtype=torch.float64)
    return train_plain(module, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))


def checkpoints_after_two_epochs(runs, dtype):
    training = Training(runs, EXAMPLES, dtype=dtype)
    assert training.epoch() + training.epoch() == []
    return {run: checkpoint.to_bytes() for run, checkpoint in training.checkpoints()}


def resume(run, saved, dtype):
    training = Training([run], EXAMPLES, dtype=dtype, resumed={run: Checkpoint.from_bytes(saved)})
    while not (ended := training.epoch()):
        pass
    return ended[0]


@pytest.mark.parametrize("name", PACKS)
def test_each_member_trains_as_its_plain_module_does(name):
    assert PACKS[name][0].config.stacking(EXAMPLES).compiled
    for result in train(PACKS[name], EXAMPLES, dtype=torch.float64):
        plain = train_alone(result.run)
        assert_same_training(result, plain)
        torch.testing.assert_close(result.weights, dict(plain.weights), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", PACKS)
def test_a_run_has_the_same_bits_alone_and_after_a_checkpoint(name):
    saved = checkpoints_after_two_epochs(PACKS[name], torch.float32)
    for result in train(PACKS[name], EXAMPLES):
        assert_same_bits(result, *train([result.run], EXAMPLES))
        assert_same_bits(result, resume(result.run, saved[result.run], torch.float32))


def test_a_run_goes_on_from_a_checkpoint_of_the_stacked_form(monkeypatch):
    run = PACKS["z-scored"][0]
    with monkeypatch.context() as patch:
        patch.setattr(forms, "DEVICES", ())
        saved = checkpoints_after_two_epochs([run], torch.float64)
    assert_same_training(resume(run, saved[run], torch.float64), train_alone(run))
