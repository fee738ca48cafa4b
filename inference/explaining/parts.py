"""The parts of an image that get an attribution, and where they lie in a model's input."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from privtune.core.errors import InputError
from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.dataset.sources import SOURCES
from privtune.inference.model import FittedModel
from privtune.models.families.gip import DeepGraph
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.instances import InstanceEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.vectors import LogitEncoder
from privtune.models.training.module_pack import arguments


class PartedInputs(ABC):
    """A model's inputs for some examples, as flat rows whose columns belong to parts.

    A part is an entity, a tag, a concept, a scene, or a whole vector whose columns mean nothing.

    Attributes:
        parts: the `source` and the `name` of each part.
        part_of_column: `[width]`, a position in `parts`, or -1 for a column that never changes.
    """

    def __init__(
        self, model: FittedModel, examples: Examples, columns: Mapping[str, slice], width: int
    ) -> None:
        self._model = model
        self._rows, self._row_of = model.network.encoder.encode(examples)

        parts: list[tuple[str, str]] = []
        self.part_of_column = torch.full((width,), -1)
        for source, span in columns.items():
            names = SOURCES[source].parts(model.card.names_read(source))
            own = torch.arange(len(parts), len(parts) + len(names))
            if source == ENTITIES:
                own = torch.cat([torch.full((PRIVACY_NODES,), -1), own])
            # An entity's node has several columns, and a total has all those of its source.
            if len(own):
                self.part_of_column[span] = own.repeat_interleave(
                    (span.stop - span.start) // len(own)
                )
            parts += [(source, name) for name in names]
        self.parts = pd.DataFrame(parts, columns=["source", "name"])

    @abstractmethod
    def rows(self, images: Indices) -> Tensor:
        """Return `[images, width]`."""

    @abstractmethod
    def empty_rows(self, images: Indices) -> Tensor:
        """Return `[images, width]` for images with no entity or tag, and with neutral vectors."""

    @abstractmethod
    def logits(self, rows: Tensor) -> Tensor:
        """Return `[rows, outputs]`."""

    def margins(self, rows: Tensor, column: int) -> Tensor:
        """Return `[rows]`: the margins in one of the target's columns."""
        margins = self._model.card.target.margins(self.logits(rows))
        return margins.reshape(len(rows), -1)[:, column]

    def columns_of(self, source: str) -> Tensor:
        """Return `[width]`, which is true for the columns of a source's parts."""
        parts = torch.tensor(np.flatnonzero(self.parts["source"] == source))
        return torch.isin(self.part_of_column, parts)

    def sum_by_part(self, values: Tensor) -> Tensor:
        """Turn `[rows, width]` into `[rows, parts]`."""
        sums = values.new_zeros(len(values), 1 + len(self.parts))
        return sums.index_add_(1, 1 + self.part_of_column, values)[:, 1:]

    def _arguments(self, rows: Any, selected: Indices) -> list[Tensor]:
        return arguments(rows, selected, torch.empty(0))


def parted_inputs(model: FittedModel, examples: Examples) -> PartedInputs:
    """Return a model's inputs by part, or refuse a model that has no parts."""
    encoder = model.network.encoder
    if isinstance(model.network.module, DeepGraph):
        return _DeepInputs(model, examples)
    if isinstance(encoder, InstanceEncoder):
        return _InstanceInputs(model, examples)
    if isinstance(encoder, GraphEncoder):
        empty = {ENTITIES: encoder.nodes.empty_image().ravel()}
        if isinstance(encoder.privacy, LogitEncoder):
            empty[SCENES] = encoder.privacy.empty_image()
        ends = np.cumsum([len(row) for row in empty.values()]).tolist()
        columns = dict(zip(empty, map(slice, [0, *ends], ends), strict=False))
        return _FlatInputs(model, examples, columns, np.concatenate(list(empty.values())))
    if hasattr(encoder, "columns"):
        return _FlatInputs(model, examples, encoder.columns, encoder.empty_image().ravel())
    raise InputError(
        f"{model.card.configuration}, the search's model, learns nothing from entities, tags, "
        "concepts, scenes or an embedding, so there is nothing to attribute to."
    )


