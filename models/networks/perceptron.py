"""A multi-layer perceptron, plain and stacked."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.inputs.examples import Floats
from privtune.models.stacked.layers import BatchNorm, Dropout, Head, Linear
from privtune.models.stacked.pack import StackedNet
from privtune.models.stacked.stack import Stack, pad
from privtune.models.training.batches import Batch

_M = TypeVar("_M", bound=nn.Module)
_relu_backward = torch.ops.aten.threshold_backward.default


class Perceptron(nn.Module):
    """Dropout, then linear, batch norm, ReLU and dropout for each hidden layer, then two logits.

    Args:
        sizes: the number of inputs, then the width of each hidden layer.
    """

    def __init__(self, sizes: Sequence[int], batch_norm: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(itertools.starmap(nn.Linear, itertools.pairwise(sizes)))
        self.norms = nn.ModuleList(map(nn.BatchNorm1d if batch_norm else nn.Identity, sizes[1:]))
        self.head = nn.Linear(sizes[-1], 2)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(x.flatten(1))
        for linear, norm in zip(self.hidden, self.norms, strict=True):
            x = self.dropout(norm(linear(x)).relu())
        logits: Tensor = self.head(x)
        return logits


def halving(inputs: int, depth: int) -> list[int]:
    """Return the sizes of a `Perceptron` in which each hidden layer halves the one before."""
    return [max(1, inputs >> layer) for layer in range(depth + 1)]


def weights_of(sizes: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise([*sizes, 2]))


def xavier(module: _M) -> _M:
    """Start every linear layer of `module` from Xavier's uniform weights and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return module


@dataclass
class _Hidden:
    linear: Linear
    norm: BatchNorm | None
    dropout: Dropout | None

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        x = self.linear.forward(x)
        if self.norm:
            x = self.norm.forward(x, batch)
        x.relu_()
        self._output = self.dropout.forward(x, batch) if self.dropout and batch else x
        return self._output

    def backward(self, grad: Tensor) -> Tensor:
        """Return the gradient at the output of the linear layer."""
        grad = _relu_backward(grad, self._output, 0)  # a dropped unit is 0 too
        if self.dropout:
            grad.mul_(self.dropout.scale)
        if self.norm:
            grad = self.norm.backward(grad)
        self.linear.backward(grad)
        return grad


class StackedPerceptron(StackedNet):
    """`Perceptron`s of one shape, or of one padded width and any depths. The deepest come first, so
    each layer is one batched product over the first members."""

    def __init__(self, stack: Stack, runs: Sequence[Run]) -> None:
        seeds = [run.seed for run in runs]
        probabilities = [getattr(run.config, "dropout", 0.0) for run in runs]

        def dropout(site: int, units: int, members: int) -> Dropout | None:
            if not any(probabilities):
                return None
            return Dropout(stack, site, units, seeds[:members], probabilities[:members])

        self._hidden: list[_Hidden] = []
        while f"hidden.{(layer := len(self._hidden))}.weight" in stack.tensors:
            linear = Linear(stack, f"hidden.{layer}")
            has_norm = f"norms.{layer}.weight" in stack.tensors
            norm = BatchNorm(stack, f"norms.{layer}") if has_norm else None
            after = dropout(layer + 1, linear.outputs, linear.members)
            self._hidden.append(_Hidden(linear, norm, after))
        self._head = Head(stack, "head")
        first = self._hidden[0].linear if self._hidden else self._head
        self._input_dropout = dropout(0, first.inputs, len(runs))

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        logits = shape[:1] if name.startswith("head.") else ()
        return (*logits, *map(pad, shape[len(logits) :]))

    @staticmethod
    def lay_out(rows: Floats) -> tuple[Floats, ...]:
        flat = rows.reshape(len(rows), -1)
        return (np.pad(flat, ((0, 0), (0, pad(flat.shape[1]) - flat.shape[1]))),)

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        members = self._head.members
        x = x.mT.expand(members, -1, -1)
        if self._input_dropout and batch:
            x = self._input_dropout.forward(x, batch)
        shallower = []
        for layer in self._hidden:
            if layer.linear.members < members:
                members = layer.linear.members
                x, ended = x.tensor_split([members])
                shallower.append(ended)
            x = layer.forward(x, batch)
        if shallower:
            x = torch.cat([x, *reversed(shallower)])
        return self._head.forward(x).squeeze(1)

    def backward(self, grad: Tensor) -> None:
        grad = grad.unsqueeze(1)
        self._head.backward(grad)
        if not self._hidden:
            return
        # A member's slice holds the gradient from the head until its own last layer comes up.
        from_head = self._head.input_grad(grad)
        grad = from_head[: self._hidden[-1].linear.members]
        for layer, below in itertools.pairwise(reversed(self._hidden)):
            grad, members = layer.backward(grad), layer.linear.members
            if below.linear.members == members:
                grad = layer.linear.input_grad(grad)
            else:
                layer.linear.input_grad(grad, out=from_head[:members])
                grad = from_head[: below.linear.members]
        self._hidden[0].backward(grad)
