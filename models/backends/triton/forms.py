"""What the kernel supports. Triton is slow to import, so only making a pack imports it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from privtune.models.backends.triton.arguments import ACTIVATIONS
from privtune.models.config import Run
from privtune.models.fast_forms import ANY, SHARED_KEYS, Backend, Supported
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs
from privtune.models.training.pack import Pack

MAX_STEP_FLOATS = 20_000_000
"""A run has one multiprocessor. If its step works on more, it is better off with the whole card."""
_MAX_CLASSES = 32
"""Their softmax is taken within one tile."""
_MAX_POOLED_BATCH = 512
"""GA-MLP pools by a matrix that grows with the square of the batch."""


@dataclass(frozen=True, eq=False)
class TritonForm:
    """A `FastForm` whose packs are `TritonPack`s."""

    supported: Supported
    backend: Backend = "triton"

    def runs_on(self, device: torch.device, is_forced: bool = False) -> bool:
        is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return device.type == "cuda" or (is_forced and is_interpreted)

    def make_pack(
        self,
        modules: Mapping[Run, nn.Module],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Pack:
        from privtune.models.backends.triton.pack import TritonPack

        return TritonPack(modules, inputs, torch.empty(0, device=device, dtype=dtype))

    def if_small(self, step_floats: float, examples: Examples) -> "TritonForm | None":
        """Return this form, unless a run has too large a step, or too many classes, to take it."""
        target = examples.target
        has_too_many = target and target.is_exclusive and target.outputs > _MAX_CLASSES
        return None if has_too_many or step_floats > MAX_STEP_FLOATS else self


_OF_BOTH: Supported = {
    **SHARED_KEYS,
    "depth": ANY,
    "width": ANY,
    "confidence": ANY,
    "batch_norm": ANY,
    "activation": ACTIVATIONS,
}

TRITON_PERCEPTRON = TritonForm({**_OF_BOTH, "input": ANY, "dropout": ANY})
TRITON_GA_MLP = TritonForm(
    {
        **_OF_BOTH,
        "batch_size": range(_MAX_POOLED_BATCH + 1),
        "transform": ANY,
        "pooling": {"sum", "mean"},
    }
)
