"""What Ray Tune calls from its loop: a searcher, a stopper and a callback.

They only move messages. Tasks come out of a `Mailbox`, and the workers' news goes into it.
"""

import math
import queue
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from privtune.search.execution.messages import PackReport, PackTask, WorkerLost

Event = tuple[PackTask, PackReport | WorkerLost]

_RELEASE_SECONDS = 60
"""How long an idle worker waits for the next round before the cluster gets it back."""
_START_SECONDS = 2
"""A trial that has waited this long for a worker gets an idle one, as its own node may be gone."""


class Mailbox:
    """What the driver's thread and Tune's thread share.

    Attributes:
        tasks: the packs that wait for a trial.
        events: the news that the driver has not read. It is bounded, so that workers wait for a
            slow disk and their checkpoints do not pile up in memory.
        closing: set once no more tasks will come.
    """

    def __init__(self, workers: int) -> None:
        self.tasks: deque[PackTask] = deque()
        self.events: queue.Queue[Event] = queue.Queue(maxsize=workers)
        self.closing = threading.Event()


class Trials:
    """Knows which trial has which task. Only Tune's thread uses it."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self._tasks: dict[str, PackTask] = {}
        self._starting_since: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}

    def assign(self, trial: str) -> PackTask | None:
        """Give a new trial the next task, if there is one."""
        if not self.mailbox.tasks:
            return None
        self._tasks[trial] = self.mailbox.tasks.popleft()
        self._starting_since[trial] = time.monotonic()
        return self._tasks[trial]

    def forward_report(self, trial: str, report: PackReport) -> None:
        self._starting_since.pop(trial, None)
        if trial not in self._tasks:
            return
        self.mailbox.events.put((self._tasks[trial], report))
        if report.is_last:
            del self._tasks[trial]

    def forward_loss(self, trial: str, cause: str) -> None:
        had_started = self._starting_since.pop(trial, None) is None
        if trial in self._tasks:
            self.mailbox.events.put((self._tasks.pop(trial), WorkerLost(cause, had_started)))

    def should_end(self, trial: str) -> bool:
        """Say whether a trial is idle while its worker is needed, or has been idle for too long."""
        if trial in self._tasks:
            return False
        now = time.monotonic()
        idle_since = self._idle_since.setdefault(trial, now)
        longest_wait = now - min(self._starting_since.values(), default=math.inf)
        is_needed = bool(self.mailbox.tasks) or longest_wait > _START_SECONDS
        return is_needed or now - idle_since > _RELEASE_SECONDS

    def __getstate__(self) -> None:
        """Keep the queues out of the snapshot that Tune pickles. That snapshot is never read."""


class PackSearcher(Searcher):
    """Hands Tune a pack for each trial. Which runs to train was decided before, by the plan."""

    def __init__(self, trials: Trials) -> None:
        super().__init__(metric="done", mode="max")
        self._trials = trials

    def suggest(self, trial_id: str) -> Any:
        if self._trials.mailbox.closing.is_set():
            return Searcher.FINISHED
        task = self._trials.assign(trial_id)
        return None if task is None else {"pack": task}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: the plan learns of results from the search folder."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: a search resumes from its folder."""


class PackStopper(tune.Stopper):
    """Passes each report on, and ends a trial so that its worker can take the next pack.

    The reports pass through here, and not through the callback, because Tune asks the stopper
    first and the answer depends on the report.
    """

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        # The report is taken out, because Tune keeps each trial's last result for good.
        report = result.pop("report", None)
        if report is not None:
            self._trials.forward_report(trial_id, report)
        return self._trials.should_end(trial_id)

    def stop_all(self) -> bool:
        return self._trials.mailbox.closing.is_set()


class LossCallback(tune.Callback):
    """Passes on the death of a worker."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._trials.forward_loss(trial.trial_id, _cause_in(Path(trial.error_file)))


def _cause_in(error_file: Path) -> str:
    """Return one line of Tune's file, which has the time and then a traceback or Ray's account."""
    try:
        lines = error_file.read_text(errors="replace").strip().splitlines()[1:]
    except OSError:
        lines = []
    if not lines:
        return "Ray gave no cause"
    is_traceback = any(line.lstrip().startswith("File ") for line in lines)
    cause = lines[-1] if is_traceback else lines[0]
    return cause[:300]