class _FlatInputs(PartedInputs):
    """A module's arguments side by side. Any columns after those of `empty` stay as they are."""

    def __init__(
        self,
        model: FittedModel,
        examples: Examples,
        columns: Mapping[str, slice],
        empty: np.ndarray,
    ) -> None:
        super().__init__(model, examples, columns, len(empty))
        self._empty = torch.tensor(empty)
        self._shapes = [each.shape[1:] for each in self._arguments(self._rows, self._row_of[:1])]
        self._widths = [math.prod(shape) for shape in self._shapes]
        # PCNH's pixels come last, as does the key of a model that draws random numbers.
        staying = torch.full((sum(self._widths) - len(empty),), -1)
        self.part_of_column = torch.cat([self.part_of_column, staying])

    def rows(self, images: Indices) -> Tensor:
        given = self._arguments(self._rows, self._row_of[images])
        return torch.cat([argument.flatten(1) for argument in given], dim=1)

    def empty_rows(self, images: Indices) -> Tensor:
        rows = self.rows(images)
        rows[:, : len(self._empty)] = self._empty
        return rows

    def logits(self, rows: Tensor) -> Tensor:
        # The gradient of a split is a copy, which the usual single argument can do without.
        pieces = rows.split(self._widths, dim=1) if len(self._widths) > 1 else (rows,)
        shaped = [x.unflatten(1, shape) for x, shape in zip(pieces, self._shapes, strict=True)]
        logits: Tensor = self._model.network.module(*shaped)
        return logits


class _InstanceInputs(PartedInputs):
    """A graph of objects. A row names its image, and has a 1 for each kind of object that it keeps.

    The objects that are left out take their edges with them.
    """

    def __init__(self, model: FittedModel, examples: Examples) -> None:
        self._width = PRIVACY_NODES + len(model.network.encoder.entities)
        super().__init__(model, examples, {ENTITIES: slice(0, self._width)}, self._width)

    def rows(self, images: Indices) -> Tensor:
        graphs, rows = self._rows[images], self.empty_rows(images)
        is_object = graphs.kinds != self._rows.blank
        rows[graphs.batch[is_object], PRIVACY_NODES + graphs.kinds[is_object]] = 1
        return rows

    def empty_rows(self, images: Indices) -> Tensor:
        rows = torch.zeros(len(images), self._width)
        rows[:, 0] = torch.from_numpy(images)
        return rows

    def logits(self, rows: Tensor) -> Tensor:
        graphs = self._rows.with_kinds(
            rows[:, 0].long().numpy(), rows[:, PRIVACY_NODES:].numpy() > 0
        )
        logits: Tensor = self._model.network.module(*map(torch.from_numpy, graphs))
        return logits


class _DeepInputs(PartedInputs):
    """GIP's node features. Those of the whole photo are in its privacy nodes, and stay."""

    def __init__(self, model: FittedModel, examples: Examples) -> None:
        assert isinstance(model.network.module, DeepGraph)
        self._graph = model.network.module
        self._empty_rows, self._empty_row_of = model.network.encoder.encode(
            _without_detections(examples)
        )
        first = self._node_features(self._empty_rows, self._empty_row_of[:1])
        self._shape = first.shape[1:]
        width = math.prod(self._shape)
        super().__init__(model, examples, {ENTITIES: slice(0, width)}, width)

    def rows(self, images: Indices) -> Tensor:
        return self._node_features(self._rows, self._row_of[images]).flatten(1)

    def empty_rows(self, images: Indices) -> Tensor:
        return self._node_features(self._empty_rows, self._empty_row_of[images]).flatten(1)

    def logits(self, rows: Tensor) -> Tensor:
        logits: Tensor = self._graph.reasoning(rows.unflatten(1, self._shape))
        return logits

    @torch.no_grad()
    def _node_features(self, rows: Any, selected: Indices) -> Tensor:
        return self._graph.node_features(*self._arguments(rows, selected))


def _without_detections(examples: Examples) -> Examples:
    return dataclasses.replace(
        examples,
        image=examples.image[:0],
        entity=examples.entity[:0],
        count=examples.count[:0],
        confidence=None if examples.confidence is None else examples.confidence[:0],
    )
