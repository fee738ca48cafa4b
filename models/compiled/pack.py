"""A pack whose members each take a whole epoch in one call of compiled code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.compiled.algebra import Array
from privtune.models.compiled.sparse_rows import SparseRows
from privtune.models.config import Run
from privtune.models.inputs.examples import Floats, Indices
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.nodes import NodeEncoder
from privtune.models.stacked.pack import PackOnStack
from privtune.models.stacked.stack import Stack, pad
from privtune.models.training.batches import epoch_order
from privtune.models.training.protocol import class_weights

_CPU = torch.device("cpu")


class Pass(NamedTuple):
    """One member's way through some images. With labels it trains, and else it fills `margins`."""

    rows: Array
    labels: Array
    margins: Array
    batch_size: int
    class_weights: Array
    steps: int
    """Those of Adam so far."""
    rate: float
    decay: float


class CompiledPack(PackOnStack, ABC):
    """A member shares no arithmetic with the others, so its bits cannot depend on them."""

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, dtype: torch.dtype):
        assert isinstance(inputs.rows, np.ndarray)
        assert isinstance(inputs.encoder, NodeEncoder)
        super().__init__(modules, lambda members: Stack(members, _padded, _CPU, dtype, True))
        self._train, self._real = inputs.train, self._stack.state.numpy().dtype
        self._table = self._sparse(inputs.rows, inputs.encoder.empty_image())
        self._weights = [np.array(class_weights(inputs.train.labels, w)) for w in (False, True)]
        config = self.runs[0].config
        self._slots = 1 + max(min(config.batch_size, len(inputs.train.rows)), config.eval_rows)
        self._entries = self._table.most_entries(self._slots)
        self._index = np.zeros((4, max(self._slots, self._entries)), np.int64)
        self._bind()

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        train, steps, size = self._train, int(self._stack.steps), self.runs[0].config.batch_size
        by_seed = {run.seed: run for run in self.runs}
        orders = {seed: epoch_order(run, epoch, len(train.rows)) for seed, run in by_seed.items()}
        images = {seed: (train.rows[order], train.labels[order]) for seed, order in orders.items()}
        losses, nothing = [], np.empty(0, self._real)
        for member, (run, rate) in enumerate(zip(self.runs, rates, strict=True)):
            (rows, labels), weights = images[run.seed], self._weights[run.config.weighted_loss]
            adam = steps, float(rate), float(run.config.weight_decay)
            losses.append(self._run(member, Pass(rows, labels, nothing, size, weights, *adam)))
        batches = -(-len(orders[run.seed]) // size)
        self._stack.steps += batches
        return torch.tensor(losses, dtype=torch.float64) / batches

    def margins(self, rows: Indices) -> Tensor:
        margins = np.empty((len(self.runs), len(rows)), self._real)
        unlabelled, size = np.empty(0, np.int8), self.runs[0].config.eval_rows
        for member, out in enumerate(margins):
            self._run(member, Pass(rows, unlabelled, out, size, self._weights[0], 0, 0.0, 0.0))
        return torch.from_numpy(margins)

    def _sparse(self, rows: Floats, empty: Floats) -> SparseRows:
        return SparseRows.of(rows, empty, self._real)

    @abstractmethod
    def _run(self, member: int, job: Pass) -> float:
        """Return the sum of the batches' losses."""

    def _bind(self) -> None:
        self._state = self._stack.state.numpy()
        self._spans = [
            np.array([_span(self._stack.tensors[name][member]) for name in self._names(member)])
            for member in range(len(self.runs))
        ]

    def _names(self, member: int) -> list[str]:
        return [name for name, grad in self._stack.grads.items() if member < len(grad)]

    def _layers(self, member: int, *prefixes: str) -> Array:
        """Return a row for each of a member's linear layers whose name starts so."""
        names = [
            name for start in prefixes for name in self._names(member) if name.startswith(start)
        ]
        tensors = [self._stack.tensors[name][member] for name in names]
        rows = [
            (weight.storage_offset(), bias.storage_offset(), *weight.shape)
            for weight, bias in zip(tensors[::2], tensors[1::2], strict=True)
        ]
        return np.array(rows, np.int64).reshape(-1, 4)

    def _room(self, arrays: int, rows: int, width: int) -> Array:
        """Return arrays that each hold `rows`, or a transposed layer. torch's are aligned."""
        size = pad(max(rows, width)) * pad(width) + 80  # an odd length spreads them over the cache
        return torch.zeros(arrays, size, dtype=self._stack.dtype).numpy()


def _padded(name: str, shape: torch.Size) -> tuple[int, ...]:
    return tuple(map(pad, shape))


def _span(tensor: Tensor) -> tuple[int, int]:
    return int(tensor.storage_offset()), int(tensor.storage_offset()) + tensor.numel()
