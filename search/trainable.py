"""The Ray Tune trial: a worker that trains one pack after another."""

import importlib.metadata
import time
from typing import Any

import ray
import torch
from ray import tune

from privtune.core.errors import PrivtuneError
from privtune.models.checkpoint import Checkpoint, to_bytes
from privtune.models.examples import Examples
from privtune.models.trainer import Training
from privtune.search.orders import PackOrder, PackReport

_REPORT_SECONDS = 0.5
_IDLE_SECONDS = 0.1


class PackTrainable(tune.Trainable):
    """After its pack a trial idles until the driver ends it, because Tune would otherwise let the
    worker go between two rounds."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._examples: Examples = shared["examples"]
        self._folds: int = shared["folds"]
        self._checkpoint_seconds: float = shared["checkpoint_seconds"]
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
        self._order: PackOrder | None = new_config["pack"]
        self._training: Training | None = None
        self._greeted = False
        self._started_at, self._saved_at = time.time(), time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        report = PackReport(self._started_at, self._environment)
        if not self._greeted:  # so that the driver can tell a pack that kills from a failed start
            self._greeted = True
        elif self._order is None:
            time.sleep(_IDLE_SECONDS)
        else:
            try:
                self._train(self._order, report)
            except PrivtuneError as error:
                report.error, report.fatal = str(error), True
            except Exception as error:
                if self._device == "cuda":
                    torch.cuda.synchronize()  # raises if the GPU is lost to this process
                lines = str(error).strip().splitlines()
                report.error = ": ".join([type(error).__name__, *lines[:1]])[:500]
            if report.error or not report.running:
                self._order = self._training = None
        return {"report": report}

    def _train(self, order: PackOrder, report: PackReport) -> None:
        if self._training is None:
            resumed = {run: Checkpoint.from_bytes(data) for run, data in order.checkpoints.items()}
            examples = self._examples.in_fold(order.runs[0].fold, self._folds)
            self._training = Training(
                order.runs, examples, self._device, bars=order.bars, resumed=resumed
            )
        training, due = self._training, time.monotonic() + _REPORT_SECONDS
        while training.schedules and time.monotonic() < due:
            for result in training.epoch():
                if result.val:
                    report.weights[result.run] = to_bytes(result.weights)
                result.weights = {}
                report.ended.append(result)
        if time.monotonic() - self._saved_at >= self._checkpoint_seconds:
            report.checkpoints = {run: state.to_bytes() for run, state in training.checkpoints()}
            self._saved_at = time.monotonic()
        report.running = {r: (s.epochs, s.epochs_left()) for r, s in training.schedules.items()}
