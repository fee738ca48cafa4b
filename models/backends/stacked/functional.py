"""Calling one plain module with the tensors of many, in a number of operators that stays fixed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from privtune.models import randomness
from privtune.models.config import Weights


class UnpackableError(Exception):
    """A module cannot run for several members at once. The message says why."""


class VmappedModule:
    """A module's arithmetic for the members with these `seeds`. The module is on `device`."""

    def __init__(self, module: nn.Module, seeds: Sequence[int], device: torch.device) -> None:
        self._module = module
        self._seeds = seeds
        self._members = torch.arange(len(seeds), device=device)
        self._unit_keys: dict[tuple[int, int], Tensor] = {}

    def logits(self, tensors: Weights, x: Tensor, image_keys: Tensor | None) -> Tensor:
        """Map `[members, images, ...]` to `[members, images, outputs]`.

        Args:
            tensors: the members' parameters and buffers. They share any others of the module.
            image_keys: `[members, images]`, for dropout. With None, the module is not training.
        """
        self._module.train(image_keys is not None)
        axes = (0, 0, 0, None if image_keys is None else 0)
        with _without_loops():
            logits: Tensor = torch.vmap(self._one, axes)(tensors, x, self._members, image_keys)
        return logits

    def _one(
        self, tensors: Weights, x: Tensor, member: Tensor, image_keys: Tensor | None
    ) -> Tensor:
        def unit_keys(layer: int, units: int) -> Tensor:
            return self._keys_of_all(layer, units).index_select(0, member[None])

        with _Substitutes(image_keys, unit_keys):
            logits: Tensor = torch.func.functional_call(self._module, tensors, (x,))
        return logits

    def _keys_of_all(self, layer: int, units: int) -> Tensor:
        """Return `[members, units]` for the dropout that a forward pass reaches as `layer`."""
        if (layer, units) not in self._unit_keys:
            keys = np.stack([randomness.unit_keys(seed, layer, units) for seed in self._seeds])
            self._unit_keys[layer, units] = torch.from_numpy(keys).to(self._members.device)
        return self._unit_keys[layer, units]


class _Substitutes(TorchFunctionMode):
    """Replaces the functions that vmap cannot batch as they are, for one forward pass."""

    def __init__(self, image_keys: Tensor | None, unit_keys: Callable[[int, int], Tensor]) -> None:
        super().__init__()
        self._image_keys = image_keys
        self._unit_keys = unit_keys
        self._dropouts = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.dropout:
            func = self._dropout
        elif func is torch.gru_cell:
            func = _gru_cell
        return func(*args, **(kwargs or {}))

    def _dropout(
        self, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        """Draw the mask from the member's own seed. A generator's would depend on the pack."""
        if not training or not p:
            return x
        if self._image_keys is None:
            raise UnpackableError("it applies dropout outside training too")
        if x.shape[:1] != self._image_keys.shape:
            raise UnpackableError("it applies dropout to a tensor that has no row for each image")

        # The units are numbered as in the other stacked forms, with the last axis leading.
        shape = x.movedim(-1, 1).shape if x.ndim > 1 else x.shape
        units = self._unit_keys(self._dropouts, math.prod(shape[1:]))
        self._dropouts += 1
        threshold = randomness.dropout_threshold(p)
        kept = randomness.dropout_mask(self._image_keys[:, None], units, threshold).view(shape)
        if x.ndim > 1:
            kept = kept.movedim(1, -1)
        mask = kept.to(x.dtype) / (1 - p)
        return x.mul_(mask) if inplace else x * mask


def _gru_cell(
    x: Tensor,
    state: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> Tensor:
    """`nn.GRUCell`, written out. vmap has no rule for torch's fused one."""
    from_input = functional.linear(x, input_weight, input_bias).chunk(3, -1)
    from_state = functional.linear(state, state_weight, state_bias).chunk(3, -1)
    reset = torch.sigmoid(from_input[0] + from_state[0])
    update = torch.sigmoid(from_input[1] + from_state[1])
    candidate = torch.tanh(from_input[2] + reset * from_state[2])
    return candidate + update * (state - candidate)


@contextmanager
def _without_loops() -> Iterator[None]:
    """Make vmap raise for an operator that it would otherwise run member by member."""
    functorch: Any = torch._C._functorch
    was_enabled = functorch._is_vmap_fallback_enabled()
    functorch._set_vmap_fallback_enabled(False)
    try:
        yield
    finally:
        functorch._set_vmap_fallback_enabled(was_enabled)
