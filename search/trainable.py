"""The Ray Tune trial: a worker that trains one pack after another."""

import importlib.metadata
import time
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune

from privtune.models.config import Run
from privtune.models.examples import Examples
from privtune.models.results import Result
from privtune.models.trainer import Training

_REPORT_SECONDS = 0.5


@dataclass(frozen=True, repr=False)
class PackOrder:
    """A trial's config. Tune would walk through a bare list and print all of it."""

    runs: list[Run]


@dataclass(frozen=True, repr=False)
class PackReport:
    """What happened in a pack since its last report."""

    ended: list[Result]
    running: dict[Run, tuple[int, int]]
    """The epochs done, and the fewest still to come."""
    started_at: float
    environment: dict[str, str]


class PackTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any], examples: Examples | None = None) -> None:
        assert examples is not None, "`tune.with_parameters` passes them"
        self._examples = examples
        # A worker that was given no GPU still sees them all.
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        self._environment = {
            "device": torch.cuda.get_device_name()
            if self._device == "cuda"
            else f"CPU ({torch.backends.cpu.get_cpu_capability()})",
            "privtune": importlib.metadata.version("privtune"),
            "torch": str(torch.__version__),
        }
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._runs: list[Run] = new_config["pack"].runs
        self._training: Training | None = None
        self._started_at = time.time()
        return True

    def step(self) -> dict[str, Any]:
        if self._training is None:
            self._training = Training(self._runs, self._examples, self._device)
        schedules, ended = self._training.schedules, []
        due = time.monotonic() + _REPORT_SECONDS
        while schedules and time.monotonic() < due:
            ended += self._training.epoch()
        for result in ended:
            result.weights = {}
        running = {run: (s.epochs, s.epochs_left()) for run, s in schedules.items()}
        report = PackReport(ended, running, self._started_at, self._environment)
        return {"report": report, "done": not schedules}
