"""Many small graphs end to end, from which a batch is cut without a loop over them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privtune.models.inputs.edges import Links, runs_from
from privtune.models.inputs.examples import Floats, Indices


class Batch(NamedTuple):
    """Graphs as one, as PyTorch Geometric batches them. These are a module's arguments."""

    kinds: Any
    """`[nodes]`"""
    values: Any
    """`[nodes, values]`"""
    edge_index: Any
    """`[2, edges]`: the sources, and the targets in rising order."""
    edge_weight: Any
    edge_type: Any
    batch: Any
    """`[nodes]`: each node's graph."""
    sizes: Any
    """`[graphs]`: the number of nodes of each."""


@dataclass(frozen=True, eq=False)
class Graphs:
    """A graph for each image. One with no object has a blank node, so that pooling counts it."""

    node_starts: Indices
    kinds: Indices
    values: Floats
    edge_starts: Indices
    links: Links
    blank: int
    """The kind of a blank node, whose values are all 0."""

    @classmethod
    def of(
        cls, images: int, image: Indices, kinds: Indices, values: Floats, links: Links, blank: int
    ) -> Self:
        """Take the nodes, which are sorted by their `image`, and the edges between them."""
        counts = np.bincount(image, minlength=images)
        starts = np.append(0, np.cumsum(counts))
        gaps = starts[:-1][counts == 0]
        # Within the table, an edge counts its nodes from the first of their image.
        first = starts[image[links.target]]
        source, target = (np.asarray(node - first, np.int16) for node in links[:2])
        return cls(
            node_starts=np.append(0, np.cumsum(np.maximum(counts, 1))),
            kinds=np.insert(kinds, gaps, blank),
            values=np.insert(values, gaps, 0, axis=0),
            edge_starts=np.searchsorted(links.target, starts),
            links=links._replace(source=source, target=target),
            blank=blank,
        )

    def __getitem__(self, rows: Indices) -> Batch:
        sizes = self.node_starts[rows + 1] - self.node_starts[rows]
        nodes = runs_from(self.node_starts[rows], sizes)
        edge_counts = self.edge_starts[rows + 1] - self.edge_starts[rows]
        edges = runs_from(self.edge_starts[rows], edge_counts)

        source, target, kind, weight = self.links
        first_nodes = np.repeat(np.cumsum(sizes) - sizes, edge_counts)
        return Batch(
            kinds=self.kinds[nodes],
            values=self.values[nodes],
            edge_index=np.stack([source[edges], target[edges]]) + first_nodes,
            edge_weight=np.ones(len(edges), np.float32) if weight is None else weight[edges],
            edge_type=np.zeros(len(edges), np.int64) if kind is None else kind[edges],
            batch=np.repeat(np.arange(len(rows)), sizes),
            sizes=sizes,
        )

    def with_kinds(self, rows: Indices, keeps: NDArray[np.bool_]) -> Batch:
        """Return a batch with only the objects for which `keeps`, `[rows, kinds]`, is true."""
        whole = self[rows]
        is_kept = np.pad(keeps, ((0, 0), (0, 1)))[whole.batch, whole.kinds]
        is_edge = is_kept[whole.edge_index].all(axis=0)
        source, target = (np.cumsum(is_kept) - 1)[whole.edge_index[:, is_edge]]
        links = Links(source, target, whole.edge_type[is_edge], whole.edge_weight[is_edge])
        nodes = whole.batch[is_kept], whole.kinds[is_kept], whole.values[is_kept]
        return self.of(len(rows), *nodes, links, self.blank)[np.arange(len(rows))]
