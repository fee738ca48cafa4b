"""The node features of the graph models that take counts (equation 6 of the paper)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from privtune.models import randomness
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.vectors import LogitEncoder
from privtune.models.networks.layers import xavier
from privtune.models.networks.perceptron import Perceptron

PrivacyFeatures = Literal["trained", "pretrained", "random", "zero"]


@dataclass(frozen=True)
class NodeDesign:
    """Which features a node has."""

    privacy_features: PrivacyFeatures
    """Where a privacy node's value comes from."""
    confidence: bool
    flag: bool
    """Whether a feature marks the privacy nodes."""
    released: bool

    @property
    def width(self) -> int:
        return int(self.flag) + 1 + int(self.confidence)

    def random_feature(self, keys: Tensor, salts: Tensor) -> Tensor:
        """Return a value for each image and privacy node: 0 to 1 as released, else −20 to 20."""
        drawn = randomness.uniform(keys, salts)
        return drawn if self.released else 40 * drawn - 20


class GraphNodes(nn.Module):
    """Maps the rows of `GraphFeatures`, `[images, size]`, to `[images, nodes, width]`.

    A node has any flag, then the count, then any confidence. A privacy node has the flag 1, its own
    value in place of a count, and the confidence 0.
    """

    salts: Tensor

    def __init__(self, design: NodeDesign, encoder: GraphEncoder) -> None:
        super().__init__()
        self.design = design
        self._shape = encoder.nodes.shape
        if isinstance(encoder.privacy, LogitEncoder):
            # This S2P has no hidden layer, so it never uses its activation.
            self.s2p = xavier(Perceptron(encoder.privacy.shape, "relu"))
            self.s2p.requires_grad_(design.privacy_features == "trained")
        elif encoder.privacy:
            self.register_buffer("salts", randomness.salts(PRIVACY_NODES))

    def forward(self, x: Tensor) -> Tensor:
        node_inputs, privacy_inputs = x.tensor_split([math.prod(self._shape)], dim=1)
        entities = node_inputs.unflatten(1, self._shape)[:, PRIVACY_NODES:]

        if self.design.privacy_features == "zero":
            values = x.new_zeros(len(x), PRIVACY_NODES)
        elif self.design.privacy_features == "random":
            values = self.design.random_feature(privacy_inputs, self.salts)
        else:
            values = self.s2p(privacy_inputs)
        privacy = nn.functional.pad(values[..., None], (0, self._shape[1] - 1))

        if self.design.flag:
            privacy = nn.functional.pad(privacy, (1, 0), value=1)
            entities = nn.functional.pad(entities, (1, 0))
        return torch.cat([privacy, entities], dim=1)
