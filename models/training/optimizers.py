"""The optimisers. The fast forms write Adam's step themselves, with the constants from here."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

from privtune.models.config import Config

ADAM_BETAS = (0.9, 0.999)
ADAM_EPS = 1e-8


def _adam(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    return torch.optim.Adam(
        parameters, config.lr, ADAM_BETAS, ADAM_EPS, config.weight_decay, fused=True
    )


OPTIMIZERS: dict[str, Callable[[Iterable[nn.Parameter], Config], torch.optim.Optimizer]] = {
    "adam": _adam,
}


def make_optimizer(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    """Return the optimiser of a plain module. The schedule sets its rate before each epoch."""
    return OPTIMIZERS[config.get_setting("optimizer")](parameters, config)
