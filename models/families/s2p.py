"""S2P: from the scene logits to privacy, through no hidden layer or a few that halve."""

from dataclasses import dataclass

from torch import nn

from privtune.models.config import Config, Size, Stacking, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.vectors import LogitEncoder, LogitFeatures
from privtune.models.networks.perceptron import (
    Perceptron,
    StackedPerceptron,
    halving,
    weights_of,
    xavier,
)
from privtune.models.registry import register


@register("s2p")
@dataclass(frozen=True)
class S2P(Config):
    normalize: Normalization = "none"
    depth: int = key(0, ge=0, le=8)

    def features(self) -> LogitFeatures:
        return LogitFeatures(normalize=self.normalize)

    def build(self, encoder: LogitEncoder) -> nn.Module:
        return xavier(Perceptron(halving(encoder.shape[0], self.depth)))

    def size(self, examples: Examples) -> Size:
        sizes = halving(self.features().width(examples), self.depth)
        return Size(weights_of(sizes), sum(sizes), weights_of(sizes) + 4 * sizes[0], 2 * sizes[0])

    def stacking(self, examples: Examples) -> Stacking:
        size = self.size(examples)
        floats = 4 * size.weights + self.batch_size * size.activations
        return Stacking(StackedPerceptron, self.depth, floats)
