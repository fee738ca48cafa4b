"""Modules that bring another module's input or output into the form that is expected."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.models.inputs.examples import Floats
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeEncoder

GRAPH_ARGUMENTS = ("x", "edge_index", "batch")
EDGE_ARGUMENTS = ("edge_weight", "edge_type")
"""A graph network gets these too, if its `forward` has them."""
GRAPH_FORWARD = f"forward(self, {', '.join(GRAPH_ARGUMENTS)})"

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class ImageNetScale(nn.Module):
    """Standardises `[images, 3, height, width]` in 0 to 255 with ImageNet's statistics."""

    def forward(self, x: Tensor) -> Tensor:
        mean, deviation = x.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
        return torch.div(x / 255 - mean, deviation)


class FlatRows(nn.Module):
    """Gives a user's module flat rows, and returns its logits."""

    def __init__(self, net: nn.Module, target: Target) -> None:
        super().__init__()
        self.net = net
        self._target = target

    def forward(self, x: Tensor) -> Tensor:
        try:
            logits = self.net(x.flatten(1))
        except AttributeError as error:
            if error.name not in GRAPH_ARGUMENTS or not isinstance(error.obj, Tensor):
                raise
            raise ValueError(
                f"forward got a tensor, which has no .{error.name}. For a graph network, write "
                f"{GRAPH_FORWARD} in place of one argument with the whole batch"
            ) from error
        return _checked_logits(logits, len(x), self._target)


class GraphBatch(nn.Module):
    """Gives a user's graph network the disjoint batch of PyTorch Geometric, and returns its logits.

    An image's graph has the two class nodes and the entities that the image holds, with the prior's
    edges between them. A graph of the whole vocabulary would be mostly absent entities: with 1,000
    that often occur together, a batch would have tens of millions of edges.

    A node's features are its count, any confidence, and a one-hot of which node it is. Without the
    last, a network that shares its weights among the nodes could not tell a bed from a car.

    Args:
        net: it takes `node_width(encoder.shape)` features.
        adjacency: the weights of the prior's edges, `[nodes, nodes]`.
    """

    adjacency: Tensor
    absent: Tensor

    def __init__(
        self, net: nn.Module, target: Target, encoder: NodeEncoder, adjacency: Floats
    ) -> None:
        super().__init__()
        self._target = target
        self.net = net
        self._shape = encoder.shape
        # The stored preprocessing has both, so the weights need not.
        self.register_buffer("adjacency", torch.tensor(adjacency), persistent=False)
        self.register_buffer("absent", torch.tensor(encoder.empty_image()[:, 0]), persistent=False)

    @staticmethod
    def node_width(shape: tuple[int, ...]) -> int:
        """Return the number of a node's features, for node features of `[nodes, values]`."""
        nodes, values = shape
        return values + nodes

    def forward(self, rows: Tensor) -> Tensor:
        """Map the rows of `GraphFeatures`, `[images, size]`, to logits `[images, 2]`."""
        values = rows.unflatten(1, self._shape)
        is_held = values[..., 0] != self.absent
        is_held[:, :PRIVACY_NODES] = True
        batch, node = is_held.nonzero().T.contiguous()

        value_count = self._shape[1]
        x = rows.new_zeros(len(node), self.node_width(self._shape))
        x[:, :value_count] = values[batch, node]
        x.scatter_(1, value_count + node[:, None], 1)

        pairs = _pairs_within_graphs(batch)
        weights = self.adjacency[node[pairs[0]], node[pairs[1]]]
        is_edge = weights > 0
        edge_index = pairs[:, is_edge]
        edge_type = torch.zeros_like(edge_index[0])
        return _call_on_graphs(
            self.net, self._target, len(rows), x, edge_index, batch, weights[is_edge], edge_type
        )


class InstanceBatch(nn.Module):
    """Gives a user's graph network a `Batch` of photos' own objects, and returns its logits.

    A node's features are its values, and then a one-hot of its kind.
    """

    def __init__(self, net: nn.Module, target: Target, kinds: int) -> None:
        super().__init__()
        self._target = target
        self.net = net
        self._kinds = kinds

    def forward(self, *arguments: Tensor) -> Tensor:
        kinds, values, edge_index, edge_weight, edge_type, batch, sizes = arguments
        # The kind after the last is that of a blank node.
        one_hot = values.new_zeros(len(kinds), self._kinds + 1).scatter_(1, kinds[:, None], 1)
        x = torch.cat([values, one_hot[:, :-1]], dim=1)
        return _call_on_graphs(
            self.net, self._target, len(sizes), x, edge_index, batch, edge_weight, edge_type
        )


def takes(net: Any, argument: str) -> bool:
    """Say whether the `forward` of a module or its class has an argument."""
    return argument in inspect.signature(net.forward).parameters


def _call_on_graphs(net: nn.Module, target: Target, images: int, *graphs: Tensor) -> Tensor:
    """Return the logits of a user's network, for `GRAPH_ARGUMENTS` and `EDGE_ARGUMENTS`."""
    named = zip((*GRAPH_ARGUMENTS, *EDGE_ARGUMENTS), graphs, strict=True)
    logits = net(**{name: tensor for name, tensor in named if takes(net, name)})
    nodes = len(graphs[0])
    if isinstance(logits, Tensor) and logits.shape[:1] == (nodes,) != (images,):
        raise ValueError(
            f"forward gave {list(logits.shape)}, which is a row for each node, and not for each "
            "image. Pool the nodes of each graph, as in global_mean_pool(x, batch)"
        )
    return _checked_logits(logits, images, target)


def _pairs_within_graphs(batch: Tensor) -> Tensor:
    """Return `[2, pairs]`: each node with every node of its own graph. `batch` is sorted."""
    sizes = torch.bincount(batch)
    first_node = (sizes.cumsum(0) - sizes)[batch]
    partners = sizes[batch]
    first_pair = partners.cumsum(0) - partners

    source = torch.repeat_interleave(partners)
    offset = torch.arange(len(source), device=batch.device) - first_pair[source]
    return torch.stack([source, first_node[source] + offset])


def _checked_logits(logits: object, images: int, target: Target) -> Tensor:
    """Return `[images, outputs]`. For two classes, a module may give the positive logit alone."""
    wanted = f"[images, {target.outputs}]" + ("" if target.shape else " or [images, 1]")
    if not isinstance(logits, Tensor):
        raise ValueError(
            f"forward gave a {type(logits).__name__}. Return only the logits, as a tensor of "
            f"{wanted}"
        )
    # `squeeze()` leaves no axis at all for one logit of one image.
    is_single = logits.shape in ((images,), (images, 1)) or (images == 1 and logits.ndim == 0)
    if is_single and not target.shape:
        return target.logits(logits.reshape(-1, 1))
    if logits.shape != (images, target.outputs):
        advice = ". Give its constructor an argument `outputs`, which gets that number"
        raise ValueError(
            f"forward gave {list(logits.shape)}, not {wanted}{advice * len(target.shape)}"
        )
    return logits
