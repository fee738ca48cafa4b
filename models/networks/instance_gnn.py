"""A graph network on each photo's own objects, of PyTorch Geometric's sparse layers."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from privtune.models.inputs.graphs import Batch
from privtune.models.inputs.instances import InstanceEncoder
from privtune.models.networks.gnn import Design, with_skip
from privtune.models.networks.layers import make_activation, make_norm
from privtune.models.networks.perceptron import Perceptron

with warnings.catch_warnings():
    # PyTorch Geometric calls `torch.jit.script`, about which a user can do nothing.
    warnings.filterwarnings("ignore", ".*torch.jit.script", FutureWarning)
    from torch_geometric import nn as geometric

_WEIGHING_LAYERS = ("gcn", "gated")
"""PyTorch Geometric's other layers here take no weights of edges."""


class InstanceNetwork(nn.Module):
    """Maps a `Batch` to logits `[images, 2]`, in the stages of a `GraphNetwork`."""

    def __init__(self, design: Design, encoder: InstanceEncoder) -> None:
        super().__init__()
        self.design = design
        width = design.width
        self._weighs = design.conv in _WEIGHING_LAYERS and "relation_weights" in encoder.reads

        # Together, these two are a linear layer on a node's values and a one-hot of its kind.
        blank = len(encoder.entities)
        self.kinds = nn.Embedding(blank + 1, width, padding_idx=blank)
        self.embedding = nn.Linear(encoder.value_count, width, bias=False)
        with torch.no_grad():
            self.kinds.weight.div_(width**0.5)
        self.before = nn.ModuleList(nn.Linear(width, width) for _ in range(design.pre_layers - 1))

        widths = design.state_widths(width)
        self.convs = nn.ModuleList(_layer(design, inputs) for inputs in widths[:-1])
        self.norms = nn.ModuleList(make_norm(width, design.batch_norm) for _ in self.convs)
        self.activation = make_activation(design.activation)
        self.dropout = nn.Dropout(design.dropout)
        sizes = [widths[-1]] + design.post_layers * [widths[-1] // 2]
        self.classifier = Perceptron(sizes, design.activation)

    def forward(self, *arguments: Tensor) -> Tensor:
        graphs = Batch(*arguments)
        x = self.kinds(graphs.kinds) + self.embedding(graphs.values)  # [nodes, width]
        for linear in self.before:
            x = linear(self.activation(x))

        edges = (graphs.edge_index, graphs.edge_weight) if self._weighs else (graphs.edge_index,)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            refined = self.dropout(self.activation(norm(conv(x, *edges))))
            x = with_skip(self.design.skip, x, refined)

        pool = getattr(geometric, f"global_{self.design.pooling.replace('sum', 'add')}_pool")
        logits: Tensor = self.classifier(pool(x, graphs.batch, len(graphs.sizes)))
        return logits


def _layer(design: Design, inputs: int) -> Any:
    width = design.width
    aggregation = {} if design.aggregation == "default" else {"aggr": design.aggregation}
    if design.conv == "gcn":
        return geometric.GCNConv(inputs, width, **aggregation)
    if design.conv == "gat":
        return geometric.GATConv(inputs, width // design.heads, design.heads, **aggregation)
    if design.conv == "sage":
        return geometric.SAGEConv(inputs, width, **aggregation)
    if design.conv == "gin":
        activation = make_activation(design.activation)
        update = nn.Sequential(nn.Linear(inputs, width), activation, nn.Linear(width, width))
        return geometric.GINConv(update, train_eps=True, **aggregation)
    return geometric.GatedGraphConv(width, num_layers=1, **aggregation)
