"""GPA, the Graph Privacy Advisor, and the supplement's two hybrid models, which are forms of it."""

import dataclasses
from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from privtune.models.backends.numba.forms import (
    COMPILED_GPA,
    MAX_CLASSIFIER_WIDTH,
    MAX_OUTPUT_WIDTH,
)
from privtune.models.backends.stacked.gpa import StackedGPA
from privtune.models.config import ELEMENTWISE_COST, Size, key
from privtune.models.families.graph import GraphConfig
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.priors import Prior
from privtune.models.networks.graph_nodes import GraphNodes, PrivacyFeatures
from privtune.models.networks.grm import Design, GraphReasoning
from privtune.models.networks.layers import Activation
from privtune.models.registry import register

_COMPILED_GAIN = 7
"""About how many times as fast the compiled form is as `Design.size` expects."""
_GAIN_WITHOUT_ENTITIES = 6
"""The further gain where no edge leads to a privacy node, so that no entity is computed."""


@register("gpa")
@dataclass(frozen=True)
class GPA(GraphConfig):
    """The defaults are the best row of Table 4."""

    normalize: Normalization = "none"
    privacy_features: PrivacyFeatures = "pretrained"
    prior: Prior = "bipartite"
    reshape: bool = True
    steps: int = key(3, ge=0, le=100)
    output_width: int = key(2, ge=1, le=8192)
    classifier_width: int = key(2, ge=1, le=65536)
    attention: bool = True
    dropout: float = key(0.5, ge=0, lt=1)
    activation: Activation = "relu"

    def design(self) -> Design:
        return Design(
            self.node_design().width,
            self.output_width,
            self.classifier_width,
            self.steps,
            self.attention,
            self.reshape,
            self.dropout,
            shared_reset=self.released,
            activation=self.activation,
        )

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.prior == "bipartite":
            return idle

        cause = "the privacy nodes attend to entities only with `prior: bipartite`"
        idle["attention"] = cause
        if self.steps == 0:
            idle["prior"] = f"`steps: 0` sends no messages, and {cause}"
        if self.steps == 0 or self.prior == "cooccurrence":
            idle["normalize"] = "no entity reaches the privacy nodes on this prior"
        return idle

    def build(self, encoder: GraphEncoder) -> nn.Module:
        nodes = GraphNodes(self.node_design(), encoder)
        reasoning = GraphReasoning(self.design(), encoder.priors, self.prior)
        return nn.Sequential(OrderedDict(nodes=nodes, reasoning=reasoning))

    def size(self, examples: Examples) -> Size:
        features = self.features()
        size = self.design().size(features.nodes.shape(examples)[0])
        stored = features.width(examples) * features.stored_share(examples)
        size = dataclasses.replace(size, inputs=stored)
        if self.output_width > MAX_OUTPUT_WIDTH or self.classifier_width > MAX_CLASSIFIER_WIDTH:
            return size

        cost = size.cost / _COMPILED_GAIN
        if self.prior == "cooccurrence":
            cost /= _GAIN_WITHOUT_ENTITIES
        if self.privacy_features == "trained":
            # The compiled form keeps its own copy of the scene logits, and reads it in each step.
            scenes = features.width(examples) - features.nodes.width(examples)
            stored += scenes
            cost += ELEMENTWISE_COST * scenes
        return dataclasses.replace(size, cost=cost, inputs=stored)

    def fast_forms(self, examples: Examples) -> Stacking:
        # The members of a pack may differ in their dropout and in their prior graph.
        shape = dataclasses.replace(self.design(), dropout=0), self.privacy_features, self.flag
        # Only a part of the activations is at work at any moment.
        floats = self.batch_size * self.size(examples).activations / 3
        return Stacking(StackedGPA, shape, floats, COMPILED_GPA)


@register("gpa-hybrid")
@dataclass(frozen=True)
class HybridGPA(GPA):
    """GPA with no scene model, and with its co-occurrence graph in the right place."""

    privacy_features: PrivacyFeatures = "random"
    prior: Prior = "cooccurrence"
    confidence: bool = True


@register("gip-hybrid")
@dataclass(frozen=True)
class HybridGIP(GPA):
    """GIP with counts and confidences in place of deep features, at GPA's widths."""

    privacy_features: PrivacyFeatures = "zero"
    reshape: bool = False
    confidence: bool = True
