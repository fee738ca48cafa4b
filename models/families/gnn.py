"""Graph networks: PyTorch Geometric's layers on two kinds of graph."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar, Literal

import numpy as np
from torch import nn

from privtune.dataset.target import Target
from privtune.models.backends.numba.forms import COMPILED_GNN
from privtune.models.backends.stacked.stack import LANES
from privtune.models.backends.stacked.vmapped import VMAPPED
from privtune.models.config import ELEMENTWISE_COST, Size, key
from privtune.models.families.graph import GraphConfig
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.graph import GraphEncoder, GraphFeatures
from privtune.models.inputs.instances import (
    Edges,
    InstanceEncoder,
    InstanceFeatures,
    Nodes,
    check_edges,
)
from privtune.models.networks.gnn import Design, GraphNetwork
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.layers import Activation
from privtune.models.registry import register

_COMPILED_NODE_COST = 8
_COMPILED_EDGE_COST = 1.5
_COMPILED_WEIGHED_EDGE_COST = 4
"""For `Size.cost`: what the compiled form spends on each unit of a node's state, of a message, and
of a message that is weighted by attention or compared for a maximum. They are fitted to timings."""
_STEP_OVERHEAD = 100_000
"""What a step with autograd costs besides its arithmetic, in multiply-adds for one image."""


@register("gnn")
@dataclass(frozen=True)
class GNN(GraphConfig):
    logits_from = "classifier.head"
    first_defaults: ClassVar = {"identity": False}

    flag: bool = True
    conv: Literal["gcn", "gat", "sage", "gin", "gated"] = "gcn"
    prior: Literal["bipartite", "cooccurrence", "none"] = "bipartite"
    depth: int = key(2, ge=1, le=100)
    width: int = key(16, ge=4, le=8192)
    pooling: Literal["sum", "mean", "max", "privacy"] = "max"
    residual: bool = False
    batch_norm: bool = False
    dropout: float = key(0.0, ge=0, lt=1)
    aggregation: Literal["default", "sum", "mean", "max"] = "default"
    heads: int = key(1, ge=1, le=64)
    skip: Literal["none", "sum", "concat"] = "none"
    pre_layers: int = key(1, ge=0, le=100)
    post_layers: int = key(1, ge=0, le=100)
    activation: Activation = "relu"
    identity: bool = True
    nodes: Nodes = "kinds"
    edges: Edges = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_edges(self.nodes, self.edges)
        if self._has_instances and (self.pooling == "privacy" or self.privacy_features != "zero"):
            raise ValueError(
                "a graph of instances has no privacy nodes, so it takes neither `pooling: privacy` "
                "nor privacy_features. Give those a block of the space with `nodes: kinds`"
            )
        if self.heads > 1 and self.conv != "gat":
            raise ValueError(
                f"heads cannot be {self.heads} with conv {self.conv}, because only gat has "
                "attention heads. Give heads in a block of the space that has `conv: gat`"
            )
        if self.width % self.heads:
            raise ValueError(
                f"heads cannot be {self.heads} with width {self.width}, because the heads share "
                f"the width equally. Write a width that is a multiple of {self.heads}"
            )
        if self.skip == "concat" and self.conv == "gated":
            raise ValueError(
                "skip cannot be concat with conv gated, whose state keeps one width. Write "
                "`skip: sum`, or give gated a block of the space to itself"
            )
        if self.skip == "concat" and self.residual:
            raise ValueError(
                "skip cannot be concat with `residual: true`, which means `skip: sum`. Leave "
                "residual out"
            )
        if self._skip == "sum" and not self.pre_layers:
            raise ValueError(
                "pre_layers cannot be 0 with a skip that sums, because a node's features are "
                "narrower than its state. Write `pre_layers: 1` or `skip: concat`"
            )

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.residual:
            idle["skip"] = "`residual: true` means `skip: sum`"
        if self.skip == "sum":
            idle["residual"] = "`skip: sum` already adds a layer's input to its output"

        of_messages = ("aggregation", "heads")
        if self._has_instances:
            of_kinds = ("prior", "flag", "identity")
            idle |= dict.fromkeys(of_kinds, "it belongs to `nodes: kinds`")
            if self.pre_layers < 2:
                idle["pre_layers"] = "an instance always goes through one linear layer first"
            if self.edges == "none":
                idle |= dict.fromkeys(of_messages, "with `edges: none` a node has no neighbours")
        elif self.pooling == "privacy" and self.prior != "bipartite":
            cause = "`pooling: privacy` reads two nodes that only `prior: bipartite` gives edges"
            idle |= dict.fromkeys((*of_messages, "prior", "normalize", "top_entities"), cause)
        elif self.prior == "none":
            idle |= dict.fromkeys(of_messages, "with `prior: none` a node has no neighbours")
        if self.aggregation in ("default", "sum") and self.conv != "sage":
            idle.setdefault("aggregation", "the sum is the default of every layer but sage")
        return idle

    @property
    def _skip(self) -> str:
        return "sum" if self.residual else self.skip

    @property
    def _has_instances(self) -> bool:
        return self.nodes == "instances"

    @property
    def smallest_batch(self) -> int:
        # A single image may have a single node.
        return 2 if self._has_instances and self.batch_norm else 1

    def refusal(self, target: Target) -> str | None:
        if self.privacy_features == "pretrained" and target.shape:
            return f"pretrained privacy_features need two classes, and there are {target.summary}"
        return None

    def features(self) -> GraphFeatures | InstanceFeatures:  # type: ignore[override]
        if self._has_instances:
            return InstanceFeatures(self.edges, self.top_entities)
        return super().features()

    def build(self, encoder: GraphEncoder | InstanceEncoder) -> nn.Module:
        keys = {key.name: getattr(self, key.name) for key in fields(Design)}
        design = replace(Design(**keys), skip=self._skip)
        if isinstance(encoder, InstanceEncoder):
            # PyTorch Geometric takes seconds to import, which the other families are spared.
            from privtune.models.networks.instance_gnn import InstanceNetwork

            return InstanceNetwork(design, encoder)

        if self.prior == "none":
            adjacency = np.zeros_like(encoder.priors.bipartite)
        else:
            adjacency = getattr(encoder.priors, self.prior)
        nodes = GraphNodes(self.node_design(), encoder)
        return GraphNetwork(design, nodes, adjacency, self.identity)

    @property
    def rows_are_independent(self) -> bool:
        return not (self.batch_norm or self.dropout)

    def fast_forms(self, examples: Examples) -> Stacking | None:
        if self._has_instances:
            return None
        # The compiled form reads a GRU's three gates as whole vectors of one matrix.
        has_whole_gates = self.conv != "gated" or self.width % LANES == 0
        return Stacking(
            VMAPPED,
            key=VMAPPED.architecture(self),
            floats=self.batch_size * self._plain_size(examples).activations,
            compiled=COMPILED_GNN if has_whole_gates else None,
        )

    def size(self, examples: Examples) -> Size:
        if isinstance(features := self.features(), InstanceFeatures):
            nodes, edges = features.graph_size(examples)
            activations = self.depth * self.width * (4 * nodes + 2 * edges)
            cost = nodes * self._layer_weights + ELEMENTWISE_COST * activations + _STEP_OVERHEAD
            weights = self._layer_weights + features.kinds(examples) * self.width
            return Size(weights, activations, cost, inputs=8 * nodes + edges)

        # The memory stays that of the plain module, which a GPU trains and which takes measures.
        size = self._plain_size(examples)
        stacking = self.stacking(examples)
        if stacking is None or stacking.compiled is None:
            return size

        nodes = super().features().nodes.shape(examples)[0]
        is_plain_sum = self.conv != "gat" and self.aggregation != "max"
        edge_cost = _COMPILED_EDGE_COST if is_plain_sum else _COMPILED_WEIGHED_EDGE_COST
        messages = self.depth * self._edges_per_node(nodes)
        cost_per_unit = (self.depth + 1) * _COMPILED_NODE_COST + messages * edge_cost
        return replace(size, cost=nodes * (self._layer_weights + self.width * cost_per_unit))

    @property
    def _layer_weights(self) -> float:
        """About how many weights each node goes through."""
        matrices_per_layer = {"gcn": 1, "gat": 1, "sage": 2, "gin": 2, "gated": 7}[self.conv]
        # A concatenating skip makes the input of the average layer this many times as wide.
        widening = (self.depth + 1) / 2 if self.skip == "concat" else 1
        matrices = self.depth * matrices_per_layer * widening + max(0, self.pre_layers - 1)
        return matrices * self.width**2

    def _plain_size(self, examples: Examples) -> Size:
        features = super().features()
        nodes = features.nodes.shape(examples)[0]
        weights = self._layer_weights

        if self.conv == "gated":
            floats_per_node = 14 * self.width
        elif self.conv == "gat" and not self._keeps_each_message:
            floats_per_node = 4 * (self.width + self.heads * nodes)
        else:
            floats_per_node = 4 * self.width
        if self._keeps_each_message:
            floats_per_node += 3 * self.width * self._edges_per_node(nodes)
        activations = self.depth * nodes * floats_per_node

        cost = nodes * (weights + self.depth * nodes * self.width) + ELEMENTWISE_COST * activations
        stored = features.width(examples) * features.stored_share(examples)
        return Size(weights + nodes**2, activations, cost, stored)

    @property
    def _keeps_each_message(self) -> bool:
        """Whether the layers work edge by edge, since no matrix product can aggregate for them."""
        return self.aggregation == "max" or (self.conv, self.aggregation) == ("gat", "mean")

    def _edges_per_node(self, nodes: int) -> int:
        """Estimate the edges, with the loops. An entity is seen with few of very many others."""
        return {"none": 1, "bipartite": 5, "cooccurrence": min(nodes // 2, 200)}[self.prior]
