"""The plain module of GIP: deep features on the nodes of the Graph Reasoning Model."""

import torch
from torch import Tensor, nn

from privtune.models.inputs.deep import DeepEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.grm import Design, GraphReasoning

NODE_TYPES = 2
"""A node is a privacy node or an entity."""


class DeepGraph(nn.Module):
    """Equation 4 of the paper, and then the Graph Reasoning Model on the bipartite prior.

    Args:
        node_type: whether a node's features start with its type, one-hot.
    """

    def __init__(self, design: Design, node_type: bool, encoder: DeepEncoder) -> None:
        super().__init__()
        self._node_type = node_type
        self._width = design.node_width - NODE_TYPES if node_type else design.node_width
        self._nodes = PRIVACY_NODES + len(encoder.entities)

        self.sources = nn.ModuleDict()
        for name, width in encoder.widths.items():
            layers = [encoder.backbones[name].load()] if name in encoder.backbones else []
            if name == "image" or width != self._width:
                layers.append(nn.Linear(width, self._width))
            self.sources[name] = nn.Sequential(*layers)
        self.reasoning = GraphReasoning(design, encoder.priors, "bipartite")

    def forward(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        """Return logits `[images, 2]`. The arguments are those of `node_features`."""
        logits: Tensor = self.reasoning(self.node_features(images, regions, places))
        return logits

    def node_features(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        """Return `[images, nodes, node_width]`.

        Args:
            images: the features or the pixels of each image, `[images, ...]`.
            regions: the same of each region, `[regions, ...]`.
            places: the image and the node of each region, `[regions, 2]`.
        """
        nodes = images.new_zeros(len(images), self._nodes, self._width)
        if "image" in self.sources:
            nodes[:, :PRIVACY_NODES] = self.sources["image"](images)[:, None]
        if "regions" in self.sources and len(regions):
            nodes[places[:, 0], places[:, 1]] = self.sources["regions"](regions)

        if self._node_type:
            types = nodes.new_zeros(len(images), self._nodes, NODE_TYPES)
            types[:, :PRIVACY_NODES, 0] = 1
            types[:, PRIVACY_NODES:, 1] = 1
            nodes = torch.cat([types, nodes], dim=2)
        return nodes
