"""A prior as a list of edges, with the weights that a kind of layer gives to its messages."""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.gnn.operations import Edges


class Graph(NamedTuple):
    """The prior's edges, and then those of the pooling.

    Pooling is one more receiver, after the last node, to which every node sends a message.
    """

    edges: Edges
    weights: Array
    """The factor on each edge's message. GAT multiplies its attention by it."""

    @property
    def nodes(self) -> int:
        return len(self.edges.starts) - 2

    @classmethod
    def of(cls, adjacency: Array, conv: str, aggregation: str, pooling: str) -> "Graph":
        """Take the prior `[receivers, senders]`, and the keys of `gnn` with these names."""
        nodes = len(adjacency)
        has_loops = conv in ("gcn", "gat")
        is_edge = adjacency != 0
        if has_loops:
            np.fill_diagonal(is_edge, True)
        receivers, senders = is_edge.nonzero()
        counts = np.bincount(receivers, minlength=nodes)

        weights = adjacency[receivers, senders].astype(np.float64)
        if has_loops:
            weights[receivers == senders] = 1
        degrees = np.bincount(receivers, weights, minlength=nodes)
        if conv == "gcn":
            weights /= np.sqrt(degrees[receivers] * degrees[senders])
        elif conv == "gat":
            weights[:] = 1
        elif conv == "sage" and aggregation == "default":
            weights /= np.maximum(degrees[receivers], 1)
        if aggregation == "mean":
            weights /= counts[receivers]

        # Unsigned positions spare the kernels Python's rule for negative ones.
        starts = np.cumsum([0, *counts, nodes]).astype(np.uint32)
        senders = np.concatenate([senders, np.arange(nodes)]).astype(np.uint32)
        pooling_weights = np.full(nodes, 1 / nodes if pooling == "mean" else 1.0)
        return cls(Edges(starts, senders), np.concatenate([weights, pooling_weights]))
