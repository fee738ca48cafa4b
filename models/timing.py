"""Timing a small pack on each backend that this machine has."""

import time
from typing import NamedTuple

import torch

from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.fast_forms import Backend
from privtune.models.kernel_check import kernel_fault, made_up_examples
from privtune.models.training.trainer import Training

_TRAINING_IMAGES, _ENTITIES = 3000, 80
"""About the size of PrivacyAlert."""
_SEEDS = 32
_SECONDS = 0.5
_CONFIG = MLP(depth=3, width=32, schedule="constant", patience=1_000_000, max_epochs=1_000_000)
PACK = f"{_SEEDS} MLPs of 3 × 32 on {_TRAINING_IMAGES:,} synthetic images"


class Timing(NamedTuple):
    backend: Backend
    device: str
    rate: float | None
    """The epochs of single runs in a second, with their validation."""
    notice: str | None
    """Why the backend does not work, or is slower than it could be."""


def time_backends(has_gpu: bool) -> list[Timing]:
    """Return a timing for each backend on each kind of device, with the plain path first."""
    ways: list[tuple[Backend, str]] = [("plain", "cpu"), ("stacked", "cpu"), ("numba", "cpu")]
    if has_gpu:
        ways += [("plain", "cuda"), ("stacked", "cuda"), ("triton", "cuda")]
    return [_time(backend, device) for backend, device in ways]


def _time(backend: Backend, device: str) -> Timing:
    if backend == "triton" and (fault := kernel_fault(_CONFIG, device)):
        return Timing(backend, device, None, f"It is not used, because {fault}.")

    runs = [Run(_CONFIG, seed) for seed in range(1 if backend == "plain" else _SEEDS)]
    examples = made_up_examples(_TRAINING_IMAGES, _ENTITIES)
    training = Training(runs, examples, torch.device(device), backend=backend)
    training.epoch()  # This one compiles.

    epochs, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS:
        training.epoch()
        epochs += len(runs)
    return Timing(backend, device, epochs / seconds, training.notice)
