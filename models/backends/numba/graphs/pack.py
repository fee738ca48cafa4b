"""The packs of graph models on a CPU."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from privtune.models import randomness
from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.dropout import Dropout
from privtune.models.backends.numba.graphs.epoch import Workspace, run_job
from privtune.models.backends.numba.graphs.gnn import GNNRecorder
from privtune.models.backends.numba.graphs.gpa import GPARecorder
from privtune.models.backends.numba.graphs.operations import TILE, Program
from privtune.models.backends.numba.graphs.recorder import Member
from privtune.models.backends.numba.pack import CompiledPack, Job
from privtune.models.backends.stacked.stack import LANES
from privtune.models.config import Run, Weights
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.tables import SparseTable, Table
from privtune.models.networks.graph_nodes import GraphNodes

_CHUNK_ROWS = 256
"""So many rows of the inputs are dense at a time."""


class _GraphPack(CompiledPack):
    """Each member plays its own program, in a workspace that they take turns to use."""

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, dtype: torch.dtype):
        self._modules: Mapping[Run, Any] = modules
        self._rows = cast(Table, inputs.rows)
        self._empty_image = cast(GraphEncoder, inputs.encoder).nodes.empty_image()
        self._privacy_tables: dict[Run | None, Array] = {}

        layers = {run: self._to_stack(module) for run, module in modules.items()}
        super().__init__(layers, replace(inputs, rows=self._node_table()), dtype)

    def _to_stack(self, module: nn.Module) -> nn.Module:
        return module

    @abstractmethod
    def _record(self, member: Member) -> Program:
        """Return a member's program."""

    def _privacy_table(self, run: Run) -> Array:
        """Return what each row has for `Program.privacy`."""
        return np.empty((len(self._rows), 0), self._dtype)

    def _bind(self) -> None:
        super()._bind()
        self._programs = []
        for member, run in enumerate(self.runs):
            module = self._modules[run]
            parameters = module.named_parameters()
            stacked = {plain: self._stack.tensors[name][member] for name, plain in parameters}
            empty_image = self._empty_image.astype(self._dtype)
            self._programs.append(self._record(Member(run, module, stacked, empty_image)))

        # A transposition reads whole squares, which may reach past the last tensor.
        length = max(program.length for program in self._programs) + LANES * TILE
        # `scratch` takes a transposed weight, or a tile for each of its outputs.
        self._workspace = Workspace(
            values=self._zeros(length),
            grads=self._zeros(length),
            scratch=self._zeros(2 * max(tensor.numel() for tensor in stacked.values())),
            images=np.zeros(self._max_slots, np.int64),
            targets=np.zeros((self._max_slots, self._losses[0].sums.shape[1])),
            image_keys=np.zeros(TILE, np.int32),
        )

    def _zeros(self, length: int) -> Array:
        """Return an array that starts on a cache line, as torch's do."""
        return torch.zeros(length, dtype=self._stack.dtype).numpy()

    def _run(self, member: int, job: Job) -> float:
        privacy = self._privacy_table(self.runs[member])
        spans, program = self._parameter_spans[member], self._programs[member]
        return run_job(job, self._table, privacy, self._state, spans, program, self._workspace)

    def _node_table(self) -> SparseTable:
        """Return the rows' node features, `[nodes, features]`, as a sparse table."""
        empty = self._empty_image
        found = []
        for part, chunk in _chunks(self._rows):
            by_node = chunk[:, : empty.size].reshape(-1, *empty.shape)
            row, node = np.nonzero((by_node != empty).any(axis=2))
            found.append((part.start + row, node, by_node[row, node]))

        row, node, values = map(np.concatenate, zip(*found, strict=True))
        features = empty.shape[1]
        columns = (features * node[:, None] + np.arange(features)).ravel()
        return SparseTable.of(empty, len(self._rows), row.repeat(features), columns, values.ravel())


class CompiledGNN(_GraphPack):
    """`GraphNetwork` modules of one design."""

    def _to_stack(self, module: nn.Module) -> nn.Module:
        """Leave out the adjacency, of which the stack would pad each member's copy."""
        return nn.ModuleDict(dict(module.named_children()))

    def weights(self, member: int) -> Weights:
        adjacency = self._modules[self.runs[member]].adjacency
        return {"adjacency": adjacency.clone()} | super().weights(member)

    def _record(self, member: Member) -> Program:
        return GNNRecorder(member).record()


class CompiledGPA(_GraphPack):
    """GPAs of one shape, which may differ in their dropout and in their prior graph."""

    def _record(self, member: Member) -> Program:
        return GPARecorder(member).record()

    def _dropout(self, member: int, epoch: int, images: int) -> Dropout:
        run = self.runs[member]
        probability = self._modules[run].reasoning.design.dropout
        if not probability:
            return Dropout()
        return Dropout(
            image_keys=randomness.image_keys(run.seed, epoch, images),
            threshold=randomness.dropout_threshold(probability),
            scale=1 / (1 - probability),
        )

    def _privacy_table(self, run: Run) -> Array:
        """It is made in the first epoch, since only there does torch give the same bits
        everywhere."""
        nodes = self._modules[run].nodes
        trains_s2p = nodes.design.privacy_features == "trained"
        owner = None if trains_s2p else run  # all members read the same scene logits
        if owner not in self._privacy_tables:
            if trains_s2p:
                table = _scene_logits(self._rows, self._empty_image.size, self._stack.dtype)
            else:
                table = _fixed_values(nodes, self._rows, self._stack.dtype)
            self._privacy_tables[owner] = table
        return self._privacy_tables[owner]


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
