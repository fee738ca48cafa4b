"""The benchmarks' `torch.func.vmap` peer follows the same protocol as their plain loop."""

import pytest
import torch
from ensemble import train_ensemble
from plain import tensors, train_plain

from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.pack import initial_module

from support import small_dataset


@pytest.mark.parametrize(
    "keys",
    [
        {"weighted_loss": True, "label_smoothing": 0.1, "weight_decay": 0.01},
        {"optimizer": "sgd", "batch_norm": True},
    ],
)
def test_each_seed_trains_as_in_the_plain_loop(keys):
    config = MLP(depth=1, lr=0.01, batch_size=81, patience=0, max_epochs=20, **keys)
    runs = [Run(config, seed) for seed in range(3)]
    inputs = prepare(config.features(), Examples.of(small_dataset()))
    data = tensors(inputs, dtype=torch.float64)

    results = train_ensemble([initial_module(run, inputs).double() for run in runs], runs, data)
    assert len({result.epochs for result in results}) > 1
    for run, result in zip(runs, results, strict=True):
        plain = train_plain(initial_module(run, inputs).double(), run, data)
        torch.testing.assert_close(result.curves, plain.curves, rtol=0, atol=1e-8)
        assert result.best_epoch == plain.best_epoch
        assert result.test_balanced_accuracy == plain.test_balanced_accuracy
