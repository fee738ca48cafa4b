"""GPAs of one shape, which may differ in their dropout and in their prior graph."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import nn

from privtune.models import randomness
from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.dropout import Dropout
from privtune.models.backends.numba.gpa.epoch import run_job
from privtune.models.backends.numba.gpa.playback import Workspace
from privtune.models.backends.numba.gpa.program import Program
from privtune.models.backends.numba.gpa.tape import Layer, View
from privtune.models.backends.numba.gpa.tiles import TILE
from privtune.models.backends.numba.pack import CompiledPack, Job
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.config import Run
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.tables import SparseTable, Table
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.grm import GraphReasoning

_CHUNK_ROWS = 256
"""So many rows of the inputs are dense at a time."""


class CompiledGPA(CompiledPack):
    """Each member plays its own tape, in a workspace that they take turns to use."""

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, dtype: torch.dtype):
        self._rows = cast(Table, inputs.rows)
        self._node_shape = cast(GraphEncoder, inputs.encoder).nodes.shape
        self._node_design = cast(GraphNodes, next(iter(modules.values())).nodes).design
        self._privacy_tables: dict[Run | None, Array] = {}
        node_table = _node_table(self._rows, self._node_shape)
        super().__init__(modules, dataclasses.replace(inputs, rows=node_table), dtype)

    def _sparse_rows(self, rows: SparseTable) -> SparseRows:
        self._empty_image = rows.empty.astype(self._dtype)
        return SparseRows.of(rows, self._dtype)

    def _bind(self) -> None:
        super()._bind()
        self._programs = [
            Program(
                self._node_design,
                self._reasoning(member),
                partial(self._layer, member),
                self._empty_image,
                run.seed,
            )
            for member, run in enumerate(self.runs)
        ]

        def tiles(count: int) -> Array:
            return torch.zeros(count * TILE, dtype=self._stack.dtype).numpy()  # torch's are aligned

        size = max(program.tape.tiles for program in self._programs)
        image_keys = np.zeros(TILE, np.int32)
        self._workspace = Workspace(tiles(size), tiles(size), tiles(2 * TILE), image_keys)

    def _reasoning(self, member: int) -> GraphReasoning:
        return cast(GraphReasoning, self._stack.modules[member].reasoning)

    def _layer(self, member: int, name: str) -> Layer:
        plain = cast(nn.Linear, self._stack.modules[member].get_submodule(name))
        weight = self._stack.tensors[f"{name}.weight"][member]  # [inputs, outputs], both padded
        bias = self._stack.tensors[f"{name}.bias"][member]
        start = int(weight.storage_offset())
        view = View(start, plain.out_features, plain.in_features, 1, weight.shape[1])
        return Layer(view, int(bias.storage_offset()))

    def _dropout(self, member: int, epoch: int, images: int) -> Dropout:
        probability = self._reasoning(member).design.dropout
        return Dropout(
            image_keys=randomness.image_keys(self.runs[member].seed, epoch, images),
            threshold=randomness.dropout_threshold(probability),
            scale=1 / (1 - probability),
        )

    def _privacy_table(self, member: int) -> Array:
        """Return what each row has for `Ports.privacy`.

        It is made in the first epoch, since only there does torch give the same bits everywhere.
        """
        trains_s2p = self._node_design.privacy_features == "trained"
        owner = None if trains_s2p else self.runs[member]  # all members read the same scene logits
        if owner not in self._privacy_tables:
            dtype = self._stack.dtype
            if trains_s2p:
                table = _scene_logits(self._rows, math.prod(self._node_shape), dtype)
            else:
                nodes = cast(GraphNodes, self._stack.modules[member].nodes)
                table = _fixed_values(nodes, self._rows, dtype)
            self._privacy_tables[owner] = table
        return self._privacy_tables[owner]

    def _run(self, member: int, job: Job) -> float:
        program = self._programs[member]
        return run_job(
            job,
            self._table,
            self._privacy_table(member),
            self._state,
            self._parameter_spans[member],
            program.tape,
            program.ports,
            self._workspace,
        )


def _chunks(rows: Table) -> Iterator[tuple[slice, Array]]:
    for start in range(0, len(rows), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        yield part, rows[part]


def _scene_logits(rows: Table, first_column: int, dtype: torch.dtype) -> Array:
    logits: Array = torch.empty(len(rows), rows.shape[1] - first_column, dtype=dtype).numpy()
    for part, chunk in _chunks(rows):
        logits[part] = chunk[:, first_column:]
    return logits


@torch.inference_mode()
def _fixed_values(nodes: GraphNodes, rows: Table, dtype: torch.dtype) -> Array:
    """Return `[rows, privacy nodes]`: values that training does not change are computed once."""
    values = torch.empty(len(rows), PRIVACY_NODES, dtype=dtype)
    count_feature = int(nodes.design.flag)
    for part, chunk in _chunks(rows):
        values[part] = nodes(torch.tensor(chunk, dtype=dtype))[:, :PRIVACY_NODES, count_feature]
    return values.numpy()


def _node_table(rows: Table, shape: tuple[int, ...]) -> SparseTable:
    """Return the rows' node features, `[nodes, features]`, as exceptions to their usual values."""
    columns = math.prod(shape)
    features = shape[1]
    # Most entities are absent from most images. Any other choice would only make more exceptions.
    usual = np.median(rows[:_CHUNK_ROWS][:, :columns], axis=0).reshape(shape)
    found = []
    for part, chunk in _chunks(rows):
        by_node = chunk[:, :columns].reshape(-1, *shape)
        row, node = np.nonzero((by_node != usual).any(axis=2))
        found.append((part.start + row, node, by_node[row, node]))

    row, node, values = map(np.concatenate, zip(*found, strict=True))
    column = features * node[:, None] + np.arange(features)
    return SparseTable.of(usual, len(rows), row.repeat(features), column.ravel(), values.ravel())
