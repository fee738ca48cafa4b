"""The weights of many modules in one flat buffer, and the optimisers over it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from privtune.models.config import Weights
from privtune.models.inputs.examples import Indices
from privtune.models.update_rules import ADAM_BETA2, ADAM_EPS, UpdateRule

VALUE, GRAD, FIRST_MOMENT, SECOND_MOMENT = range(4)
"""The rows of `Stack.state`."""
LANES = 8
"""The floats in a vector register. A padded dimension is a multiple of this."""
_BLOCK_ALIGNMENT = 64
_ROWS = 7
"""Those of `Stack.state`, and the update, the rate and the decay of each parameter."""

_Size = TypeVar("_Size", int, Indices)


def pad(size: _Size, multiple: int = LANES) -> _Size:
    """Round a dimension up, so that every member's matrices start on a cache line."""
    return (size + multiple - 1) // multiple * multiple


@dataclass(frozen=True)
class _Block:
    """Where one tensor of all members lies in a flat buffer."""

    start: int
    shape: tuple[int, ...]
    """The number of members that have the tensor, then its padded shape."""

    def within(self, flat: Tensor) -> Tensor:
        return flat[self.start : self.start + math.prod(self.shape)].view(self.shape)


class Stack:
    """For each name in the modules' `state_dict`, one `[members, *padded shape]` tensor.

    A name that only some members have, such as a deep layer's, must belong to the first ones.
    Padding starts at zero and stays there as long as it gets no gradient.

    Args:
        padded: returns the shape in the stack for a tensor's name and its own shape.
        transposed: whether matrices are stored as `[inputs, outputs]`.

    Attributes:
        modules: the members' plain modules, from which a fast form reads their structure.
        tensors: the parameters and the floating-point buffers.
        grads: where a net leaves the gradients for `step`.
        state: `[4, size]`: the parameters, their gradients and Adam's two moments. SGD keeps
            its momentum in the first of them.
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
        self.modules = list(modules)
        self.device = device
        self.dtype = dtype
        self._transposed = transposed
        self._initial: list[Weights] = [module.state_dict() for module in modules]
        self._trained = {name for name, p in modules[0].named_parameters() if p.requires_grad}
        self._shapes = {
            name: padded(name, self._oriented(tensor).shape)
            for name, tensor in self._initial[0].items()
            if tensor.is_floating_point()
        }

        self.steps = torch.zeros((), device=device)
        self._place_tensors()
        self._memory = torch.zeros(_ROWS * self._trained_size, dtype=dtype, device=device)
        self.buffers = torch.zeros(self._fixed_size, dtype=dtype, device=device)
        self._take_views()
        for member, weights in enumerate(self._initial):
            for name, view in self._views(member).items():
                view.copy_(weights[name])

    def __len__(self) -> int:
        return len(self._initial)

    def weights(self, member: int) -> Weights:
        """Return a copy of one member's `state_dict`."""
        copies = {
            name: view.clone(memory_format=torch.contiguous_format)
            for name, view in self._views(member).items()
        }
        return self._initial[member] | copies

    def optimiser(self, member: int) -> Weights:
        """Return views of the step count and of one member's moments."""
        views = {"steps": self.steps}
        for order, moment in enumerate(self._moments):
            for name, block in self._blocks.items():
                if member < block.shape[0]:
                    views[f"{order}.{name}"] = self._unpadded(block.within(moment), name, member)
        return views

    def keep(self, members: Sequence[int]) -> None:
        """Drop all other members. Views of `tensors` and `grads` must be taken again.

        The rest move up within the same memory, so that the stack is never there twice.
        """
        old_state, old_blocks, old_fixed_blocks = self.state, self._blocks, self._fixed_blocks
        self.modules = [self.modules[member] for member in members]
        self._initial = [self._initial[member] for member in members]
        self._place_tensors()
        self._take_views()

        _move_up(self.buffers, old_fixed_blocks, self.buffers, self._fixed_blocks, members)
        for old_row, new_row in zip(old_state, self.state, strict=True):
            _move_up(old_row, old_blocks, new_row, self._blocks, members)
        self._memory[self.state.numel() :].zero_()

    def configure(self, rates: Sequence[float], decays: Sequence[float]) -> None:
        """Set each member's learning rate and weight decay, in place for a captured step."""
        if self._configured != (rates, decays):
            self._configured = (rates, decays)
            self._fill_by_member(rates, self._rates)
            self._decaying = any(decays)
            if self._decaying:
                self._fill_by_member(decays, self._decays)

    def step(self, rule: UpdateRule, momentum: float) -> None:
        """Take the step of `update_rules.update`, in a few operators that work in place."""
        self.steps += 1
        if self._decaying and not rule.is_decoupled:
            self._grad.addcmul_(self._decays, self._parameters)

        if rule.is_adaptive:
            self._compute_adam_update(momentum)
        else:
            torch.neg(self._moments[0].mul_(momentum).add_(self._grad), out=self._update)
        if self._decaying and rule.is_decoupled:
            self._update.addcmul_(self._decays, self._parameters, value=-1)
        self._parameters.addcmul_(self._update, self._rates)

    def _compute_adam_update(self, beta1: float) -> None:
        """Move the moments, and leave in `_update` the step that Adam takes at a rate of 1."""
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
            beta1=beta1,
            beta2=ADAM_BETA2,
            weight_decay=1.0,
            eps=ADAM_EPS,
            amsgrad=False,
            maximize=False,
        )

    def _place_tensors(self) -> None:
        """Give each tensor of the present members its block."""
        shapes = {}
        for name, shape in self._shapes.items():
            has_it = [name in weights for weights in self._initial]
            assert has_it == sorted(has_it, reverse=True), f"members with {name} must come first"
            if any(has_it):
                shapes[name] = (sum(has_it), *shape)
        trained = {name: shape for name, shape in shapes.items() if name in self._trained}
        fixed = {name: shape for name, shape in shapes.items() if name not in self._trained}
        self._blocks, self._trained_size = _place_blocks(trained)
        self._fixed_blocks, self._fixed_size = _place_blocks(fixed)

    def _take_views(self) -> None:
        rows = self._memory[: _ROWS * self._trained_size].view(_ROWS, self._trained_size)
        self.state = rows[:4]
        self._parameters, self._grad, *self._moments = self.state
        self._update, self._rates, self._decays = rows[4:]
        self._configured = None

        self.tensors = {
            name: block.within(self.buffers) for name, block in self._fixed_blocks.items()
        }
        self.tensors |= {
            name: block.within(self._parameters) for name, block in self._blocks.items()
        }
        self.grads = {name: block.within(self._grad) for name, block in self._blocks.items()}

    def _views(self, member: int) -> Weights:
        names = (name for name in self._initial[member] if name in self.tensors)
        return {name: self._unpadded(self.tensors[name], name, member) for name in names}

    def _unpadded(self, stacked: Tensor, name: str, member: int) -> Tensor:
        """Return a member's part, in the shape that its module has."""
        without_padding = tuple(slice(size) for size in self._initial[member][name].shape)
        return self._oriented(stacked[member])[without_padding]

    def _oriented(self, tensor: Tensor) -> Tensor:
        return tensor.T if self._transposed and tensor.ndim == 2 else tensor

    def _fill_by_member(self, values: Sequence[float], flat: Tensor) -> None:
        """Put each member's value at each of its parameters."""
        column = torch.tensor(values, dtype=self.dtype, device=self.device)[:, None]
        for block in self._blocks.values():
            members = block.shape[0]
            block.within(flat).view(members, -1).copy_(column[:members])


def _move_up(
    old: Tensor,
    old_blocks: dict[str, _Block],
    new: Tensor,
    new_blocks: dict[str, _Block],
    members: Sequence[int],
) -> None:
    """Copy some members to blocks that end no later. In this order, none overwrites its source."""
    for name, block in new_blocks.items():
        kept = old_blocks[name].within(old)[list(members[: block.shape[0]])]
        new[block.start : block.start + pad(kept.numel(), _BLOCK_ALIGNMENT)].zero_()
        block.within(new).copy_(kept)


def _place_blocks(shapes: dict[str, tuple[int, ...]]) -> tuple[dict[str, _Block], int]:
    """Lay tensors end to end, and return their blocks and the size of the whole buffer."""
    blocks = {}
    size = 0
    for name, shape in shapes.items():
        blocks[name] = _Block(size, shape)
        # Whole vectors leave no scalar tail, which would round differently.
        size += pad(math.prod(shape), _BLOCK_ALIGNMENT)
    return blocks, size
