"""The pack of graph networks on a CPU."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import nn

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.gnn.epoch import Workspace, run_job
from privtune.models.backends.numba.gnn.graph import Graph
from privtune.models.backends.numba.gnn.program import Program
from privtune.models.backends.numba.pack import CompiledPack, Job
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.config import Run, Weights
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.graph import GraphEncoder
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.tables import SparseTable
from privtune.models.networks.gnn import GraphNetwork


class CompiledGNN(CompiledPack):
    """`GraphNetwork` modules of one design, whose privacy nodes have the value 0."""

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, dtype: torch.dtype):
        self._network = network = cast(GraphNetwork, next(iter(modules.values())))
        self._networks = cast(Mapping[Run, GraphNetwork], modules)
        adjacency = network.adjacency[0].numpy()
        self._graph = Graph.of(adjacency, network.conv, network.aggregation, network.pooling)

        # The stack gets the layers alone, since it would pad each member's copy of the adjacency.
        layers = {run: nn.ModuleDict(dict(one.named_children())) for run, one in modules.items()}
        super().__init__(layers, replace(inputs, rows=_by_node(inputs)), dtype)

    def weights(self, member: int) -> Weights:
        return {"adjacency": self._network.adjacency.clone()} | super().weights(member)

    def _sparse_rows(self, rows: SparseTable) -> SparseRows:
        """Return the features that `GraphNodes` gives."""
        table = super()._sparse_rows(rows)
        is_privacy_node = table.nodes[:, None] < PRIVACY_NODES
        features = np.where(is_privacy_node, 0, table.values)
        if self._network.nodes.design.flag:
            features = np.hstack([is_privacy_node, features])
        return table._replace(values=features.astype(self._dtype))

    def _bind(self) -> None:
        super()._bind()
        self._programs = []
        for member, run in enumerate(self.runs):
            stacked = {name: tensor[member] for name, tensor in self._stack.tensors.items()}
            program = Program(self._networks[run], self._graph, stacked)
            self._programs.append(program.records())

        # The members differ only in where their parameters are, so one workspace serves them all.
        values = self._zeros(program.length)
        values[: len(self._graph.weights)] = self._graph.weights
        self._workspace = Workspace(
            values=values,
            grads=self._zeros(program.length),
            features=program.features.start,
            logits=program.logits.start,
            scratch=self._zeros(max(tensor.numel() for tensor in stacked.values())),
            targets=np.zeros((len(self._table.starts) - 1, 2)),
        )

    def _zeros(self, length: int) -> Array:
        """Return an array that starts on a cache line, as torch's do."""
        return torch.zeros(length, dtype=self._stack.dtype).numpy()

    def _run(self, member: int, job: Job) -> float:
        spans = self._parameter_spans[member]
        program = self._programs[member]
        edges = self._graph.edges
        return run_job(job, self._table, self._state, spans, program, edges, self._workspace)


def _by_node(inputs: Inputs) -> SparseTable:
    """Return the flat rows of `GraphFeatures` as a sparse table of `[nodes, features]`."""
    empty = cast(GraphEncoder, inputs.encoder).nodes.empty_image()
    if isinstance(inputs.rows, SparseTable):
        return replace(inputs.rows, empty=empty)

    rows = cast(Array, inputs.rows).reshape(-1, *empty.shape)
    row, node = (rows != empty).any(axis=2).nonzero()
    features = empty.shape[1]
    columns = features * node[:, None] + np.arange(features)
    values = rows[row, node].ravel()
    return SparseTable.of(empty, len(rows), row.repeat(features), columns.ravel(), values)
