"""The MLP on an image's entities, or on any other sources that the key `input` names."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from privtune.models.compiled.forms import COMPILED_PERCEPTRON
from privtune.models.config import Config, Size, key
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.sources import Input
from privtune.models.networks.layers import Activation
from privtune.models.networks.perceptron import Perceptron
from privtune.models.registry import register
from privtune.models.stacked.perceptron import StackedPerceptron
from privtune.models.stacked.stack import pad

_LAYER_OVERHEAD = 600
"""What a layer costs besides its arithmetic, in multiply-adds for one image."""


@register("mlp")
@dataclass(frozen=True)
class MLP(Config):
    released_defaults: ClassVar = {"batch_size": 64}

    depth: int = key(3, ge=1, le=100)
    width: int = key(16, ge=1, le=8192)
    confidence: bool = False
    batch_norm: bool = False
    dropout: float = key(0.0, ge=0, lt=1)
    input: Input = "entities"
    activation: Activation = "relu"

    def features(self) -> FlatFeatures:
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)
        return flat_features(self.input, nodes)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        sizes = [math.prod(encoder.shape)] + [self.width] * self.depth
        return Perceptron(sizes, self.get_setting("activation"), self.batch_norm, self.dropout)

    def size(self, examples: Examples) -> Size:
        inputs = self.features().width(examples)
        weights = self._padded_weights(inputs)
        activations = inputs + 2 * self.depth * self.width
        cost = weights + _LAYER_OVERHEAD * self.depth
        return Size(weights, activations, cost, 2 * inputs)

    def fast_forms(self, examples: Examples) -> Stacking:
        inputs = self.features().width(examples)
        activations = inputs + self.depth * pad(self.width)
        return Stacking(
            StackedPerceptron,
            key=(pad(self.width), self.batch_norm, self.dropout > 0),
            # A weight comes with its gradient and Adam's two moments.
            floats=4 * self._padded_weights(inputs) + self.batch_size * activations,
            compiled=COMPILED_PERCEPTRON,
        )

    @property
    def smallest_batch(self) -> int:
        return 2 if self.batch_norm else 1

    def _padded_weights(self, inputs: int) -> int:
        width = pad(self.width)
        return inputs * width + (self.depth - 1) * width**2
