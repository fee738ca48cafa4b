"""Stored runs of a user's module that has an argument with the name of a training key."""

import pytest

from privtune.models.inputs.examples import Examples
from privtune.models.stored_keys import restore_config, upgrade_keys

from own_support import built
from support import small_dataset

EXAMPLES = Examples.of(small_dataset(), [])
SOURCE = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, inputs, momentum=0.1):
        super().__init__(inputs, 2)
        self.momentum = momentum
"""
FORMAT_1 = {"model": "with_momentum:Net", "lr": 0.01}
FORMAT_2 = FORMAT_1 | {"optimizer": "sgd", "schedule": "cosine", "patience": 3}
FORMAT_2 |= {"monitor": "val_loss", "label_smoothing": 0.0}


@pytest.mark.parametrize(
    ("values", "chosen", "optimizer"),
    [
        (FORMAT_1 | {"momentum": 5}, {}, "adam"),
        (FORMAT_2 | {"momentum": 5}, {"training_momentum": 0.9}, "sgd"),
        (FORMAT_2 | {"momentum": 0.9}, {}, "sgd"),
    ],
)
def test_the_module_gets_the_stored_value_and_training_had_the_default(
    values, chosen, optimizer, tmp_path
):
    (tmp_path / "with_momentum.py").write_text(SOURCE)
    upgraded = upgrade_keys(values, chosen)
    assert (upgraded["momentum"], upgraded["optimizer"]) == (0.9, optimizer)
    assert upgrade_keys(upgraded, chosen) == upgraded

    for keys in (values, upgraded):
        config = restore_config(keys, [tmp_path])
        assert built(config, EXAMPLES).net.momentum == values["momentum"]
        assert (config.momentum, config.optimizer, config.lr) == (0.9, optimizer, 0.01)
