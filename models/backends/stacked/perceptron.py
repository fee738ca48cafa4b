"""`Perceptron`s over a `Stack`, with the backward pass written out."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models.backends.stacked.activations import STACKED_ACTIVATIONS, StackedActivation
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.layers import BatchNorm, Dropout, Head, Linear, TwoClassHead
from privtune.models.backends.stacked.pack import StackedNet
from privtune.models.backends.stacked.stack import LANES, Stack, pad
from privtune.models.config import Run
from privtune.models.fast_forms import ANY, SHARED_KEYS, Supported
from privtune.models.inputs.tables import Table, flattened
from privtune.models.networks.perceptron import Perceptron


@dataclass
class _HiddenLayer:
    """Maps `[members, inputs, slots]` to `[members, outputs, slots]`."""

    linear: Linear
    norm: BatchNorm | None
    activation: StackedActivation
    dropout: Dropout | None

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        x = self.linear.forward(x)
        if self.norm:
            x = self.norm.forward(x, batch)
        self._activation_input = x
        x = self.activation.forward(x)
        if self.dropout and batch:
            self._mask = self.dropout.mask(batch, x.dtype)
            x = self._mask * x
        return x

    def backward(self, grad: Tensor) -> Tensor:
        """Return the gradient at the output of the linear layer."""
        grad = self.activation.backward(grad, self._activation_input)
        if self.dropout:
            grad.mul_(self._mask)
        if self.norm:
            grad = self.norm.backward(grad)
        self.linear.backward(grad)
        return grad


class StackedPerceptron(StackedNet):
    """`Perceptron`s of one shape, or of one padded width and any depths. The deepest come first, so
    each layer is one batched product over the first members."""

    supported: ClassVar[Supported] = {
        **SHARED_KEYS,
        "depth": ANY,
        "width": ANY,
        "input": ANY,
        "confidence": ANY,
        "batch_norm": ANY,
        "dropout": ANY,
        "activation": STACKED_ACTIVATIONS,
    }

    def __init__(self, stack: Stack, runs: Sequence[Run], target: Target) -> None:
        modules = cast(list[Perceptron], stack.modules)
        activation = STACKED_ACTIVATIONS[runs[0].config.activation]
        seeds = [run.seed for run in runs]
        probabilities = [module.dropout.p for module in modules]

        def make_dropout(layer: int, units: int, members: int) -> Dropout | None:
            if not any(probabilities):
                return None
            return Dropout(stack, layer, units, seeds[:members], probabilities[:members])

        self._hidden: list[_HiddenLayer] = []
        for layer in range(len(modules[0].hidden)):
            linear = Linear(stack, f"hidden.{layer}")
            has_norm = f"norms.{layer}.weight" in stack.tensors
            norm = BatchNorm(stack, f"norms.{layer}") if has_norm else None
            dropout = make_dropout(layer + 1, linear.outputs, linear.members)
            self._hidden.append(_HiddenLayer(linear, norm, activation, dropout))
        self._head = (Head if target.shape else TwoClassHead)(stack, "head", target)
        first = self._hidden[0].linear if self._hidden else self._head
        self._input_dropout = make_dropout(0, first.inputs, len(runs))

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        if name.startswith("head."):  # the logits are not padded
            return (shape[0], *(pad(size) for size in shape[1:]))
        return tuple(pad(size) for size in shape)

    @staticmethod
    def lay_out(rows: Table) -> tuple[Table, ...]:
        return (flattened(rows, LANES),)

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        members = self._head.members
        x = x.mT.expand(members, -1, -1)
        if self._input_dropout and batch:
            x = self._input_dropout.forward(x, batch)

        # A member that has no more layers waits here, and joins the others again at the head.
        shallower = []
        for layer in self._hidden:
            if layer.linear.members < members:
                members = layer.linear.members
                x, ended = x.tensor_split([members])
                shallower.append(ended)
            x = layer.forward(x, batch)
        if shallower:
            x = torch.cat([x, *reversed(shallower)])
        return self._head.forward(x)

    def backward(self, grad: Tensor) -> None:
        self._head.backward(grad)
        if not self._hidden:
            return

        # A member's slice holds the gradient from the head until its own last layer comes up.
        from_head = self._head.input_grad(grad)
        grad = from_head[: self._hidden[-1].linear.members]
        for layer, below in itertools.pairwise(reversed(self._hidden)):
            grad = layer.backward(grad)
            members = layer.linear.members
            if below.linear.members == members:
                grad = layer.linear.input_grad(grad)
            else:
                layer.linear.input_grad(grad, out=from_head[:members])
                grad = from_head[: below.linear.members]
        self._hidden[0].backward(grad)
