"""The Ray Tune trial: a worker that trains one pack after another."""

import gc
import importlib.metadata
import math
import time
from typing import Any

import ray
import torch
from ray import tune

from privtune.core.errors import PrivtuneError
from privtune.models.training.checkpoint import Checkpoint, to_bytes
from privtune.models.training.packing import gpu_floats, plan_packs
from privtune.models.training.trainer import Training
from privtune.search.execution.messages import PackReport, PackTask
from privtune.search.execution.shared_data import SharedData

_REPORT_SECONDS = 0.5
_IDLE_SECONDS = 0.1


class PackTrainable(tune.Trainable):
    """After its pack a trial idles until the driver ends it, because Tune would otherwise let the
    worker go between two rounds."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._data: SharedData = shared["data"]
        self._checkpoint_seconds: float = shared["checkpoint_seconds"]
        # A worker that was given no GPU still sees them all.
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        self._floats = gpu_floats(shared["gpus"]) if self._device == "cuda" else math.inf
        self._environment = {
            "device": torch.cuda.get_device_name()
            if self._device == "cuda"
            else f"CPU ({torch.backends.cpu.get_cpu_capability()})",
            "privtune": importlib.metadata.version("privtune"),
            "torch": str(torch.__version__),
        }
        gc.freeze()  # the collector would walk through all of torch, again and again
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._order: PackTask | None = new_config["pack"]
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

    def _train(self, order: PackTask, report: PackReport) -> None:
        if self._training is None:
            examples, inputs = self._data.for_run(order.runs[0])
            if len(plan_packs(order.runs, examples, floats=self._floats)) > 1:
                raise MemoryError("the pack is too large for this GPU")  # the driver halves it
            resumed = {run: Checkpoint.from_bytes(data) for run, data in order.checkpoints.items()}
            self._training = Training(
                order.runs,
                examples,
                self._device,
                prune_below=order.bars,
                inputs=inputs,
                resumed=resumed,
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
