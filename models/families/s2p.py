"""S2P: from the scene logits to privacy, through no hidden layer or a few that halve."""

from dataclasses import dataclass

from torch import nn

from privtune.models.backends.stacked.perceptron import StackedPerceptron
from privtune.models.backends.triton.forms import TRITON_PERCEPTRON
from privtune.models.config import Config, Size, key
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.vectors import LogitEncoder, LogitFeatures
from privtune.models.networks.layers import Activation, xavier
from privtune.models.networks.perceptron import (
    Perceptron,
    check_activation,
    count_weights,
    halving_sizes,
)
from privtune.models.registry import register


@register("s2p")
@dataclass(frozen=True)
class S2P(Config):
    logits_from = "head"

    normalize: Normalization = "none"
    depth: int = key(0, ge=0, le=8)
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_activation(self.model, self.depth, self.activation)

    def features(self) -> LogitFeatures:
        return LogitFeatures(normalize=self.normalize)

    def build(self, encoder: LogitEncoder) -> nn.Module:
        sizes = halving_sizes(encoder.shape[0], self.depth)
        return xavier(Perceptron(sizes, self.activation))

    def size(self, examples: Examples) -> Size:
        inputs = self.features().width(examples)
        sizes = halving_sizes(inputs, self.depth)
        weights = count_weights(sizes)
        return Size(weights, activations=sum(sizes), cost=weights + 4 * inputs, inputs=2 * inputs)

    def fast_forms(self, examples: Examples) -> Stacking:
        size = self.size(examples)
        # A weight comes with its gradient and Adam's two moments.
        floats = 4 * size.weights + self.batch_size * size.activations
        return Stacking(
            StackedPerceptron,
            self.depth,
            floats,
            kernel=TRITON_PERCEPTRON.if_small(floats, examples),
        )
