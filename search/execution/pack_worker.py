"""What a worker does with a pack, whether Ray has started it or it is the driver's own process."""

import gc
import importlib.metadata
import itertools
import time
import traceback
from bdb import BdbQuit

import torch

from privtune.cluster.gpu_probe import probe_device
from privtune.core.errors import PrivtuneError
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.kernel_check import kernel_fault
from privtune.models.training.checkpoint import Checkpoint, to_bytes
from privtune.models.training.trainer import Training
from privtune.results.store.live import LIVE_SECONDS, MAX_LIVE_RUNS, thinned
from privtune.search.execution.devices import BACKEND_VARIABLE
from privtune.search.execution.messages import PackReport, PackTask
from privtune.search.execution.shared_data import SharedData

_REPORT_SECONDS = 0.5
_MAX_TRACEBACK_CHARACTERS = 100_000


class PackWorker:
    """Trains one pack after another, for about half a second in each `step`.

    Args:
        gpus: its share of a GPU. A worker that has none still sees them all, and leaves them alone.

    Attributes:
        task: the pack that it is training, if any.
    """

    def __init__(self, data: SharedData, gpus: float, node_id: str) -> None:
        self._data = data
        self._device = "cuda" if gpus else "cpu"
        self._node_id = node_id
        self._environment: dict[str, str] = {}
        self.begin(None)

    def begin(self, task: PackTask | None) -> None:
        self.task = task
        self._training: Training | None = None
        self._kernel_notice: str | None = None
        self._has_reported = False
        self._started_at = time.time()
        self._checkpointed_at = self._curves_sent_at = time.monotonic()

    def step(self) -> PackReport:
        report = PackReport(self._started_at, self._environment, self._node_id)
        if self.task is None:
            return report

        try:
            if self._has_reported:
                self._train(self.task, report)
                report.is_last = not report.running
            else:
                self._environment = self._environment or _check_environment(self._device)
                report.environment = self._environment
                report.curves = {run: {} for run in self.task.runs[:MAX_LIVE_RUNS]}
        except BdbQuit:  # The user has quit the debugger, which is no fault of the run.
            raise KeyboardInterrupt from None
        except (Exception, SystemExit) as error:
            self._report_error(error, report)

        # The first report comes before any training. It lets the driver tell a pack that kills its
        # worker from a worker that fails to start.
        self._has_reported = True
        if report.is_last:
            self.begin(None)
        if report.error:
            gc.collect()  # The pack may have run out of memory, which its halves then need.
        return report

    def _report_error(self, error: BaseException, report: PackReport) -> None:
        report.is_last = True
        if isinstance(error, PrivtuneError):
            report.error = str(error)
            report.fatal = True
            return

        if self._device == "cuda":
            # This raises if the GPU is lost to this process, which must then be replaced.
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
        report.notice = self._kernel_notice or training.notice

        if time.monotonic() - self._checkpointed_at >= task.checkpoint_seconds:
            report.checkpoints = {run: state.to_bytes() for run, state in training.checkpoints()}
            self._checkpointed_at = time.monotonic()

        if time.monotonic() - self._curves_sent_at >= LIVE_SECONDS:
            for run in itertools.islice(training.schedules, MAX_LIVE_RUNS):
                so_far = training.so_far(run)
                report.curves[run] = thinned(so_far.curves, so_far.best_epoch)
            self._curves_sent_at = time.monotonic()

        for run, schedule in training.schedules.items():
            report.running[run] = (schedule.epochs, schedule.epochs_left())

    def _start(self, task: PackTask) -> Training:
        examples, inputs = self._data.for_run(task.runs[0])
        resumed = {run: Checkpoint.from_bytes(data) for run, data in task.checkpoints.items()}
        training = Training(
            task.runs,
            examples,
            self._device,
            backend=self._checked_backend(task, examples),
            prune_below=task.prune_below,
            inputs=inputs,
            resumed=resumed,
        )
        if task.backend not in (None, training.backend):
            model = task.runs[0].config.model
            cause = training.notice or f"it cannot train {model} with these keys."
            raise PrivtuneError(f"{BACKEND_VARIABLE}={task.backend}: {cause}")
        return training

    def _checked_backend(self, task: PackTask, examples: Examples) -> Backend | None:
        """Return the task's backend, or the stacked one in place of a kernel that is at fault."""
        config = task.runs[0].config
        form = config.fast_form(examples, self._device, task.backend)
        fault = form and form.backend == "triton" and kernel_fault(config, self._device)
        if not fault:
            return task.backend

        cause = f"Triton's kernel is not used on {self._environment['device']}, because {fault}."
        if task.backend:
            raise PrivtuneError(f"{BACKEND_VARIABLE}={task.backend}: {cause}")
        self._kernel_notice = f"{cause} Its runs train as batched tensors, which is slower."
        return "stacked"


def _check_environment(device: str) -> dict[str, str]:
    """Return the names of the device and the versions, or raise if the GPU does not work."""
    return {
        "device": probe_device(has_gpu=device == "cuda"),
        "privtune": importlib.metadata.version("privtune"),
        "torch": str(torch.__version__),
    }
