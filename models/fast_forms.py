"""What a family and the trainer know of a fast form.

A *pack* is a group of runs that train together. A *fast form* is a second implementation of a plain
module that trains a whole pack at once. It declares which keys it supports, and every other
configuration trains as its plain module.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import nn

from privtune.models.inputs.features import Inputs
from privtune.models.inputs.tables import Table
from privtune.models.update_rules import UPDATE_RULES

Backend = Literal["plain", "stacked", "numba", "triton"]
"""What trains a run: its plain module, batched tensors, or a kernel for the CPU or the GPU."""

Supported = Mapping[str, Container[Any]]
"""The values that a fast form implements for each key. A key that is not listed is supported at
its default alone."""


class _AnyValue:
    def __contains__(self, value: object) -> bool:
        return True


ANY: Container[Any] = _AnyValue()

SHARED_KEYS: Supported = {
    # The trainer and the inputs apply these outside the pack, so they hold for every form.
    "max_epochs": ANY,
    "normalize": ANY,
    "top_entities": ANY,
    "min_confidence": ANY,
    "protocol": ANY,
    "tune_threshold": ANY,
    "schedule": ANY,
    "patience": ANY,
    "monitor": ANY,
    # Every fast form implements these itself.
    "lr": ANY,
    "batch_size": ANY,
    "weight_decay": ANY,
    "weighted_loss": ANY,
    "label_smoothing": ANY,
    "optimizer": UPDATE_RULES,
    "momentum": ANY,
}


class FastForm(Protocol):
    """A factory of packs, with its declaration of what they implement."""

    @property
    def supported(self) -> Supported: ...

    @property
    def backend(self) -> Backend: ...

    def runs_on(self, device: torch.device, is_forced: bool = False) -> bool:
        """Say whether the form gains on a device or, if it `is_forced`, works there at all."""

    def make_pack(
        self,
        modules: Mapping[Any, nn.Module],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Any:
        """Return a `training.pack.Pack` that starts from the plain module of each `Run`."""


class StackedForm(FastForm, Protocol):
    """A fast form that a GPU runs, and whose inputs the workers of a node can share.

    On a device that it does not run on, each run is a pack of its own and takes the plain path.
    """

    def architecture(self, config: Any, /) -> Hashable:
        """Return what this form needs to be equal within a pack, besides `Stacking.key`."""

    def lay_out(self, rows: Table, /) -> tuple[Table, ...]:
        """Return the distinct inputs in the layout that the form reads."""


@dataclass(frozen=True)
class Stacking:
    """The fast forms of a configuration, and which others it can share a pack with."""

    net: StackedForm
    key: Hashable
    """It is equal for the configurations that one pack can hold together."""
    floats: float
    """About how many numbers a member works on in a step. It limits the size of a pack."""
    compiled: FastForm | None = None
    """A still faster form for a CPU."""
    kernel: FastForm | None = None
    """The same for a GPU. Its packs hold any runs with the same inputs and batch size."""

    def form_for(self, device: torch.device, backend: Backend | None = None) -> FastForm | None:
        """Return the fastest form on a device, or that of a `backend`, if there is one."""
        for form in (self.compiled, self.kernel, self.net):
            if form and backend in (None, form.backend) and form.runs_on(device, bool(backend)):
                return form
        return None
