"""A stacked net that only writes its forward pass."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models.backends.stacked.activations import STACKED_ACTIVATIONS
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.pack import StackedNet
from privtune.models.backends.stacked.stack import Stack, pad
from privtune.models.config import Run

_CACHE_LINE = 16
"""The floats in a cache line."""
_VECTOR_LOOP = 32
"""The most floats that torch's element-wise kernels take in one turn of their vectorised loop."""


class AutogradNet(StackedNet):
    """Members of one architecture. Activations are `[members, units, slots]`.

    Attributes:
        weights: the stack's tensors, by the names in the plain module.
    """

    uses_autograd = True
    slot_multiple = _CACHE_LINE  # units are not padded here, so the slots alone align a member

    def __init__(self, stack: Stack, runs: Sequence[Run], target: Target) -> None:
        self.target = target
        self.members = len(runs)
        self._activation = runs[0].config.activation
        self.weights = {
            name: tensor.detach().requires_grad_(name in stack.grads)
            for name, tensor in stack.tensors.items()
        }
        self._leaves = [self.weights[name] for name in stack.grads]
        self._grads = list(stack.grads.values())

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        return shape

    @abstractmethod
    def margins(self, x: Tensor, batch: Batch | None) -> Tensor:
        """Map `[members, size, slots]` to margins, as `target.margins` gives them for logits of
        `[members, outputs, slots]`. A `batch` means training."""

    def linear(self, name: str, x: Tensor) -> Tensor:
        """Apply the `nn.Linear` of that name to `[members, inputs, slots]`."""
        weight = self.weights[f"{name}.weight"]
        bias = self.weights[f"{name}.bias"]
        return add_product(bias.unsqueeze(2), weight, x)

    def activate(self, x: Tensor) -> Tensor:
        """Apply the members' activation. It may overwrite `x`."""
        function = STACKED_ACTIVATIONS[self._activation].forward
        if self._activation == "relu":  # it rounds nothing
            return function(x)

        # The padding leaves no scalar tail, where the last member would be rounded differently.
        size = x.numel()
        padded = torch.constant_pad_nd(x.flatten(), (0, pad(size, _VECTOR_LOOP) - size))
        return function(padded)[:size].view(x.shape)

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        with torch.set_grad_enabled(batch is not None):
            self._margins = self.margins(x.mT.expand(self.members, -1, -1), batch)
        return self._margins.detach()

    def backward(self, grad: Tensor) -> None:
        grads = torch.autograd.grad(self._margins, self._leaves, grad, materialize_grads=True)
        torch._foreach_copy_(self._grads, grads)


def add_product(offset: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    """Return `offset + weight @ x` for each member."""
    if weight.shape[2] == 1:
        # Its gradient would be a matrix-vector product, whose bits differ in a pack of one.
        return (weight * x).add_(offset)
    # The bits of a product can depend on where its operands start within a cache line.
    size = weight.shape[1] * weight.shape[2]
    padding = pad(size, _CACHE_LINE) - size
    if padding:
        aligned = torch.constant_pad_nd(weight.flatten(1), (0, padding))
        weight = aligned[:, :size].view_as(weight)
    return torch.baddbmm(offset, weight, x)
