"""Layers over a `Stack`, with their backward passes written out.

Activations are `[members, units, slots]`. With the slots last, the vector lanes are full even
for the narrowest layer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models import randomness
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.stack import Stack
from privtune.models.networks.layers import BATCH_NORM_EPS, BATCH_NORM_MOMENTUM


class Linear:
    """The `nn.Linear` of that name, for the members that have it."""

    def __init__(self, stack: Stack, name: str) -> None:
        self._weight = stack.tensors[f"{name}.weight"]  # [members, outputs, inputs]
        self._transposed = self._weight.mT
        self._bias = stack.tensors[f"{name}.bias"][..., None]
        self._weight_grad = stack.grads[f"{name}.weight"]
        self._bias_grad = stack.grads[f"{name}.bias"]
        self.members, self.outputs, self.inputs = self._weight.shape

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        return torch.baddbmm(self._bias, self._weight, x)

    def backward(self, grad: Tensor) -> None:
        """Store the parameters' gradients, given that of the last `forward`'s output."""
        torch.bmm(grad, self._x.mT, out=self._weight_grad)
        torch.sum(grad, 2, out=self._bias_grad)

    def input_grad(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.bmm(self._transposed, grad, out=out)


class Head(Linear):
    """The last layer. Its outputs, and their gradients, are margins."""

    def __init__(self, stack: Stack, name: str, target: Target) -> None:
        super().__init__(stack, name)
        self._target = target

    def forward(self, x: Tensor) -> Tensor:
        self._margins = self._target.margins(super().forward(x))
        return self._margins

    def backward(self, grad: Tensor) -> None:
        if self._target.is_exclusive:
            # A class's margin falls with another's logit, by that one's share among the rest.
            shares, rest = (1 / (1 + (sign * self._margins).exp()) for sign in (-1, 1))
            by_rest = grad / rest.clamp(min=torch.finfo(rest.dtype).eps ** 2)
            # The highest share's own term can be huge, so it is never added and taken away again.
            is_highest = shares > 0.5
            lower = by_rest.masked_fill(is_highest, 0)
            highest = (by_rest - lower).sum(1, keepdim=True) * ~is_highest
            grad = grad - shares * (lower.sum(1, keepdim=True) - lower + highest)
        self._logit_grad = grad
        super().backward(grad)

    def input_grad(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        return super().input_grad(self._logit_grad, out)


class TwoClassHead(Head):
    """Only the difference of two logits counts, and that takes half the products."""

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        self._difference = self._weight.diff(dim=1)
        return torch.baddbmm(self._bias.diff(dim=1), self._difference, x).squeeze(1)

    def backward(self, grad: Tensor) -> None:
        # The negative logit's gradients are the opposite of the positive one's.
        grad = grad.unsqueeze(1)
        weight_grad = torch.bmm(grad, self._x.mT)
        bias_grad = grad.sum(2)
        torch.cat([-weight_grad, weight_grad], 1, out=self._weight_grad)
        torch.cat([-bias_grad, bias_grad], 1, out=self._bias_grad)

    def input_grad(self, grad: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.mul(self._difference.mT, grad.unsqueeze(1), out=out)


def update_running(running: Tensor, value: Tensor) -> None:
    """Move a running statistic of batch norm towards a batch's value, in place."""
    running.mul_(1 - BATCH_NORM_MOMENTUM).add_(value * BATCH_NORM_MOMENTUM)


class BatchNorm:
    """`nn.BatchNorm1d`, where only the slots that hold an image count."""

    def __init__(self, stack: Stack, name: str) -> None:
        self._weight, self._bias, self._mean, self._variance = (
            stack.tensors[f"{name}.{part}"][..., None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        self._weight_grad = stack.grads[f"{name}.weight"][..., None]
        self._bias_grad = stack.grads[f"{name}.bias"][..., None]

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        if batch is None:
            centred = x - self._mean
            variance = self._variance
        else:
            self._shares = batch.shares[: len(x)]
            mean = (x * self._shares).sum(2, keepdim=True)
            centred = x - mean
            variance = (centred * self._shares).mul_(centred).sum(2, keepdim=True)
            unbiased = variance * (batch.images / (batch.images - 1))
            update_running(self._mean, mean)
            update_running(self._variance, unbiased)

        self._deviation = (variance + BATCH_NORM_EPS).sqrt_()
        self._normalized = centred.div_(self._deviation)
        return (self._normalized * self._weight).add_(self._bias)

    def backward(self, grad: Tensor) -> Tensor:
        """Store the parameters' gradients, and turn `grad` into the input's, in place."""
        torch.sum(grad, 2, keepdim=True, out=self._bias_grad)
        torch.sum(grad * self._normalized, 2, keepdim=True, out=self._weight_grad)
        through_moments = (self._normalized * self._weight_grad).add_(self._bias_grad)
        return grad.sub_(through_moments.mul_(self._shares)).mul_(self._weight / self._deviation)


class Dropout:
    """A model's dropout layer number `layer`, with each member's own seed and probability."""

    def __init__(
        self,
        stack: Stack,
        layer: int,
        units: int,
        seeds: Sequence[int],
        probabilities: Sequence[float],
    ) -> None:
        keys = np.stack([randomness.unit_keys(seed, layer, units) for seed in seeds])
        thresholds = [[[randomness.dropout_threshold(p)]] for p in probabilities]
        scales = [[[1 / (1 - p)]] for p in probabilities]
        self._keys = torch.from_numpy(keys).to(stack.device)[..., None]
        self._thresholds = torch.tensor(thresholds, dtype=torch.int32, device=stack.device)
        self._scales = torch.tensor(scales, dtype=stack.dtype, device=stack.device)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return self.mask(batch, x.dtype).mul_(x)  # the mask leads, so the result has its layout

    def mask(self, batch: Batch, dtype: torch.dtype) -> Tensor:
        """Return `[members, units, slots]`: 0 for a dropped unit, 1 / (1 - p) for a kept one."""
        kept = randomness.dropout_mask(
            batch.dropout_keys[: len(self._keys)], self._keys, self._thresholds
        )
        return kept.view(torch.uint8).to(dtype).mul_(self._scales)  # from bytes, a cast is fast
