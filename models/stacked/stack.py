"""The weights of many modules in one flat buffer, and Adam over it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
"""A module's `state_dict`."""

BETAS, EPS = (0.9, 0.999), 1e-8
VALUE, GRAD = 0, 1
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

    Args:
        transposed: whether matrices are stored as `[inputs, outputs]`.

    Attributes:
        tensors: the parameters and the floating-point buffers.
        grads: where a net leaves the gradients for `step`.
        state: `[4, size]`: the parameters, their gradients and Adam's two moments.
        buffers: the other tensors, flat.
    """

    _configured: tuple[Sequence[float], Sequence[float]] | None

    def __init__(
        self,
        modules: Sequence[nn.Module],
        padded: Callable[[str, torch.Size], tuple[int, ...]],
        device: torch.device,
        dtype: torch.dtype,
        transposed: bool = False,
    ) -> None:
        self.device, self.dtype, self._transposed = device, dtype, transposed
        self._initial: list[Weights] = [module.state_dict() for module in modules]
        self._trained = {name for name, p in modules[0].named_parameters() if p.requires_grad}
        self._shapes = {
            name: padded(name, self._stored(tensor).shape)
            for name, tensor in self._initial[0].items()
            if tensor.is_floating_point()
        }
        self.steps = torch.zeros((), device=device)
        self._allocate()
        for member, weights in enumerate(self._initial):
            for name, view in self._views(member).items():
                view.copy_(weights[name])

    def __len__(self) -> int:
        return len(self._initial)

    def weights(self, member: int) -> Weights:
        """Return a copy of one member's `state_dict`."""
        views, layout = self._views(member).items(), torch.contiguous_format
        return self._initial[member] | {n: view.clone(memory_format=layout) for n, view in views}

    def optimiser(self, member: int) -> Weights:
        """Return views of the step count and of one member's moments."""
        return {"steps": self.steps} | {
            f"{order}.{name}": self._own(block.within(moment), name, member)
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
        """Set each member's learning rate and weight decay, in place for a captured step."""
        if self._configured != (rates, decays):
            self._configured = (rates, decays)
            self._spread(rates, self._rates)
            self._decaying = any(decays)
            if self._decaying:
                self._spread(decays, self._decays)

    def step(self) -> None:
        """Take one step of Adam, as `torch.optim.Adam` does with its default constants."""
        if self._decaying:
            self._grad.addcmul_(self._decays, self._flat)
        self.steps += 1
        # The fused kernel has one learning rate. At a rate and a decoupled decay of 1 it replaces
        # the "parameter" with the bare step, which each member then scales by its own rate.
        torch._fused_adamw_(
            [self._update],
            [self._grad],
            [self._moments[0]],
            [self._moments[1]],
            [],
            [self.steps],
            lr=1.0,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=1.0,
            eps=EPS,
            amsgrad=False,
            maximize=False,
        )
        self._flat.addcmul_(self._update, self._rates)

    def _allocate(self) -> None:
        self._blocks: dict[str, _Block] = {}
        fixed: dict[str, _Block] = {}
        self._configured = None
        sizes = [0, 0]
        for name, shape in self._shapes.items():
            has = [name in weights for weights in self._initial]
            assert has == sorted(has, reverse=True), f"the members with {name} must come first"
            if any(has):
                trained = name in self._trained
                (self._blocks if trained else fixed)[name] = _Block(
                    sizes[trained], (sum(has), *shape)
                )
                # Whole vectors leave no scalar tail, which would round differently.
                sizes[trained] += pad(sum(has) * math.prod(shape), _ALIGNMENT)
        self.buffers, self.state = self._zeros(sizes[False]), self._zeros(4, sizes[True])
        self._flat, self._grad, *self._moments = self.state
        self._update, self._rates, self._decays = self._zeros(3, sizes[True])
        self.tensors = {name: block.within(self.buffers) for name, block in fixed.items()}
        self.tensors |= {name: block.within(self._flat) for name, block in self._blocks.items()}
        self.grads = {name: block.within(self._grad) for name, block in self._blocks.items()}

    def _views(self, member: int) -> Weights:
        names = (name for name in self._initial[member] if name in self.tensors)
        return {name: self._own(self.tensors[name], name, member) for name in names}

    def _own(self, stacked: Tensor, name: str, member: int) -> Tensor:
        """Return a member's part, in the shape that its module has."""
        return self._stored(stacked[member])[tuple(map(slice, self._initial[member][name].shape))]

    def _stored(self, tensor: Tensor) -> Tensor:
        return tensor.T if self._transposed and tensor.ndim == 2 else tensor

    def _spread(self, values: Sequence[float], flat: Tensor) -> None:
        """Put each member's value at each of its parameters."""
        column = torch.tensor(values, dtype=self.dtype, device=self.device)[:, None]
        for block in self._blocks.values():
            members = block.shape[0]
            block.within(flat).view(members, -1).copy_(column[:members])

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)
