"""The Ray Tune trial: a worker that trains one pack after another."""

import gc
import importlib.metadata
import math
import time
import traceback
from typing import Any

import ray
import torch
from ray import tune

from privtune.cluster.gpu_probe import probe_device
from privtune.core.errors import PrivtuneError
from privtune.models.training.checkpoint import Checkpoint, to_bytes
from privtune.models.training.packing import gpu_floats, plan_packs
from privtune.models.training.trainer import Training
from privtune.search.execution.messages import PackReport, PackTask
from privtune.search.execution.shared_data import SharedData

_REPORT_SECONDS = 0.5
_IDLE_STEP_SECONDS = 0.1
_MAX_TRACEBACK_CHARACTERS = 100_000


class IdleTooLongError(Exception):
    """Ends an idle worker. Tune keeps the worker of a trial that ends well, and so its node."""


class PackTrainable(tune.Trainable):
    """Trains its pack for about half a second in each `step`, and returns a `PackReport`.

    After its pack a trial idles until the driver ends it, because Tune would otherwise let the
    worker go between two rounds.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        task: PackTask | None = config.get("pack")
        return None if task is None else tune.PlacementGroupFactory([task.size.bundle])

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._data: SharedData = shared["data"]
        self._idle_seconds: float = shared["idle_seconds"]
        self._node_id: str = ray.get_runtime_context().get_node_id()
        # Tune reuses a worker only for packs of the same size. One that was given no GPU still
        # sees them all, and must leave them alone.
        self._gpus: float = config["pack"].size.gpus
        self._device = "cuda" if self._gpus else "cpu"
        self._environment: dict[str, str] = {}
        # The garbage collector would otherwise walk through all of torch, again and again.
        gc.freeze()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._task: PackTask | None = new_config["pack"]
        self._training: Training | None = None
        self._has_reported = False
        self._started_at = time.time()
        self._checkpointed_at = time.monotonic()
        self._worked_at = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        report = PackReport(self._started_at, self._environment, self._node_id)
        if self._task is None:
            self._idle()
            return {"report": report}

        try:
            if self._has_reported:
                self._train(self._task, report)
                report.is_last = not report.running
            elif not self._environment:
                self._environment = report.environment = _check_environment(self._device)
        except Exception as error:
            self._report_error(error, report)

        # The first report comes before any training. It lets the driver tell a pack that kills its
        # worker from a worker that fails to start.
        self._has_reported = True
        self._worked_at = time.monotonic()
        if report.is_last:
            self._task = None
            self._training = None
        return {"report": report}

    def _idle(self) -> None:
        if time.monotonic() - self._worked_at > self._idle_seconds:
            raise IdleTooLongError
        time.sleep(_IDLE_STEP_SECONDS)

    def _report_error(self, error: Exception, report: PackReport) -> None:
        report.is_last = True
        if isinstance(error, PrivtuneError):
            report.error = str(error)
            report.fatal = True
            return

        if self._device == "cuda":
            # This raises if the GPU is lost to this process, which Tune then replaces.
            torch.cuda.synchronize()
        first_line = str(error).strip().splitlines()[:1]
        report.error = ": ".join([type(error).__name__, *first_line])[:500]
        report.traceback = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_CHARACTERS:]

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

        # Only now is it clear that the cause is no fault of the module, which would have raised.
        if training.unpacked_because:
            report.unpacked = {task.runs[0].config.model: training.unpacked_because}

        if time.monotonic() - self._checkpointed_at >= task.checkpoint_seconds:
            report.checkpoints = {run: state.to_bytes() for run, state in training.checkpoints()}
            self._checkpointed_at = time.monotonic()

        for run, schedule in training.schedules.items():
            report.running[run] = (schedule.epochs, schedule.epochs_left())

    def _start(self, task: PackTask) -> Training:
        examples, inputs = self._data.for_run(task.runs[0])
        max_floats = gpu_floats(self._gpus) if self._gpus else math.inf
        if len(plan_packs(task.runs, examples, floats=max_floats, device=self._device)) > 1:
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


def _check_environment(device: str) -> dict[str, str]:
    """Return the names of the device and the versions, or raise if the GPU does not work."""
    return {
        "device": probe_device(has_gpu=device == "cuda"),
        "privtune": importlib.metadata.version("privtune"),
        "torch": str(torch.__version__),
    }
