"""The optimisers of the plain path, which are torch's. The fast forms follow `update_rules`."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import nn

from privtune.models.config import Config, Weights
from privtune.models.update_rules import ADAM_BETA2, ADAM_EPS

_MOMENT_ORDERS = {"exp_avg": 0, "exp_avg_sq": 1, "momentum_buffer": 0}
"""Where a fast form keeps each of the moments that torch's optimisers name."""


def _adam(
    kind: type[torch.optim.Adam], parameters: Iterable[nn.Parameter], config: Config
) -> torch.optim.Optimizer:
    betas = (float(config.momentum), ADAM_BETA2)
    return kind(parameters, config.lr, betas, ADAM_EPS, config.weight_decay, fused=True)


def _sgd(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, config.lr, config.momentum, weight_decay=config.weight_decay)


OPTIMIZERS: dict[str, Callable[[Iterable[nn.Parameter], Config], torch.optim.Optimizer]] = {
    "adam": partial(_adam, torch.optim.Adam),
    "adamw": partial(_adam, torch.optim.AdamW),
    "sgd": _sgd,
}


def make_optimizer(parameters: Iterable[nn.Parameter], config: Config) -> torch.optim.Optimizer:
    """Return the optimiser of a plain module. The schedule sets its rate before each epoch."""
    return OPTIMIZERS[config.optimizer](parameters, config)


def as_stacked_state(state: Weights, module: nn.Module) -> Weights:
    """Return a checkpoint's optimiser state as the fast forms name it, whichever pack wrote it.

    A run changes its form when it goes on with another device or release. A fast form writes
    `steps` and `0.head.bias`, where the plain path writes `3.step` and `3.exp_avg`. What the plain
    path never made, such as a second moment for SGD, is left out.
    """
    if "steps" in state:
        return state

    names = [name for name, _ in module.named_parameters()]
    stacked = {}
    for stored_name, tensor in state.items():
        parameter, kind = stored_name.split(".")
        if kind == "step":
            stacked["steps"] = tensor
        else:
            stacked[f"{_MOMENT_ORDERS[kind]}.{names[int(parameter)]}"] = tensor
    return stacked


def as_plain_state(state: Weights, module: nn.Module, config: Config) -> Weights:
    """Return a checkpoint's optimiser state as the plain path names it, whichever pack wrote it."""
    if "steps" not in state:
        return state

    is_sgd = config.optimizer == "sgd"
    plain = {}
    for parameter, (name, _) in enumerate(module.named_parameters()):
        if f"0.{name}" not in state:  # it is frozen
            continue
        for kind in ("momentum_buffer",) if is_sgd else ("exp_avg", "exp_avg_sq"):
            plain[f"{parameter}.{kind}"] = state[f"{_MOMENT_ORDERS[kind]}.{name}"].contiguous()
        if not is_sgd:
            plain[f"{parameter}.step"] = state["steps"].clone()
    return plain
