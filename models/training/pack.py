"""What the trainer asks of the runs that it trains together."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.features import Inputs
from privtune.models.randomness import seeded
from privtune.models.stacked.stack import Weights


class Pack(Protocol):
    """Members that take their steps together. The protocol itself is the trainer's."""

    runs: list[Run]
    """The members, in the pack's own order."""

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        """Train each member at its rate, and return its mean batch loss, `[members]`."""

    def margins(self, rows: Indices) -> Tensor:
        """Return the positive logit minus the negative one, `[members, rows]`."""

    def weights(self, member: int) -> Weights:
        """Return a copy of a member's weights, as its plain module names them."""

    def optimiser(self, member: int) -> Weights:
        """Return a copy of what Adam knows of a member."""

    def resume(self, member: int, optimiser: Weights) -> None:
        """Give that back. All members must be at the same step."""

    def keep(self, members: Sequence[int]) -> None:
        """Go on with these members only. At least one stays."""


def pack_key(run: Run, examples: Examples) -> Hashable:
    """Return a value that is equal for runs that can share a pack."""
    config, stacking = run.config, run.config.stacking(examples)
    if stacking is None:
        return run
    batches = config.features(), config.batch_size, run.fold
    # A repeat is there to show that a training repeats, so it shares nothing with the first.
    return config.model, stacking.key, batches, run.repeat


def initial_module(run: Run, inputs: Inputs) -> nn.Module:
    """Build a run's module on the CPU, so that every device starts from the same weights."""
    with seeded(run.seed):
        return run.config.build(inputs.encoder)


def cross_entropy(margins: Tensor, mass: Tensor, target: Tensor) -> Tensor:
    """Sum the loss over the last axis, whose slots weigh `mass`, `target` of it positive."""
    # torch's softplus rounds differently in the tail of a tensor; these three never do.
    softplus = margins.clamp(min=0) + torch.log1p(torch.exp(-margins.abs()))
    return (mass * softplus - target * margins).sum(-1)
