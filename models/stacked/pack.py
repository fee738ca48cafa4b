"""A pack whose members are batched tensors."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.inputs.examples import Floats, Indices
from privtune.models.inputs.features import Inputs
from privtune.models.stacked.capture import CapturedStep, captures
from privtune.models.stacked.stack import Stack, Weights, pad
from privtune.models.training.batches import Batch, Epoch
from privtune.models.training.pack import cross_entropy


class StackedNet(ABC):
    """The arithmetic of one architecture over a `Stack`. It holds no state of its own.

    A member's bits must not depend on its neighbours, so a net uses only batched products,
    sums within a member, and element-wise operations that round the same everywhere in a tensor.
    Others, such as `sigmoid`, `lerp` and the gradient of `tanh`, round differently in a tensor's
    tail, and are safe only where each member has a multiple of 32 elements.
    """

    uses_autograd: ClassVar[bool] = False
    slot_multiple: ClassVar[int] = 8

    @abstractmethod
    def __init__(self, stack: Stack, runs: Sequence[Run], *constants: Tensor) -> None: ...

    @staticmethod
    @abstractmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        """Return the shape that a member's tensor takes in the stack."""

    @staticmethod
    @abstractmethod
    def lay_out(rows: Floats) -> tuple[Floats, ...]:
        """Return the distinct inputs as `forward` wants them, `[rows, size]`, then any
        `constants` that the net needs to read them."""

    @abstractmethod
    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        """Map `[members or 1, slots, size]` to margins `[members, slots]`.

        With a `batch` the net is in training.
        """

    @abstractmethod
    def backward(self, grad: Tensor) -> None:
        """Fill `Stack.grads` from the gradient of the margins that `forward` returned last."""


class PackOnStack:
    """What a `Pack` does with its members' weights, if they are in a `Stack`."""

    def __init__(
        self, modules: Mapping[Run, nn.Module], stack: Callable[[list[nn.Module]], Stack]
    ) -> None:
        self.runs = sorted(modules, key=lambda run: -len(modules[run].state_dict()))
        self._stack = stack([modules[run] for run in self.runs])

    def weights(self, member: int) -> Weights:
        return self._stack.weights(member)

    def optimiser(self, member: int) -> Weights:
        return {name: view.clone() for name, view in self._stack.optimiser(member).items()}

    def resume(self, member: int, optimiser: Weights) -> None:
        for name, view in self._stack.optimiser(member).items():
            view.copy_(optimiser[name])

    def keep(self, members: Sequence[int]) -> None:
        self.runs = [self.runs[member] for member in members]
        self._stack.keep(members)
        self._bind()

    def _bind(self) -> None:
        """Take new views of the stack."""
        raise NotImplementedError


class StackedPack(PackOnStack):
    def __init__(
        self,
        modules: Mapping[Run, nn.Module],
        net: type[StackedNet],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(modules, lambda members: Stack(members, net.padded, device, dtype))
        self._kind, self._train = net, inputs.train
        laid_out = inputs.laid_out(net.lay_out)
        self._table, *self._constants = (shared(array).to(device, dtype) for array in laid_out)
        self._bind()

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        self._stack.configure(rates, [run.config.weight_decay for run in self.runs])
        step = self._captured or self._step
        with torch.inference_mode(not self._net.uses_autograd):
            batches = Epoch(self.runs, epoch, self._train, self._net.slot_multiple, self._table)
            margins = torch.cat([step(batch) for batch in batches], 1)
            return cross_entropy(margins, batches.mass, batches.target) / len(batches)

    @torch.inference_mode()
    def margins(self, rows: Indices) -> Tensor:
        slots = pad(len(rows), self._net.slot_multiple)
        padded = torch.from_numpy(np.resize(rows, slots)).to(self._table.device)
        parts = padded[None].split(self.runs[0].config.eval_rows, 1)
        chunks = (torch.embedding(self._table, part) for part in parts)
        return torch.cat([self._net.forward(x, None) for x in chunks], 1)[:, : len(rows)]

    def _step(self, batch: Batch) -> Tensor:
        rows = batch.rows
        # Kept, because new memory for each step would cost more in page faults than the copy does.
        if (x := self._room.get(rows.shape)) is None:
            x = self._room[rows.shape] = self._table.new_empty(*rows.shape, self._table.shape[1])
        torch.index_select(self._table, 0, rows.flatten(), out=x.flatten(0, 1))
        margin = self._net.forward(x, batch)
        odds_against = margin.neg().exp_()
        self._net.backward((batch.mass / odds_against.add_(1)).sub_(batch.target))
        self._stack.step()
        return margin

    def _bind(self) -> None:
        self._net = self._kind(self._stack, self.runs, *self._constants)
        self._room: dict[torch.Size, Tensor] = {}
        self._captured = CapturedStep(self._step) if captures(self._table.device) else None


def shared(array: Floats) -> Tensor:
    """Return a tensor on the same memory, also if that is Ray's and cannot be written."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)
