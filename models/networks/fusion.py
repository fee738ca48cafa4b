"""The modules that fuse a linear classifier for each source: GMMF and DMFP."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

EMBEDDING_WIDTH = 32
"""The dimensions of the space in which DMFP looks for images that look alike."""
CLUES = 3
"""What a competence is predicted from: two shares of right answers, and a confidence."""


class Experts(nn.Module):
    """Maps `[images, width]` to margins `[images, sources]`, each from its source's columns."""

    def __init__(self, width: int, columns: Sequence[slice]) -> None:
        super().__init__()
        self._columns = list(columns)
        self.normal = nn.Parameter(torch.zeros(width))
        self.offsets = nn.Parameter(torch.zeros(len(columns)))

    def forward(self, x: Tensor) -> Tensor:
        margins = [x[:, columns] @ self.normal[columns] for columns in self._columns]
        return torch.stack(margins, dim=1) + self.offsets


class LateFusion(nn.Module):
    """Maps `[images, ...]` to logits `[images, 2]`, of which the negative class's is 0.

    A subclass joins the experts' margins into a score, and `slope` and `offset` calibrate it.
    """

    def __init__(self, width: int, columns: Sequence[slice]) -> None:
        super().__init__()
        self.experts = Experts(width, columns)
        self.slope = nn.Parameter(torch.ones(()))
        self.offset = nn.Parameter(torch.zeros(()))

    def score(self, x: Tensor, margins: Tensor) -> Tensor:
        """Map the rows `[images, width]` and their margins `[images, sources]` to `[images]`."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        margin = self.slope * self.score(x, self.experts(x)) + self.offset
        return pad(margin[:, None], (1, 0))


class GatedFusion(LateFusion):
    """GMMF: the experts' probabilities are averaged with weights that a gate gives each image."""

    def __init__(self, width: int, columns: Sequence[slice], gate_width: int) -> None:
        super().__init__(width, columns)
        sources = len(columns)
        self.gate = nn.Sequential(
            nn.Linear(sources, gate_width), nn.Tanh(), nn.Linear(gate_width, sources)
        )

    def score(self, x: Tensor, margins: Tensor) -> Tensor:
        return self.mix(margins)

    def mix(self, margins: Tensor) -> Tensor:
        """Return the log odds of the weighted mean of the probabilities, `[images]`."""
        log_weights: Tensor = self.gate(margins).log_softmax(dim=1)
        positive = (log_weights + logsigmoid(margins)).logsumexp(dim=1)
        negative = (log_weights + logsigmoid(-margins)).logsumexp(dim=1)
        return positive - negative


class CompetenceFusion(LateFusion):
    """DMFP: the experts vote, each weighted by its predicted chance of being right on the image.

    Votes and neighbourhoods are soft, so that the output is smooth and has a useful gradient.

    Attributes:
        even_margin: the margin at which an expert favours neither class.
        projection: `[width, EMBEDDING_WIDTH]`, which maps a row to its look.
        looks: `[references, EMBEDDING_WIDTH]`, of the training images that serve as neighbours.
        profiles: `[references, sources]`, the experts' held-out votes on them.
        correct: `[references, sources]`, 1 where such a vote was right.
        bandwidths: the squared distance at which a neighbour's weight has fallen by a factor e,
            for looks and for profiles.
    """

    even_margin: Tensor
    projection: Tensor
    centre: Tensor
    looks: Tensor
    profiles: Tensor
    correct: Tensor
    bandwidths: Tensor

    def __init__(self, width: int, columns: Sequence[slice]) -> None:
        super().__init__(width, columns)
        sources = len(columns)
        self.competence_weights = nn.Parameter(torch.zeros(sources, CLUES))
        self.competence_offsets = nn.Parameter(torch.zeros(sources))
        self.register_buffer("even_margin", torch.zeros(()))
        self.register_buffer("projection", torch.zeros(width, EMBEDDING_WIDTH))
        self.register_buffer("centre", torch.zeros(EMBEDDING_WIDTH))
        self.register_buffer("looks", torch.zeros(1, EMBEDDING_WIDTH))
        self.register_buffer("profiles", torch.zeros(1, sources))
        self.register_buffer("correct", torch.zeros(1, sources))
        self.register_buffer("bandwidths", torch.ones(2))
        nn.Module.register_load_state_dict_pre_hook(self, _make_room_for_references)

    def score(self, x: Tensor, margins: Tensor) -> Tensor:
        votes = self.votes(margins)
        return self.tally(votes, self.clues(x @ self.projection - self.centre, votes))

    def votes(self, margins: Tensor) -> Tensor:
        """Return `[images, sources]`, from -1 for surely negative to 1 for surely positive."""
        return torch.tanh((margins - self.even_margin) / 2)

    def clues(self, looks: Tensor, votes: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Return `[images, sources, CLUES]`.

        They are how often an expert was right on images with a like look, how often on images
        with like votes, and how sure it is now.

        Args:
            hidden: `[images, references]`, true where a reference must not be a neighbour.
        """
        spaces = ((looks, self.looks), (votes, self.profiles))
        shares = [
            neighbour_weights(points, references, bandwidth, hidden) @ self.correct
            for (points, references), bandwidth in zip(spaces, self.bandwidths, strict=True)
        ]
        return torch.stack([*shares, votes.square()], dim=2)

    def competences(self, clues: Tensor) -> Tensor:
        """Return each expert's predicted chance of being right, `[images, sources]`."""
        return torch.sigmoid((clues * self.competence_weights).sum(2) + self.competence_offsets)

    def tally(self, votes: Tensor, clues: Tensor) -> Tensor:
        competences = self.competences(clues)
        return (competences * votes).sum(1) / competences.sum(1)


def _make_room_for_references(
    module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    """Their number depends on the training split, which a new module does not know."""
    for name in ("looks", "profiles", "correct"):
        if (stored := state.get(prefix + name)) is not None:
            own = getattr(module, name)
            setattr(module, name, own.new_empty(len(stored), own.shape[1]))


def neighbour_weights(
    points: Tensor, references: Tensor, bandwidth: Tensor | float, hidden: Tensor | None = None
) -> Tensor:
    """Return a Gaussian kernel's weights `[points, references]`, of which each row sums to 1."""
    # This is the negative squared distance, less a term that is the same along a row.
    closeness = (2 * points @ references.T - references.square().sum(1)) / bandwidth
    if hidden is not None:
        closeness = closeness.masked_fill(hidden, torch.finfo(closeness.dtype).min)
    return closeness.softmax(dim=1)
