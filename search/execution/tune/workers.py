"""Ray Tune as a pool of workers: tasks go in, and reports come out."""

import logging
import queue
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from ray import tune

from privtune.cluster.ray_internals import tune_patches
from privtune.cluster.worker_size import WorkerSize
from privtune.core.environment import environment, seconds_from_environment
from privtune.core.errors import PrivtuneError
from privtune.search.execution.messages import Event, PackReport, PackTask, Workers
from privtune.search.execution.shared_data import SharedData
from privtune.search.execution.tune.adapters import (
    LossCallback,
    Mailbox,
    PackSearcher,
    PackStopper,
    Trials,
)
from privtune.search.execution.tune.trainable import PackTrainable

_IDLE_SECONDS = 60
"""How long an idle worker waits for another pack before the cluster gets its resources back."""
_MAX_PENDING_TRIALS = 10_000
_POLL_SECONDS = 0.05


class _TuneWorkers(Workers):
    def __init__(self, mailbox: Mailbox, tune_loop: Future[None]) -> None:
        self._mailbox = mailbox
        self._tune_loop = tune_loop

    def set_limits(self, limits: Mapping[WorkerSize, int]) -> None:
        self._mailbox.limits = dict(limits)

    def tasks_waiting(self, size: WorkerSize) -> int:
        return len(self._mailbox.tasks[size])

    def submit(self, task: PackTask) -> None:
        self._mailbox.tasks[task.size].append(task)

    def next_event(self) -> Event | None:
        event = self._poll()
        if event is None and self._tune_loop.done():
            self._tune_loop.result()
            raise PrivtuneError("Ray Tune ended early. The same command trains the rest.")
        return event

    def stop(self) -> list[PackReport]:
        self._mailbox.closing.set()
        reports = []
        while not (self._tune_loop.done() and self._mailbox.events.empty()):
            event = self._poll()
            if event is not None and isinstance(event[1], PackReport):
                reports.append(event[1])
        return reports

    def _poll(self) -> Event | None:
        try:
            return self._mailbox.events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None


@contextmanager
def start_workers(data: SharedData, sizes: Iterable[WorkerSize]) -> Iterator[Workers]:
    """Run Tune on the connected Ray for the length of the block.

    Tune wants to own the loop, so it gets a thread. The caller's thread is then free to plan and
    to store, and whatever it raises cannot be mistaken for the error of a trial.
    """
    mailbox = Mailbox(sizes)
    idle_seconds = seconds_from_environment("PRIVTUNE_IDLE_SECONDS", _IDLE_SECONDS)
    with _tune_settings(), _quiet(), ThreadPoolExecutor(1, "tune") as thread:
        tune_loop = thread.submit(_run_tune, Trials(mailbox), data, idle_seconds)
        workers = _TuneWorkers(mailbox, tune_loop)
        try:
            yield workers
        finally:
            workers.stop()


def _run_tune(trials: Trials, data: SharedData, idle_seconds: float) -> None:
    trainable = tune.with_parameters(PackTrainable, data=data, idle_seconds=idle_seconds)
    with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
        tune.run(
            trainable,
            name="privtune",
            search_alg=PackSearcher(trials),
            num_samples=-1,
            reuse_actors=True,
            callbacks=[LossCallback(trials)],
            stop=PackStopper(trials),
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
            # In a notebook, the default reporter clears the cell even at this verbosity.
            progress_reporter=tune.CLIReporter(),
        )


@contextmanager
def _tune_settings() -> Iterator[None]:
    """The search folder is the record, so Tune needs no logs and no snapshots of its own."""
    with (
        tune_patches(),
        environment(
            # Tune's newer output prints even at verbosity 0.
            RAY_AIR_NEW_OUTPUT="0",
            TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
            TUNE_DISABLE_SIGINT_HANDLER="1",
            TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
            # Ctrl-C should not wait for the end of a long epoch.
            TUNE_FORCE_TRIAL_CLEANUP_S="1",
            TUNE_GLOBAL_CHECKPOINT_S="1000000",
            # The mailbox limits the trials. Tune would start only one at a time.
            TUNE_MAX_PENDING_TRIALS_PG=str(_MAX_PENDING_TRIALS),
        ),
    ):
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Tune's notices and tracebacks off the terminal. Failures are reported once, after."""
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logger.setLevel(level)
