"""A pack whose members are batched tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.batches import Batch, Epoch
from privtune.models.config import Run, Stacking
from privtune.models.examples import Floats, Indices
from privtune.models.inputs import Inputs
from privtune.models.pack import cross_entropy
from privtune.models.stack import Stack, Weights, pad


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


class StackedPack:
    def __init__(
        self,
        modules: Mapping[Run, nn.Module],
        stacking: Stacking,
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        assert isinstance(inputs.rows, np.ndarray), "a packed family has its inputs in memory"
        self.runs = sorted(modules, key=lambda run: -len(modules[run].state_dict()))
        self._stacking, self._train = stacking, inputs.train
        self._stack = Stack([modules[run] for run in self.runs], stacking.net.padded, device, dtype)
        laid_out = stacking.net.lay_out(inputs.rows)
        self._table, *self._constants = (torch.from_numpy(a).to(device, dtype) for a in laid_out)
        self._net = stacking.net(self._stack, self.runs, *self._constants)

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        self._stack.configure(rates, [run.config.weight_decay for run in self.runs])
        with torch.inference_mode(not self._net.uses_autograd):
            return self._train_epoch(epoch)

    def _train_epoch(self, epoch: int) -> Tensor:
        batches = Epoch(self.runs, epoch, self._train, self._stacking, self._table)
        margins = []
        for batch in batches:
            margin = self._net.forward(torch.embedding(self._table, batch.rows), batch)
            margins.append(margin)
            odds_against = margin.neg().exp_()
            self._net.backward((batch.mass / odds_against.add_(1)).sub_(batch.target))
            self._stack.step()
        return cross_entropy(torch.cat(margins, 1), batches.mass, batches.target) / len(batches)

    @torch.inference_mode()
    def margins(self, rows: Indices) -> Tensor:
        slots = pad(len(rows), self._net.slot_multiple)
        padded = torch.from_numpy(np.resize(rows, slots)).to(self._table.device)
        parts = padded[None].split(self.runs[0].config.eval_rows, 1)
        chunks = (torch.embedding(self._table, part) for part in parts)
        return torch.cat([self._net.forward(x, None) for x in chunks], 1)[:, : len(rows)]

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
        self._net = self._stacking.net(self._stack, self.runs, *self._constants)
