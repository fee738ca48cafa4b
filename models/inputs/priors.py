"""The prior graphs over the two privacy nodes and the entities (section 5.1 of the paper)."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from privtune.dataset.assignments import TRAIN
from privtune.dataset.target import Target
from privtune.models.inputs.examples import Examples, Floats
from privtune.models.inputs.features import State
from privtune.models.inputs.nodes import PRIVACY_NODES, entries

Prior = Literal["bipartite", "cooccurrence", "misplaced"]


@dataclass(frozen=True, eq=False)
class Priors:
    """Symmetric `[nodes, nodes]` matrices from the training split.

    Node 0 is the first class, or the images with no label, and node 1 is all the others.
    """

    bipartite: Floats
    """Equation 2: between a class and an entity, the share of the class's images that hold it."""
    cooccurrence: Floats
    """Equation 3: 1 between two entities that are together in an image."""

    @classmethod
    def fit(cls, examples: Examples, entities: list[str]) -> Self:
        image, node, _ = entries(examples, entities, 1)
        nodes = PRIVACY_NODES + len(entities)
        training = examples.splits[image] == TRAIN
        image, node = image[training], node[training]

        bipartite, cooccurrence = np.zeros((2, nodes, nodes), np.float32)
        side = Target.in_two(examples.labels)
        np.add.at(bipartite, (side[image], node), 1)
        sizes = np.bincount(side[examples.within(TRAIN)], minlength=PRIVACY_NODES)
        bipartite[:PRIVACY_NODES] /= sizes.clip(min=1)[:, None]
        # A sum with the transpose would take the memory of one more matrix.
        bipartite[PRIVACY_NODES:, :PRIVACY_NODES] = bipartite[:PRIVACY_NODES, PRIVACY_NODES:].T

        # An image's entries are adjacent, so its pairs are those at each distance in the list.
        for distance in range(1, np.bincount(image, minlength=1).max()):
            together = image[:-distance] == image[distance:]
            one, other = node[:-distance][together], node[distance:][together]
            cooccurrence[one, other] = cooccurrence[other, one] = 1
        return cls(bipartite, cooccurrence)

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(state["bipartite"], state["cooccurrence"])

    def state(self) -> State:
        return {"bipartite": self.bipartite, "cooccurrence": self.cooccurrence}

    def directions(self, prior: Prior) -> Floats:
        """Return `[2, receivers, senders]`: the incoming and the outgoing edges.

        They are the two triangles of a symmetric prior. The original GPA has the block of
        co-occurrences two rows too high, and its transpose as the other direction.
        """
        if prior == "misplaced":
            shifted = np.roll(self.cooccurrence, -PRIVACY_NODES, axis=0)
            return np.stack([shifted, shifted.T])
        matrix = self.bipartite if prior == "bipartite" else self.cooccurrence
        return np.stack([np.tril(matrix), np.triu(matrix)])

    def attended(self, prior: Prior) -> Floats:
        """Return `[2, nodes]`: 1 where a privacy node may attend to a node."""
        if prior != "bipartite":
            return np.zeros_like(self.bipartite[:PRIVACY_NODES])
        return (self.bipartite[:PRIVACY_NODES] > 0).astype(np.float32)
