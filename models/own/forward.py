"""Telling a graph network from a module for flat rows, by the arguments of its `forward`."""

import inspect

from torch import nn

from privtune.models.networks.adapters import EDGE_ARGUMENTS, GRAPH_ARGUMENTS, GRAPH_FORWARD
from privtune.models.own.errors import UnusableModuleError


def takes_graphs(net: type[nn.Module]) -> bool:
    """Return whether `forward` takes a batch of graphs, and not `[images, inputs]`.

    Raises:
        UnusableModuleError: it can be called with neither.
    """
    signature = inspect.signature(net.forward)
    names = list(signature.parameters)[1:]
    graph_names = [name for name in (*GRAPH_ARGUMENTS, *EDGE_ARGUMENTS) if name in names]
    has_graph_names = set(GRAPH_ARGUMENTS) <= set(names)

    try:
        if has_graph_names:
            signature.bind("self", **dict.fromkeys(graph_names))
        else:
            signature.bind("self", "x")
    except TypeError:
        raise UnusableModuleError(
            f"privtune cannot call its forward({', '.join(names)}). For a graph network, write "
            f"{GRAPH_FORWARD}, with these names and optionally edge_weight and edge_type. For one "
            "row an image, write forward(self, x). Any other argument needs a default"
        ) from None
    return has_graph_names
