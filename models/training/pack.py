"""What the trainer asks of the runs that it trains together."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from privtune.models.config import Run, Weights
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs
from privtune.models.randomness import seeded


class Pack(Protocol):
    """Runs that take their steps together. The trainer decides their rates and when they stop."""

    runs: list[Run]
    """The members, in the pack's own order."""

    @property
    def backend(self) -> Backend: ...

    @property
    def notice(self) -> str | None:
        """A sentence for the user, if the pack is slower than its device would allow."""

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        """Train each member at its rate, and return its mean batch loss, `[members]`."""

    def margins(self, rows: Indices) -> Tensor:
        """Return `[members, *Target.shape, rows]`."""

    def weights(self, member: int) -> Weights:
        """Return a copy of a member's weights, as its plain module names them."""

    def optimiser(self, member: int) -> Weights:
        """Return a copy of a member's optimiser state."""

    def resume(self, member: int, optimiser: Weights) -> None:
        """Restore a member's optimiser state. All members must be at the same step."""

    def keep(self, members: Sequence[int]) -> None:
        """Go on with these members only. At least one stays."""


class PacksInTurn:
    """A `Pack` of packs with one backend, which train one after the other."""

    def __init__(self, packs: Sequence[Pack], notice: str | None = None) -> None:
        self.packs = list(packs)
        self.runs = [run for pack in packs for run in pack.runs]
        self.backend = packs[0].backend
        self.notice = notice or next((pack.notice for pack in packs if pack.notice), None)

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        rate_of = dict(zip(self.runs, rates, strict=True))
        return torch.cat(
            [pack.train_epoch(epoch, [rate_of[run] for run in pack.runs]) for pack in self.packs]
        )

    def margins(self, rows: Indices) -> Tensor:
        return torch.cat([pack.margins(rows) for pack in self.packs])

    def weights(self, member: int) -> Weights:
        pack, place = self._find(member)
        return pack.weights(place)

    def optimiser(self, member: int) -> Weights:
        pack, place = self._find(member)
        return pack.optimiser(place)

    def resume(self, member: int, optimiser: Weights) -> None:
        pack, place = self._find(member)
        pack.resume(place, optimiser)

    def keep(self, members: Sequence[int]) -> None:
        self.runs = [self.runs[member] for member in members]
        kept = set(self.runs)
        self.packs = [pack for pack in self.packs if not kept.isdisjoint(pack.runs)]
        for pack in self.packs:
            if not kept.issuperset(pack.runs):
                pack.keep([place for place, run in enumerate(pack.runs) if run in kept])

    def _find(self, member: int) -> tuple[Pack, int]:
        run = self.runs[member]
        return next((pack, pack.runs.index(run)) for pack in self.packs if run in pack.runs)


def initial_module(run: Run, inputs: Inputs) -> nn.Module:
    """Build a run's module on the CPU, so that every device starts from the same weights."""
    with seeded(run.seed):
        return run.config.build_for(inputs.encoder, inputs.target)


def cross_entropy(margins: Tensor, loss_weights: Tensor, positive_weights: Tensor) -> Tensor:
    """Return each member's weighted cross-entropy, `[members]`, from `[members, ..., slots]`.

    Args:
        loss_weights: the weight in the loss of the images that a slot stands for.
        positive_weights: the part of that weight which is positive: see `LossTable`.
    """
    # torch's softplus rounds differently in the tail of a tensor; these three never do.
    softplus = margins.clamp(min=0) + torch.log1p(torch.exp(-margins.abs()))
    return (loss_weights * softplus - positive_weights * margins).flatten(1).sum(-1)
