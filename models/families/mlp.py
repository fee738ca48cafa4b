"""The MLP on the counts, and optionally the confidences, of an image's entities, or its scenes."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from torch import nn

from privtune.models.config import Config, Size, Stacking, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, Input, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.networks.perceptron import Perceptron, StackedPerceptron
from privtune.models.registry import register
from privtune.models.stacked.stack import pad

if TYPE_CHECKING:
    from privtune.models.compiled.pack import CompiledPack

_COMPILED_WIDTH = 256
"""Past this, a layer no longer fits in the cache, and dense products win."""
_STEP_OVERHEAD = 600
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

    def features(self) -> FlatFeatures:
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)
        return flat_features(self.input, nodes)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        sizes = [math.prod(encoder.shape), *[self.width] * self.depth]
        return Perceptron(sizes, batch_norm=self.batch_norm, dropout=self.dropout)

    def size(self, examples: Examples) -> Size:
        weights, inputs = self._weights(examples), self.features().width(examples)
        cost = weights + _STEP_OVERHEAD * self.depth
        return Size(weights, inputs + 2 * self.depth * self.width, cost, 2 * inputs)

    def stacking(self, examples: Examples) -> Stacking:
        # Dropout fills the zeros of the inputs in, and batch norm those of the gradients.
        sparse = self.input == "entities" and not (self.dropout or self.batch_norm)
        return Stacking(
            StackedPerceptron,
            key=(pad(self.width), self.batch_norm, self.dropout > 0),
            compiled=_compiled if sparse and self.width <= _COMPILED_WIDTH else None,
            floats=4 * self._weights(examples)
            + self.batch_size * (self.features().width(examples) + self.depth * pad(self.width)),
        )

    @property
    def smallest_batch(self) -> int:
        return 1 + self.batch_norm

    def _weights(self, examples: Examples) -> int:
        return pad(self.width) * (
            self.features().width(examples) + (self.depth - 1) * pad(self.width)
        )


def _compiled() -> "type[CompiledPack]":
    from privtune.models.compiled.perceptron import CompiledPerceptron

    return CompiledPerceptron
