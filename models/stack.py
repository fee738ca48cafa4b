"""The weights of many modules in one flat buffer, and Adam over it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
"""A module's `state_dict`."""

_LANES = 8
_ALIGNMENT = 64


def pad(size: int, multiple: int = _LANES) -> int:
    """Round a dimension up, so that every member's matrices start on a cache line."""
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class _Block:
    start: int
    shape: tuple[int, ...]
    """The members that have the tensor, then its padded shape."""

    def within(self, flat: Tensor) -> Tensor:
        return flat[self.start : self.start + math.prod(self.shape)].view(self.shape)


class Stack:
    """For each name in the modules' `state_dict`, one `[members, *padded shape]` tensor.

    A name that only some members have, such as a deep layer's, must belong to the first ones.
    Padding starts at zero and stays there as long as it gets no gradient.

    Attributes:
        tensors: the parameters and the floating-point buffers.
        grads: where a net leaves the gradients for `step`.
    """

    _configured: tuple[Sequence[float], Sequence[float]] | None

    def __init__(
        self,
        modules: Sequence[nn.Module],
        padded: Callable[[str, torch.Size], tuple[int, ...]],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.device, self.dtype = device, dtype
        self._initial: list[Weights] = [module.state_dict() for module in modules]
        self._trained = {name for name, p in modules[0].named_parameters() if p.requires_grad}
        self._shapes = {
            name: padded(name, tensor.shape)
            for name, tensor in self._initial[0].items()
            if tensor.is_floating_point()
        }
        self._steps = torch.zeros((), device=device)
        self._allocate()
        for member, weights in enumerate(self._initial):
            for name, view in self._views(member).items():
                view.copy_(weights[name])

    def __len__(self) -> int:
        return len(self._initial)

    def weights(self, member: int) -> Weights:
        """Return a copy of one member's `state_dict`."""
        return self._initial[member] | {n: view.clone() for n, view in self._views(member).items()}

    def optimiser(self, member: int) -> Weights:
        """Return views of the step count and of one member's moments."""
        return {"steps": self._steps} | {
            f"{order}.{name}": block.within(moment)[member]
            for order, moment in enumerate(self._moments)
            for name, block in self._blocks.items()
            if member < block.shape[0]
        }

    def keep(self, members: Sequence[int]) -> None:
        """Drop all other members. Views of `tensors` and `grads` must be taken again."""
        tensors, blocks, moments = self.tensors, self._blocks, self._moments
        self._initial = [self._initial[member] for member in members]
        self._allocate()
        for name, tensor in self.tensors.items():
            kept = list(members[: len(tensor)])
            tensor.copy_(tensors[name][kept])
            if name in self._blocks:
                for new, old in zip(self._moments, moments, strict=True):
                    self._blocks[name].within(new).copy_(blocks[name].within(old)[kept])

    def configure(self, rates: Sequence[float], decays: Sequence[float]) -> None:
        """Set each member's learning rate and weight decay."""
        if self._configured != (rates, decays):
            self._configured = (rates, decays)
            self._rates = self._spread(rates)
            self._decays = self._spread(decays) if any(decays) else None

    def step(self) -> None:
        """Take one step of Adam, as `torch.optim.Adam` does with its default constants."""
        if self._decays is not None:
            self._grad.addcmul_(self._decays, self._flat)
        self._steps += 1
        # The fused kernel has one learning rate. At a rate and a decoupled decay of 1 it replaces
        # the "parameter" with the bare step, which each member then scales by its own rate.
        torch._fused_adamw_(
            [self._update],
            [self._grad],
            [self._moments[0]],
            [self._moments[1]],
            [],
            [self._steps],
            lr=1.0,
            beta1=0.9,
            beta2=0.999,
            weight_decay=1.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        self._flat.addcmul_(self._update, self._rates)

    def _allocate(self) -> None:
        self._blocks: dict[str, _Block] = {}
        self._configured = None
        self.tensors: Weights = {}
        size = 0
        for name, shape in self._shapes.items():
            has = [name in weights for weights in self._initial]
            assert has == sorted(has, reverse=True), f"the members with {name} must come first"
            if any(has) and name in self._trained:
                self._blocks[name] = _Block(size, (sum(has), *shape))
                # Whole vectors leave no scalar tail, which would round differently.
                size += pad(sum(has) * math.prod(shape), _ALIGNMENT)
            elif any(has):
                self.tensors[name] = self._zeros(sum(has), *shape)
        self._flat, self._grad, self._update, *self._moments = (self._zeros(size) for _ in range(5))
        self.tensors |= {name: block.within(self._flat) for name, block in self._blocks.items()}
        self.grads = {name: block.within(self._grad) for name, block in self._blocks.items()}

    def _views(self, member: int) -> Weights:
        return {
            name: self.tensors[name][member][tuple(map(slice, tensor.shape))]
            for name, tensor in self._initial[member].items()
            if name in self.tensors
        }

    def _spread(self, values: Sequence[float]) -> Tensor:
        """Return a flat buffer that has each member's value at each of its parameters."""
        flat = torch.zeros_like(self._flat)
        column = torch.tensor(values, dtype=self.dtype, device=self.device)[:, None]
        for block in self._blocks.values():
            members = block.shape[0]
            block.within(flat).view(members, -1).copy_(column[:members])
        return flat

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)
