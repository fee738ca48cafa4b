"""What the trainer asks of the runs that it trains together."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from privtune.models.config import Run, Weights
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.features import Inputs
from privtune.models.randomness import seeded


class Pack(Protocol):
    """Runs that take their steps together. The trainer decides their rates and when they stop."""

    runs: list[Run]
    """The members, in the pack's own order."""

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        """Train each member at its rate, and return its mean batch loss, `[members]`."""

    def margins(self, rows: Indices) -> Tensor:
        """Return the positive logit minus the negative one, `[members, rows]`."""

    def weights(self, member: int) -> Weights:
        """Return a copy of a member's weights, as its plain module names them."""

    def optimiser(self, member: int) -> Weights:
        """Return a copy of a member's optimiser state."""

    def resume(self, member: int, optimiser: Weights) -> None:
        """Restore a member's optimiser state. All members must be at the same step."""

    def keep(self, members: Sequence[int]) -> None:
        """Go on with these members only. At least one stays."""


def pack_key(run: Run, examples: Examples) -> Hashable:
    """Return a value that is equal for runs that can share a pack."""
    config = run.config
    stacking = config.stacking(examples)
    if stacking is None:
        return run  # a plain module trains alone

    form = stacking.key, stacking.compiled is not None
    batches = config.features(), config.batch_size, run.fold
    # A stacked pack applies one activation, and takes one fused step, for all of its members.
    settings = config.activation, config.optimizer, config.momentum
    # A repeat is there to show that a training repeats, so it shares nothing with the first.
    return config.model, form, batches, settings, run.repeat


def initial_module(run: Run, inputs: Inputs) -> nn.Module:
    """Build a run's module on the CPU, so that every device starts from the same weights."""
    with seeded(run.seed):
        return run.config.build(inputs.encoder)


def cross_entropy(margins: Tensor, loss_weights: Tensor, positive_weights: Tensor) -> Tensor:
    """Return each member's weighted cross-entropy, `[members]`, from tensors `[members, slots]`.

    Args:
        margins: the positive logit minus the negative one.
        loss_weights: the weight in the loss of the images that a slot stands for.
        positive_weights: the part of that weight which belongs to the positive class.
    """
    # torch's softplus rounds differently in the tail of a tensor; these three never do.
    softplus = margins.clamp(min=0) + torch.log1p(torch.exp(-margins.abs()))
    return (loss_weights * softplus - positive_weights * margins).sum(-1)
