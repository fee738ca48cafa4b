"""One source or several side by side, for the models that take one flat vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from privtune.dataset.dataset import ENTITIES
from privtune.dataset.sources import SOURCES, Source, VectorSource, WordSource
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.input_key import ALL, PAPERS_SOURCES, Input, sources_of
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.inputs.tables import Table, side_by_side
from privtune.models.inputs.tags import TagEncoder, TagFeatures
from privtune.models.inputs.vectors import (
    LogitEncoder,
    LogitFeatures,
    VectorEncoder,
    VectorFeatures,
)

SourceFeatures = NodeFeatures | LogitFeatures | TagFeatures | VectorFeatures
SourceEncoder = NodeEncoder | LogitEncoder | TagEncoder | VectorEncoder


@dataclass(frozen=True)
class JointFeatures(Features):
    """A row is the flat rows of the parts, one after another."""

    parts: tuple[SourceFeatures, ...]
    optional: bool = False
    """Whether a part is left out if the dataset lacks its source. There is then a part for each of
    `SOURCES`, and only the encoder's `columns` say which of them a trained model reads."""

    @property
    def reads_entities(self) -> bool:  # type: ignore[override]
        return any(part.reads_entities for part in self.parts)

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.words)

    @property
    def vectors(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.vectors)

    def parts_for(self, examples: Examples) -> tuple[SourceFeatures, ...]:
        """Return the parts that a model of this dataset reads."""
        if not self.optional:
            return self.parts
        # Entities without the confidences that were asked for are a reason to skip the run.
        return tuple(
            part
            for part in self.parts
            if not part.lacking(examples) or (part.reads_entities and examples.entities)
        )

    def lacking(self, examples: Examples) -> str | None:
        reasons = (part.lacking(examples) for part in self.parts_for(examples) or self.parts)
        return self._unknown_source(examples) or next(filter(None, reasons), None)

    def _unknown_source(self, examples: Examples) -> str | None:
        """`all` must not mean fewer sources wherever a package is not installed."""
        unknown = [source for source in examples.sources if source not in SOURCES]
        if not (unknown and self.optional):
            return None
        return (
            f"no installed package adds the dataset's source {unknown[0]}: install it on every "
            "node, or name the other sources in `input`"
        )

    def width(self, examples: Examples) -> int:
        return sum(part.width(examples) for part in self.parts_for(examples))

    def stored_share(self, examples: Examples) -> float:
        parts = self.parts_for(examples)
        stored = sum(part.width(examples) * part.stored_share(examples) for part in parts)
        return stored / max(1, self.width(examples))

    def fit(self, examples: Examples) -> "JointEncoder":
        # The driver has asked `lacking`, but a worker has its own packages.
        if reason := self._unknown_source(examples):
            raise ValueError(reason)
        parts = tuple(part.fit(examples) for part in self.parts_for(examples))
        return JointEncoder(parts, self.optional)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "JointEncoder":
        parts = self.parts
        if self.optional:
            part_of = dict(zip(SOURCES, parts, strict=True))
            parts = tuple(part_of[source] for source in state["sources"])
        return JointEncoder(tuple(part.restore(state, backbones) for part in parts), self.optional)


@dataclass(frozen=True, eq=False)
class JointEncoder:
    parts: tuple[SourceEncoder, ...]
    stores_sources: bool = False

    @property
    def nodes(self) -> NodeEncoder | None:
        """The encoder of the entities, whose columns come first."""
        return next((part for part in self.parts if isinstance(part, NodeEncoder)), None)

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(part.shape) for part in self.parts),)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each source lies in a flat row, in that order."""
        columns = {}
        offset = 0
        for part in self.parts:
            for source, own in part.columns.items():
                columns[source] = slice(offset + own.start, offset + own.stop)
            offset += math.prod(part.shape)
        return columns

    def empty_image(self) -> Floats:
        """Return the row of an image with no entity and no tag, and with average vectors."""
        return np.concatenate([part.empty_image().ravel() for part in self.parts])

    def encode(self, examples: Examples) -> tuple[Table, Indices]:
        return side_by_side([part.encode(examples) for part in self.parts])

    def state(self) -> State:
        state: State = {"sources": list(self.columns)} if self.stores_sources else {}
        for part in self.parts:
            state |= part.state()
        return state


FlatFeatures = SourceFeatures | JointFeatures
FlatEncoder = SourceEncoder | JointEncoder


def zero_columns(features: FlatFeatures, examples: Examples, *, shifted_too: bool) -> int:
    """Count the columns that are 0 in nearly every row: those of tags and of entities.

    Args:
        shifted_too: whether to count normalised entities, which have some other usual value.
    """
    parts = features.parts_for(examples) if isinstance(features, JointFeatures) else (features,)
    return sum(
        part.width(examples)
        for part in parts
        if isinstance(part, TagFeatures)
        or (isinstance(part, NodeFeatures) and (shifted_too or part.normalize == "none"))
    )


def flat_features(input_: Input, nodes: NodeFeatures) -> FlatFeatures:
    """Return the features for the key `input`.

    Entities and scenes are the papers' inputs, which `normalize` alone scales. In every other
    input, each source is brought to the same total variance.
    """
    sources = sources_of(input_)
    if PAPERS_SOURCES.issuperset(sources):
        scenes = LogitFeatures(normalize=nodes.normalize)
        parts = [nodes if source == ENTITIES else scenes for source in sources]
        return parts[0] if len(parts) == 1 else JointFeatures(tuple(parts))

    balanced = tuple(_balanced(SOURCES[source], nodes) for source in sources)
    if len(balanced) == 1:
        return balanced[0]
    return JointFeatures(balanced, optional=input_.strip().casefold() == ALL)


def _balanced(source: Source, nodes: NodeFeatures) -> SourceFeatures:
    if isinstance(source, VectorSource):
        return VectorFeatures(source)
    if isinstance(source, WordSource):
        return TagFeatures(source)
    return replace(nodes, balanced=True)
