"""Node features: two privacy nodes, then a node per entity, with its count and confidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from privtune.dataset.assignments import TRAIN
from privtune.dataset.sources.base import SOURCE_VARIANCE
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, Normalization, State, needs
from privtune.models.inputs.tables import SparseTable, stored_floats

PRIVACY_NODES = 2
PRIVACY_FEATURES = (0.0, 0.5)
"""A privacy node's count and confidence."""
_RELEASED_CONSTANTS = {
    "privacyalert": ((0.5590, 0.1805), (0.4189, 0.2410)),
    "ipd": ((0.5302, 0.1883), (0.4115, 0.2428)),
}
"""The shift and the scale of the count, and of the confidence."""


@dataclass(frozen=True)
class NodeFeatures(Features):
    """A row is `[nodes, features]`. The features are the count and, if asked, the confidence."""

    reads_entities = True

    confidence: bool
    normalize: Normalization
    top_entities: int | None
    released: bool = False
    """Whether any normalisation uses the constants of the authors' code."""
    balanced: bool = False
    """Whether one more factor brings the total variance to that of the other sources."""

    def lacking(self, examples: Examples) -> str | None:
        if not examples.entities:
            return needs("entities")
        if self.confidence and examples.confidence is None:
            return needs("confidences")
        return None

    def shape(self, examples: Examples) -> tuple[int, int]:
        """Return the numbers of nodes and of features, without fitting anything."""
        kept = min(len(examples.entities), self.top_entities or len(examples.entities))
        features = 2 if self.confidence else 1
        return PRIVACY_NODES + kept, features

    def width(self, examples: Examples) -> int:
        return math.prod(self.shape(examples))

    def stored_share(self, examples: Examples) -> float:
        nodes, features = self.shape(examples)
        entries_per_image = features * len(examples.entity) / len(examples.labels)
        return stored_floats(nodes * features, entries_per_image) / (nodes * features)

    def fit(self, examples: Examples) -> "NodeEncoder":
        entities = most_frequent(examples, self.top_entities)
        nodes, features = self.shape(examples)
        shift = np.zeros((nodes, features))
        scale = np.ones((nodes, features))
        if self.normalize != "none" and self.released:
            constants = _RELEASED_CONSTANTS[
                "ipd" if examples.published == "ipd" else "privacyalert"
            ]
            shift[:], scale[:] = np.transpose(constants[:features])
        elif self.normalize != "none":
            shift, variance = _moments(examples, entities, features)
            if self.normalize == "pooled":
                # The total variance is that within the nodes plus that between them.
                variance[:] = variance.mean(axis=0) + shift.var(axis=0)
                shift[:] = shift.mean(axis=0)
            scale = np.where(variance > 0, np.sqrt(variance), 1)

        if self.balanced:
            _, variance = _moments(examples, entities, features)
            total = np.sum(variance / scale**2)
            scale = scale * np.sqrt(total / SOURCE_VARIANCE or 1)
        return NodeEncoder(entities, shift.astype(np.float32), scale.astype(np.float32))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "NodeEncoder":
        return NodeEncoder(state["entities"], state["node_shift"], state["node_scale"])


@dataclass(frozen=True, eq=False)
class NodeEncoder:
    entities: list[str]
    shift: Floats
    """`[nodes, features]`, as is `scale`."""
    scale: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shift.shape

    @property
    def columns(self) -> dict[str, slice]:
        return {"entities": slice(0, self.shift.size)}

    def empty_image(self) -> Floats:
        """Return the row of an image with no entity. Other rows differ from it in a few nodes."""
        row = np.zeros(self.shape, np.float32)
        row[:PRIVACY_NODES] = PRIVACY_FEATURES[: self.shape[1]]
        return (row - self.shift) / self.scale

    def encode(self, examples: Examples) -> tuple[SparseTable, Indices]:
        features = self.shape[1]
        image, node, values = entries(examples, self.entities, features)
        bounds = np.searchsorted(image, np.arange(len(examples.labels) + 1)).tolist()

        # Images with the same entries share a row.
        row_by_content: dict[bytes, int] = {}
        row_of = np.empty(len(examples.labels), np.int64)
        for position, (start, end) in enumerate(pairwise(bounds)):
            content = node[start:end].tobytes() + values[start:end].tobytes()
            row_of[position] = row_by_content.setdefault(content, len(row_by_content))

        by_image = SparseTable.of(
            self.empty_image(),
            len(row_of),
            np.repeat(image, features),
            (features * node[:, None] + np.arange(features)).ravel(),
            ((values - self.shift[node]) / self.scale[node]).ravel(),
        )
        _, first_images = np.unique(row_of, return_index=True)
        return by_image.select(first_images), row_of

    def state(self) -> State:
        return {"entities": self.entities, "node_shift": self.shift, "node_scale": self.scale}


def most_frequent(examples: Examples, top: int | None) -> list[str]:
    """Return the `top` entities by training images, ties by name, in the vocabulary's order."""
    names = examples.entities
    training = examples.entity[examples.splits[examples.image] == TRAIN]
    images = np.bincount(training, minlength=len(names))
    ranked = sorted(range(len(names)), key=lambda entity: (-images[entity], names[entity]))
    return [names[entity] for entity in sorted(ranked[:top])]


def node_of(examples: Examples, entities: list[str]) -> Indices:
    """Return the node for each row of `examples.entity`, or -1 where it is not in `entities`."""
    nodes = {name: node for node, name in enumerate(entities, PRIVACY_NODES)}
    return np.array([nodes.get(name, -1) for name in examples.entities], np.int64)[examples.entity]


def entries(
    examples: Examples, entities: list[str], features: int
) -> tuple[Indices, Indices, Floats]:
    """Return the image, the node and the `[entries, features]` values wherever a count is not 0."""
    node = node_of(examples, entities)
    columns = [examples.count]
    if features == 2:
        assert examples.confidence is not None, "`lacking` rules this out"
        columns.append(examples.confidence)
    kept = node >= 0
    return examples.image[kept], node[kept], np.stack(columns, axis=1)[kept]


def _moments(
    examples: Examples, entities: list[str], features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's mean and variance over the training images, `[nodes, features]`."""
    image, node, values = entries(examples, entities, features)
    training = examples.splits[image] == TRAIN
    node, values = node[training], values[training]
    images = len(examples.within(TRAIN))
    nodes = PRIVACY_NODES + len(entities)

    mean, squares = np.zeros((2, nodes, features))
    np.add.at(mean, node, values)
    mean /= images
    np.add.at(squares, node, (values - mean[node]) ** 2)
    # An image without the entity has the value 0, which is `mean` away from the mean.
    absent = images - np.bincount(node, minlength=nodes)
    variance = (squares + absent[:, None] * mean**2) / images
    mean[:PRIVACY_NODES] = PRIVACY_FEATURES[:features]
    return mean, variance
