"""The MLP on an image's entities, or on any other sources that the key `input` names."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from privtune.models.backends.numba.forms import COMPILED_PERCEPTRON, COMPILED_WIDE_PERCEPTRON
from privtune.models.backends.stacked.perceptron import StackedPerceptron
from privtune.models.backends.stacked.stack import pad
from privtune.models.backends.triton.forms import TRITON_PERCEPTRON
from privtune.models.config import Config, Size, key
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.input_key import Input
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, flat_features, zero_columns
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.networks.layers import Activation
from privtune.models.networks.perceptron import Perceptron
from privtune.models.registry import register

_LAYER_OVERHEAD = 600
"""What a layer costs besides its arithmetic, in multiply-adds for one image."""
_OPTIMIZER_COST = 30
"""What a step of the optimiser costs for one weight, in multiply-adds."""
_WIDE_COLUMNS = 4096
"""Up to this many columns of entities, a dense batch is cheap enough. The stacked form then trains
very wide layers, and entities beside vectors."""
_MASKED_SHARE = 0.25
"""What dropout on normalised entities costs the compiled form, as a share of a dense product."""
_FLOATS_PER_ENTRY = 9
"""The room that the compiled form takes for each entry of a batch."""


@register("mlp")
@dataclass(frozen=True)
class MLP(Config):
    logits_from = "head"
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
        return Perceptron(sizes, self.activation, self.batch_norm, self.dropout)

    def size(self, examples: Examples) -> Size:
        inputs = self.features().width(examples)
        weights = self._padded_weights(inputs)
        activations = inputs + 2 * self.depth * self.width
        cost: float = weights + _LAYER_OVERHEAD * self.depth
        if skipped := self._skipped_columns(examples):
            activations = max(activations, _FLOATS_PER_ENTRY * (inputs - skipped))
            cost += _OPTIMIZER_COST * weights / self.batch_size - skipped * pad(self.width)
            if self.dropout:
                shifted = skipped - zero_columns(self.features(), examples, shifted_too=False)
                cost += _MASKED_SHARE * shifted * pad(self.width)
        stored = inputs * self.features().stored_share(examples)
        return Size(weights, activations, cost, 2 * stored)

    def fast_forms(self, examples: Examples) -> Stacking:
        inputs = self.features().width(examples)
        activations = inputs + self.depth * pad(self.width)
        is_wide = self._skipped_columns(examples) > 0
        # A weight comes with its gradient and Adam's two moments.
        floats = 4 * self._padded_weights(inputs) + self.batch_size * activations
        return Stacking(
            StackedPerceptron,
            key=(pad(self.width), self.batch_norm, self.dropout > 0),
            floats=floats,
            compiled=COMPILED_WIDE_PERCEPTRON if is_wide else COMPILED_PERCEPTRON,
            kernel=TRITON_PERCEPTRON.if_small(floats, examples),
        )

    @property
    def smallest_batch(self) -> int:
        return 2 if self.batch_norm else 1

    def _skipped_columns(self, examples: Examples) -> int:
        """Return the columns that a compiled step skips in a wide input, or 0 if it is not wide."""
        features = self.features()
        skipped = zero_columns(features, examples, shifted_too=True)
        has_tags = any(name in examples.words for name in features.words)
        is_wide = has_tags or skipped > _WIDE_COLUMNS
        are_most = 2 * skipped >= features.width(examples)
        return skipped if is_wide and are_most and not self.batch_norm else 0

    def _padded_weights(self, inputs: int) -> int:
        width = pad(self.width)
        return inputs * width + (self.depth - 1) * width**2
