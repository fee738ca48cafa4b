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
    """Trains its pack for about half a second in each `step`, and returns a `PackReport`.

    After its pack a trial idles until the driver ends it, because Tune would otherwise let the
    worker go between two rounds.
    """

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._data: SharedData = shared["data"]
        self._checkpoint_seconds: float = shared["checkpoint_seconds"]
        # A worker that was given no GPU still sees them all.
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        self._max_floats = gpu_floats(shared["gpus"]) if self._device == "cuda" else math.inf
        self._environment = _describe_environment(self._device)
        # The garbage collector would otherwise walk through all of torch, again and again.
        gc.freeze()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._task: PackTask | None = new_config["pack"]
        self._training: Training | None = None
        self._has_reported = False
        self._started_at = time.time()
        self._checkpointed_at = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        report = PackReport(self._started_at, self._environment)
        if not self._has_reported:
            # This empty report lets the driver tell a pack that kills its worker from a worker
            # that fails to start.
            self._has_reported = True
        elif self._task is None:
            time.sleep(_IDLE_SECONDS)
        else:
            self._train_catching_errors(self._task, report)
            report.is_last = report.error is not None or not report.running
            if report.is_last:
                self._task = None
                self._training = None
        return {"report": report}

    def _train_catching_errors(self, task: PackTask, report: PackReport) -> None:
        try:
            self._train(task, report)
        except PrivtuneError as error:
            report.error = str(error)
            report.fatal = True
        except Exception as error:
            if self._device == "cuda":
                # This raises if the GPU is lost to this process, which Tune then replaces.
                torch.cuda.synchronize()
            first_line = str(error).strip().splitlines()[:1]
            report.error = ": ".join([type(error).__name__, *first_line])[:500]

    def _train(self, task: PackTask, report: PackReport) -> None:
        if self._training is None:
            self._training = self._start(task)
        training = self._training

        report_at = time.monotonic() + _REPORT_SECONDS
        while training.schedules and time.monotonic() < report_at:
            for result in training.epoch():
                # The weights travel as safetensors, which the driver writes as they are.
                if result.val:
                    report.weights[result.run] = to_bytes(result.weights)
                result.weights = {}
                report.ended.append(result)

        if time.monotonic() - self._checkpointed_at >= self._checkpoint_seconds:
            report.checkpoints = {run: state.to_bytes() for run, state in training.checkpoints()}
            self._checkpointed_at = time.monotonic()

        for run, schedule in training.schedules.items():
            report.running[run] = (schedule.epochs, schedule.epochs_left())

    def _start(self, task: PackTask) -> Training:
        examples, inputs = self._data.for_run(task.runs[0])
        if len(plan_packs(task.runs, examples, floats=self._max_floats)) > 1:
            # The driver halves a pack that raises.
            raise MemoryError("the pack is too large for this GPU")

        resumed = {run: Checkpoint.from_bytes(data) for run, data in task.checkpoints.items()}
        return Training(
            task.runs,
            examples,
            self._device,
            prune_below=task.prune_below,
            inputs=inputs,
            resumed=resumed,
        )


def _describe_environment(device: str) -> dict[str, str]:
    if device == "cuda":
        device_name = torch.cuda.get_device_name()
    else:
        device_name = f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "device": device_name,
        "privtune": importlib.metadata.version("privtune"),
        "torch": str(torch.__version__),
    }
