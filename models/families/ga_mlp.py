"""GA-MLP: the steps of a graph network, with no edges (section 6.3 and Appendix D)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import nn

from privtune.models.backends.numba.forms import COMPILED_GA_MLP
from privtune.models.backends.stacked.ga_mlp import StackedGAMLP
from privtune.models.backends.triton.forms import TRITON_GA_MLP
from privtune.models.config import ELEMENTWISE_COST, Config, Size, key
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.networks.layers import Activation
from privtune.models.registry import register

_NODES_PER_IMAGE = 8
"""About how many nodes the fast forms compute for an image."""
_MEASURING_BYTES = 12
"""For each unit of a node: a layer's input, its output and the normalised one, as float32."""


@register("ga-mlp")
@dataclass(frozen=True)
class GAMLP(Config):
    logits_from = "classifier.head"
    released_defaults: ClassVar = {"batch_size": 64, "pooling": "mean"}

    normalize: Normalization = "none"
    depth: int = key(3, ge=1, le=100)
    width: int = key(16, ge=4, le=8192)
    confidence: bool = False
    transform: bool = False
    batch_norm: bool = True
    pooling: Literal["sum", "mean"] = "sum"
    activation: Activation = "relu"

    def features(self) -> NodeFeatures:
        return NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)

    def build(self, encoder: NodeEncoder) -> nn.Module:
        nodes, features = encoder.shape
        return GraphAgnostic(
            nodes,
            features,
            depth=self.depth,
            width=self.width,
            transform=self.transform,
            batch_norm=self.batch_norm,
            pooling=self.pooling,
            activation=self.activation,
        )

    def size(self, examples: Examples) -> Size:
        nodes, features = self.features().shape(examples)
        layers = self.depth + 1 if self.transform else self.depth
        weights = layers * self.width**2
        floats_per_unit = 4 if self.batch_norm else 2
        activations = _NODES_PER_IMAGE * self.width * self.depth * floats_per_unit
        cost = _NODES_PER_IMAGE * weights + ELEMENTWISE_COST * activations
        stored = nodes * features * self.features().stored_share(examples)
        return Size(weights, activations, cost, 2 * stored)

    def memory(self, examples: Examples) -> float:
        # The plain module takes the final measures, and it computes every node of every image.
        nodes, _ = self.features().shape(examples)
        measuring = _MEASURING_BYTES * self.eval_rows * nodes * self.width
        return super().memory(examples) + measuring

    def fast_forms(self, examples: Examples) -> Stacking:
        size = self.size(examples)
        # Every node is computed once at its usual value, and has a place in each image's sum.
        nodes, _ = self.features().shape(examples)
        of_nodes = nodes * (size.activations / _NODES_PER_IMAGE + self.batch_size)
        floats = 4 * size.weights + self.batch_size * size.activations + of_nodes
        return Stacking(
            StackedGAMLP,
            key=(self.depth, self.width, self.transform, self.batch_norm),
            floats=floats,
            compiled=COMPILED_GA_MLP,
            kernel=TRITON_GA_MLP.if_small(floats, examples),
        )
