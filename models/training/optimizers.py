"""The optimisers. The fast forms write their steps themselves, with the constants from here."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import nn

from privtune.models.config import Config

ADAM_BETA2 = 0.999
"""Adam's first beta is the key `momentum`."""
ADAM_EPS = 1e-8


def _adam(
    kind: type[torch.optim.Adam], parameters: Iterable[nn.Parameter], config: Config
) -> torch.optim.Optimizer:
    betas = (float(config.get_setting("momentum")), ADAM_BETA2)
    return kind(parameters, config.lr, betas, ADAM_EPS, config.weight_decay, fused=True)


def _sgd(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    momentum = config.get_setting("momentum")
    return torch.optim.SGD(parameters, config.lr, momentum, weight_decay=config.weight_decay)


OPTIMIZERS: dict[str, Callable[[Iterable[nn.Parameter], Config], torch.optim.Optimizer]] = {
    "adam": partial(_adam, torch.optim.Adam),
    "adamw": partial(_adam, torch.optim.AdamW),
    "sgd": _sgd,
}


def make_optimizer(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    """Return the optimiser of a plain module. The schedule sets its rate before each epoch."""
    return OPTIMIZERS[config.get_setting("optimizer")](parameters, config)
