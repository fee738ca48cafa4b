"""The graph layers against PyTorch Geometric's sparse ones, and the design choices of `gnn`."""

import pytest
import torch
from torch_geometric import nn as geometric

from privtune.core import InputError
from privtune.models.families.gnn import GNN
from privtune.models.inputs.examples import Examples
from privtune.models.networks.graph_layers import graph_layer
from privtune.search.spec.loading import load_spec

from support import small_dataset

EXAMPLES = Examples.of(small_dataset(), set(), {})


class WeightedGIN(geometric.GINConv):
    def forward(self, x, edge_index, edge_weight):
        neighbours = geometric.SimpleConv(self.aggr)(x, edge_index, edge_weight)
        return self.nn((1 + self.eps) * x + neighbours)


def sparse_twin(kind, ours, aggr, heads):
    """Return PyTorch Geometric's sparse layer with the weights of ours."""
    weights = ours.state_dict()
    if kind == "gcn":
        twin = geometric.GCNConv(3, 4, aggr=aggr)
    elif kind == "gat":
        twin = geometric.GATConv(3, 4 // heads, heads, aggr=aggr)
        weights |= {name: weights[name][0] for name in ("att_src", "att_dst")}
    elif kind == "sage":
        twin = geometric.GraphConv(3, 4, aggr=aggr)
        weights["lin_rel.bias"] = weights.pop("lin_root.bias")
    elif kind == "gin":
        twin = WeightedGIN(ours.nn, train_eps=True, aggr=aggr)
        weights = {name: tensor.clone() for name, tensor in weights.items()}
    else:
        twin = geometric.GatedGraphConv(4, num_layers=1, aggr=aggr)
    twin.load_state_dict(weights)
    return twin


@pytest.mark.parametrize("aggregation", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("kind", "heads"), [("gcn", 1), ("gat", 1), ("gat", 2), ("sage", 1), ("gin", 1), ("gated", 1)]
)
def test_a_layer_and_its_gradient_are_pytorch_geometrics(kind, heads, aggregation):
    torch.manual_seed(0)
    adjacency = (torch.rand(6, 6) * (torch.rand(6, 6) > 0.3)).triu(1)
    adjacency[:, 5] = 0  # The last node has no neighbour.
    adjacency += adjacency.T.clone()
    ours = graph_layer(
        kind, 3, 4, adjacency, aggregation=aggregation, heads=heads, activation="relu"
    )
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter)
    theirs = sparse_twin(kind, ours, aggregation, heads)

    x = torch.randn(3, 6, 3, requires_grad=True)
    receivers, senders = adjacency.nonzero().T
    edges = [torch.stack([senders, receivers]), adjacency[receivers, senders]]
    expected = torch.stack([theirs(image, *edges[: 1 if kind == "gat" else 2]) for image in x])
    actual = ours(x, adjacency[None])

    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def logits(**keys):
    config = GNN(**keys)
    encoder = config.features().fit(EXAMPLES)
    torch.manual_seed(0)
    return config.build(encoder)(torch.from_numpy(encoder.encode(EXAMPLES)[0][:8]))


@pytest.mark.parametrize("conv", ["gcn", "gat", "sage", "gin", "gated"])
def test_every_choice_changes_the_network(conv):
    choices = [
        {},
        {"aggregation": "mean"},
        {"aggregation": "max"},
        {"skip": "sum"},
        {"activation": "gelu"},
        *({key: count} for key in ("pre_layers", "post_layers") for count in (0, 2, 3)),
    ]
    if conv != "gated":
        choices += [{"skip": "concat"}, {"skip": "concat", "pre_layers": 0, "pooling": "privacy"}]
    if conv == "gat":
        choices += [{"heads": 2}, {"heads": 4}]
    outputs = {tuple(logits(conv=conv, **keys).flatten().tolist()) for keys in choices}
    assert len(outputs) == len(choices)


def test_residual_is_the_skip_that_sums():
    assert torch.equal(logits(residual=True), logits(skip="sum"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"conv": ["gat", "gcn"], "heads": 2}, "heads cannot be 2 with conv gcn.*`conv: gat`"),
        ({"conv": "gat", "heads": 3}, "heads cannot be 3 with width 16.*multiple of 3"),
        ({"conv": "gated", "skip": "concat"}, "skip cannot be concat with conv gated.*skip: sum"),
        ({"residual": True, "skip": "concat"}, "Leave residual out"),
        ({"skip": "sum", "pre_layers": 0}, "pre_layers cannot be 0.*`pre_layers: 1`"),
        ({"aggregation": "median"}, "aggregation cannot be 'median'"),
    ],
)
def test_a_value_that_a_layer_cannot_honour_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_spec({"space": {"model": "gnn", **keys}})
