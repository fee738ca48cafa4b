"""A pack whose members each take a whole epoch in one call of compiled code."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.backends.loss_sums import Loss
from privtune.models.backends.numba.activations import RELU
from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.choices import COMPILED_ACTIVATIONS
from privtune.models.backends.numba.dropout import Dropout
from privtune.models.backends.numba.optimizers import Optimizer
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.backends.stacked.pack import PackOnStack
from privtune.models.backends.stacked.stack import Stack, pad
from privtune.models.config import Run
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.tables import SparseTable
from privtune.models.training.protocol import epoch_order

_CPU = torch.device("cpu")


class Job(NamedTuple):
    """One member's pass over some images. With labels it trains, and else it fills `logits`."""

    rows: Array
    labels: Array
    """Each image's row in `loss`."""
    logits: Array
    """`[images, outputs]`"""
    batch_size: int
    activation: int
    loss: Loss
    optimizer: Optimizer
    dropout: Dropout = Dropout()


class CompiledPack(PackOnStack):
    """A member shares no arithmetic with the others, so its bits cannot depend on them."""

    backend: Backend = "numba"

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, dtype: torch.dtype):
        assert isinstance(inputs.rows, SparseTable)
        super().__init__(
            modules, lambda members: Stack(members, _padded, _CPU, dtype, transposed=True)
        )
        self._train = inputs.train
        self._target = inputs.target
        self._distinct_labels, self._label_rows = _distinct(inputs.train.labels)
        self._dtype = self._stack.state.numpy().dtype
        self._table = self._sparse_rows(inputs.rows)

        config = self.runs[0].config
        self._activation = COMPILED_ACTIVATIONS.index(config.activation)
        largest_batch = max(min(config.batch_size, len(inputs.train.rows)), config.eval_rows)
        self._max_slots = 1 + largest_batch  # the empty image has a slot too
        self._max_entries = self._most_entries(inputs.rows)
        self._index = np.zeros((4, max(self._max_slots, self._max_entries)), np.int64)
        self._bind()

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        steps = int(self._stack.steps)
        batch_size = self.runs[0].config.batch_size
        shuffled = {}
        for run in self.runs:
            if run.seed not in shuffled:
                order = epoch_order(run, epoch, len(self._train.rows))
                shuffled[run.seed] = self._train.rows[order], self._label_rows[order]

        no_logits = np.empty((0, self._target.outputs), self._dtype)
        losses = []
        for member, (run, rate) in enumerate(zip(self.runs, rates, strict=True)):
            rows, labels = shuffled[run.seed]
            decay = float(run.config.weight_decay)
            optimizer = Optimizer(self._rule, steps, float(rate), self._momentum, decay)
            loss, dropout = self._losses[member], self._dropout(member, epoch, len(rows))
            job = Job(
                rows, labels, no_logits, batch_size, self._activation, loss, optimizer, dropout
            )
            losses.append(self._run(member, job))

        batches = math.ceil(len(rows) / batch_size)
        self._stack.steps += batches
        return torch.tensor(losses, dtype=torch.float64) / batches

    def margins(self, rows: Indices) -> Tensor:
        logits = np.empty((len(self.runs), len(rows), self._target.outputs), self._dtype)
        no_labels = self._label_rows[:0]
        batch_size = self.runs[0].config.eval_rows
        for member, (out, loss) in enumerate(zip(logits, self._losses, strict=True)):
            job = Job(rows, no_labels, out, batch_size, self._activation, loss, Optimizer())
            self._run(member, job)
        return self._target.margins(torch.from_numpy(logits).mT)

    def _sparse_rows(self, rows: SparseTable) -> SparseRows:
        return SparseRows.of(rows, self._dtype)

    def _most_entries(self, rows: SparseTable) -> int:
        """Return the most entries that a batch can have."""
        return self._table.most_entries(self._max_slots)

    def _dropout(self, member: int, epoch: int, images: int) -> Dropout:
        return Dropout()

    @abstractmethod
    def _run(self, member: int, job: Job) -> float:
        """Return the sum of the batches' losses."""

    def _bind(self) -> None:
        self._state = self._stack.state.numpy()
        keys = [(run.config.weighted_loss, run.config.label_smoothing) for run in self.runs]
        losses = {
            key: Loss.of(self._target, self._distinct_labels, self._train.labels, *key)
            for key in set(keys)
        }
        self._losses = [losses[key] for key in keys]
        self._parameter_spans = [
            np.array(
                [_span(self._stack.tensors[name][member]) for name in self._parameter_names(member)]
            )
            for member in range(len(self.runs))
        ]

    def _parameter_names(self, member: int) -> list[str]:
        return [name for name, grad in self._stack.grads.items() if member < len(grad)]

    def _layers(self, member: int, *prefixes: str) -> Array:
        """Return `[layers, 4]` for a member's linear layers whose names have these prefixes."""
        names = [
            name
            for start in prefixes
            for name in self._parameter_names(member)
            if name.startswith(start)
        ]
        tensors = [self._stack.tensors[name][member] for name in names]
        rows = [
            (weight.storage_offset(), bias.storage_offset(), *weight.shape)
            for weight, bias in zip(tensors[::2], tensors[1::2], strict=True)
        ]
        return np.array(rows, np.int64).reshape(-1, 4)

    def _buffers_for(self, arrays: int, rows: int, width: int) -> Array:
        """Return arrays that each hold `rows`, or a transposed layer. torch's are aligned."""
        # `add_product` reads past the end, and an odd length spreads the arrays over the cache.
        width = max(width, 2 * self._target.outputs)  # for the logits, and the sums of the loss
        size = pad(max(rows, width)) * pad(width) + 80
        if self._activation != RELU:
            size *= 2  # room for the slopes
        return torch.zeros(arrays, size, dtype=self._stack.dtype).numpy()


def _distinct(labels: Array) -> tuple[Array, Array]:
    """Return the distinct labels, or sets of labels, and each image's position among them."""
    table = np.ascontiguousarray(labels).reshape(len(labels), -1)
    as_bytes = table.view(f"V{table.strides[0]}").ravel()
    _, first, position = np.unique(as_bytes, return_index=True, return_inverse=True)
    return labels[first], position.astype(np.int32)


def _padded(name: str, shape: torch.Size) -> tuple[int, ...]:
    return tuple(pad(size) for size in shape)


def _span(tensor: Tensor) -> tuple[int, int]:
    """Return where a tensor starts and ends in its flat buffer."""
    return int(tensor.storage_offset()), int(tensor.storage_offset()) + tensor.numel()
