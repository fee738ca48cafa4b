"""Each photo's own objects as a graph: a node for each, with edges from boxes or relations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.assignments import TRAIN
from privtune.dataset.dataset import Detections
from privtune.models.inputs import edges
from privtune.models.inputs.edges import Links
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, State, needs
from privtune.models.inputs.graphs import Graphs
from privtune.models.inputs.nodes import most_frequent

Nodes = Literal["kinds", "instances"]
"""The type of the key `nodes`."""
Edges = Literal["full", "overlap", "nearest", "relations", "none"]
"""The type of the key `edges`."""

MAX_OBJECTS = 1000
"""The most in one photo. Finding its edges takes time and memory in the square of their number."""


def check_edges(nodes: str, edges: str) -> None:
    """Raise `ValueError` if edges are chosen for a graph that would never use them."""
    if nodes != "instances" and edges != "full":
        raise ValueError(
            f"edges cannot be {edges} with `nodes: kinds`, whose edges come from the key prior. "
            "Write `nodes: instances`"
        )


@dataclass(frozen=True)
class InstanceFeatures(Features):
    """The rows are `Graphs`. A node has its kind, and any confidence and box that the data has."""

    reads_entities = True

    edges: Edges
    top_entities: int | None
    reads_kinds_of_relations: bool = False

    def lacking(self, examples: Examples) -> str | None:
        if not examples.entities:
            return needs("entities")
        if self.edges in ("overlap", "nearest") and examples.detections.box is None:
            return needs("boxes")
        if self.edges == "relations" and examples.relations is None:
            return needs("relations")
        if (most := examples.most_objects) > MAX_OBJECTS:
            return f"an image has {most:,} objects, and a graph can have {MAX_OBJECTS:,}"
        return None

    def kinds(self, examples: Examples) -> int:
        return min(len(examples.entities), self.top_entities or len(examples.entities))

    def graph_size(self, examples: Examples) -> tuple[float, float]:
        """Estimate the nodes and the edges of an average image."""
        images = len(examples.labels)
        nodes = max(1, len(examples.detections.image) / images)
        relations = len(examples.relations.subject) if examples.relations else 0
        by_kind = {"full": nodes**2, "relations": 2 * relations / images, "none": 0}
        return nodes, by_kind.get(self.edges, edges.NEIGHBOURS * nodes)

    def fit(self, examples: Examples) -> "InstanceEncoder":
        found, relations = examples.detections, examples.relations
        reads = {
            "confidences": found.confidence is not None,
            "boxes": found.box is not None,
            "sizes": found.box is not None and examples.sizes is not None,
        }
        relation_names: list[str] = []
        if relations and self.edges == "relations":
            reads |= {"relations": True, "relation_weights": relations.weight is not None}
            if self.reads_kinds_of_relations and relations.kind is not None:
                reads["relation_kinds"] = True
                trained = relations.kind[examples.splits[found.image[relations.subject]] == TRAIN]
                relation_names = [relations.names[kind] for kind in np.unique(trained)]
        entities = most_frequent(examples, self.top_entities)
        read = [name for name in reads if reads[name]]
        return InstanceEncoder(self.edges, entities, read, relation_names)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "InstanceEncoder":
        return InstanceEncoder(self.edges, state["entities"], state["reads"], state["relations"])


@dataclass(frozen=True, eq=False)
class InstanceEncoder:
    edges: Edges
    entities: list[str]
    """The kinds of node. Other objects are left out, with their relations."""
    reads: list[str]
    """What the training data had besides the kinds, such as `boxes`, and the model then needs."""
    relation_names: list[str]

    @property
    def value_count(self) -> int:
        """How many numbers a node has besides its kind: a 1, any confidence, and any box."""
        return 1 + ("confidences" in self.reads) + 4 * ("boxes" in self.reads)

    def encode(self, examples: Examples) -> tuple[Graphs, Indices]:
        found, images = examples.detections, len(examples.labels)
        kind_of = {name: kind for kind, name in enumerate(self.entities)}
        kinds = np.array([kind_of.get(name, -1) for name in examples.entities], np.int64)
        is_node = kinds[found.entity] >= 0
        image = found.image[is_node].astype(np.int64)

        values = [np.ones((len(image), 1), np.float32)]
        if found.confidence is not None and "confidences" in self.reads:
            values.append(found.confidence[is_node, None])
        boxes = None
        if "boxes" in self.reads:
            boxes = self._relative_boxes(found, examples.sizes, images)[is_node]
            values.append(boxes)

        if self.edges == "relations":
            links = self._relations(examples, is_node)
        else:
            links = edges.among_objects(self.edges, image, boxes)
        nodes = image, kinds[found.entity][is_node], np.hstack(values)
        return Graphs.of(images, *nodes, links, blank=len(self.entities)), np.arange(images)

    def state(self) -> State:
        return {"entities": self.entities, "reads": self.reads, "relations": self.relation_names}

    def _relative_boxes(self, found: Detections, sizes: Floats | None, images: int) -> Floats:
        """Return left, top, width and height as shares of the photo.

        Without the photos' sizes, a photo is taken to end where its last box does.
        """
        assert found.box is not None, "`lacking` and the model's card rule this out"
        if sizes is None or "sizes" not in self.reads:
            sizes = np.full((images, 2), np.finfo(np.float32).tiny, np.float32)
            np.maximum.at(sizes, found.image, found.box[:, :2] + found.box[:, 2:])
        return np.asarray(found.box / np.tile(sizes[found.image], 2), np.float32)

    def _relations(self, examples: Examples, is_node: NDArray[np.bool_]) -> Links:
        relations = examples.relations
        assert relations, "`lacking` and the model's card rule this out"
        kinds = np.zeros(len(relations.subject), np.int64)
        if relations.kind is not None and "relation_kinds" in self.reads:
            kind_of = {name: kind for kind, name in enumerate(self.relation_names)}
            known = np.array([kind_of.get(name, -1) for name in relations.names], np.int64)
            kinds = known[relations.kind]

        is_kept = is_node[relations.subject] & is_node[relations.object] & (kinds >= 0)
        node_of = np.cumsum(is_node) - 1
        weights = None
        if relations.weight is not None and "relation_weights" in self.reads:
            weights = relations.weight[is_kept]
        subject, object_ = node_of[relations.subject[is_kept]], node_of[relations.object[is_kept]]
        return edges.both_ways(subject, object_, kinds[is_kept], weights)
