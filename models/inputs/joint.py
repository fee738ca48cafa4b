"""Entities, scenes or both, for the models that take one flat vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.inputs.vectors import KeyFeatures, LogitEncoder, LogitFeatures

Input = Literal["entities", "scenes", "both"]


@dataclass(frozen=True)
class JointFeatures(Features):
    """A row is the node features, flat, and then the scene logits."""

    reads_entities = True

    nodes: NodeFeatures
    scenes: LogitFeatures

    @property
    def vectors(self) -> tuple[str, ...]:
        return self.scenes.vectors

    def lacking(self, examples: Examples) -> str | None:
        return self.nodes.lacking(examples) or self.scenes.lacking(examples)

    def width(self, examples: Examples) -> int:
        return self.nodes.width(examples) + self.scenes.width(examples)

    def fit(self, examples: Examples) -> "JointEncoder":
        return JointEncoder(self.nodes.fit(examples), self.scenes.fit(examples))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "JointEncoder":
        return JointEncoder(
            self.nodes.restore(state, backbones), self.scenes.restore(state, backbones)
        )


@dataclass(frozen=True, eq=False)
class JointEncoder:
    nodes: NodeEncoder
    scenes: LogitEncoder

    @property
    def shape(self) -> tuple[int, ...]:
        return (math.prod(self.nodes.shape) + self.scenes.shape[0],)

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        return side_by_side(self.nodes, self.scenes, examples)

    def state(self) -> State:
        return self.nodes.state() | self.scenes.state()


FlatFeatures = NodeFeatures | LogitFeatures | JointFeatures
FlatEncoder = NodeEncoder | LogitEncoder | JointEncoder


def flat_features(input_: Input, nodes: NodeFeatures) -> FlatFeatures:
    """Return the features for the key `input`. Scenes are normalised in the nodes' way."""
    scenes = LogitFeatures(normalize=nodes.normalize)
    if input_ == "both":
        return JointFeatures(nodes, scenes)
    return nodes if input_ == "entities" else scenes


def side_by_side(
    nodes: NodeEncoder, other: LogitEncoder | KeyFeatures | None, examples: Examples
) -> tuple[Floats, Indices]:
    """Encode the nodes, flat, followed by any `other` features."""
    rows, row_of = nodes.encode(examples)
    rows = rows.reshape(len(rows), -1)
    if other is None:
        return rows, row_of
    others, own_row = other.encode(examples)
    return np.hstack([rows[row_of], others]), own_row
