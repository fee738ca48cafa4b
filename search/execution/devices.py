"""Which kind of device trains a configuration, and with which backend."""

import os
from typing import cast, get_args

from privtune.core.errors import InputError, suggest
from privtune.models.config import Config
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples

BACKEND_VARIABLE = "PRIVTUNE_BACKEND"

_CORE_STEP_BESIDE_TRITON = 50_000
_CORE_STEP_BESIDE_STACKED = 1_000_000
"""The multiply-adds that a core does while a GPU takes one run through a step, as its share of a
pack. They follow from a core's measured rate and a guess of the GPU's, which is not measured."""


def forced_backend() -> Backend | None:
    """Return the backend that the environment asks for, if any."""
    name = os.environ.get(BACKEND_VARIABLE, "").strip().casefold()
    if name and name not in get_args(Backend):
        hint = suggest(name, get_args(Backend))
        raise InputError(f"{BACKEND_VARIABLE}={name}: no such backend. {hint}")
    return cast(Backend, name) or None


def backends_on(device: str, config: Config, examples: Examples) -> list[Backend]:
    """Return the backends that can be made to train a configuration on a device."""
    fast = (name for name in get_args(Backend) if config.fast_form(examples, device, name))
    return ["plain", *fast]


def suits_a_gpu(
    config: Config, examples: Examples, idle_cores: float, backend: Backend | None
) -> bool:
    """Say whether a configuration trains on a GPU, if the search has any.

    It stays on the cores if Numba has a kernel for it, and they would together take its runs
    through a step sooner than the GPU does. Nothing here depends on timing or on the other runs.

    Args:
        idle_cores: how many cores there are for each GPU, besides those of the GPU's own workers.
    """
    if not config.can_use_gpu or backend == "numba":
        return False
    stacking = config.stacking(examples)
    if backend or stacking is None or stacking.compiled is None:
        return True
    core_step = _CORE_STEP_BESIDE_TRITON if stacking.kernel else _CORE_STEP_BESIDE_STACKED
    return config.size(examples).cost * config.batch_size > idle_cores * core_step
