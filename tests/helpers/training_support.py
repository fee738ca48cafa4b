"""Helpers for comparing one training with another."""

import pytest
import torch
from torch import nn

from privtune.models import randomness

ON_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def in_each_form(packs, examples, gpu=True):
    """Parametrise a test over a pack's `name`, and the `device` fixture for each form it has."""
    cases = []
    for name, runs in packs.items():
        stacking = runs[0].config.stacking(examples)
        cases.append((name, "cpu"))
        if stacking and stacking.compiled:
            cases.append((name, "uncompiled"))
        if gpu:
            cases += [pytest.param(name, way, marks=ON_GPU) for way in ("cuda", "captured")]
    return pytest.mark.parametrize(("name", "device"), cases, indirect=["device"])


class KeyedDropout(nn.Module):
    """Dropout with the masks that the seed decides."""

    def __init__(self, run, layer, batch):
        super().__init__()
        self.run = run
        self.layer = layer
        self.batch = batch

    def forward(self, x):
        if not self.training or not self.run.config.dropout:
            return x
        # With a part for each privacy node, the two parts of a unit are next to each other.
        by_unit = x.movedim(-1, 1)
        p = self.run.config.dropout
        images = randomness.image_keys(self.run.seed, self.batch["epoch"], self.batch["at"].stop)
        images = images[self.batch["at"]][: len(x)]
        units = randomness.unit_keys(self.run.seed, self.layer, by_unit[0].numel())
        keys = torch.from_numpy(images)[:, None], torch.from_numpy(units)
        kept = randomness.dropout_mask(*keys, randomness.dropout_threshold(p)).view(by_unit.shape)
        return x * kept.movedim(1, -1) / (1 - p)


class SharedKeyedDropout(KeyedDropout):
    """A `Perceptron` calls its one dropout on the input, and then after each hidden layer."""

    def __init__(self, run, batch):
        super().__init__(run, -1, batch)

    def forward(self, x):
        self.layer = (self.layer + 1) % (self.run.config.depth + 1)
        return super().forward(x)


def assert_same_training(result, plain):
    assert (result.epochs, result.best_epoch) == (plain.epochs, plain.best_epoch)
    assert result.curves["lr"] == pytest.approx(plain.curves["lr"], rel=1e-12, abs=0)
    for name, curve in plain.curves.items():
        assert result.curves[name] == pytest.approx(curve, abs=1e-8), name
    assert result.test.balanced_accuracy == pytest.approx(plain.test_balanced_accuracy)


def assert_same_bits(one, other):
    assert (one.curves, one.val, one.test) == (other.curves, other.val, other.test)
    torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)
