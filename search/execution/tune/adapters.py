"""What Ray Tune calls from its loop: a searcher, a stopper and a callback.

They only move messages. Tasks come out of a `Mailbox`, and the workers' news goes into it.
"""

import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from privtune.cluster.worker_size import WorkerSize
from privtune.search.execution.messages import Event, PackReport, PackTask, WorkerLost

_MAX_UNREAD_EVENTS = 8
_START_SECONDS = 2
"""A trial that has waited this long for a worker gets an idle one, as its own node may be gone."""


class Mailbox:
    """What the driver's thread and Tune's thread share.

    Attributes:
        tasks: the packs that wait for a trial, by the size of their worker.
        limits: how many trials of each size there may be.
        events: the news that the driver has not read. It is bounded, so that workers wait for a
            slow disk and their checkpoints do not pile up in memory.
        closing: set once no more tasks will come.
    """

    def __init__(self, sizes: Iterable[WorkerSize]) -> None:
        self.tasks: dict[WorkerSize, deque[PackTask]] = {size: deque() for size in sizes}
        self.limits: dict[WorkerSize, int] = dict.fromkeys(self.tasks, 0)
        self.events: queue.Queue[Event] = queue.Queue(_MAX_UNREAD_EVENTS)
        self.closing = threading.Event()


class Trials:
    """Knows which trial has which task. Only Tune's thread uses it."""

    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self._tasks: dict[str, PackTask] = {}
        self._starting_since: dict[str, float] = {}
        self._sizes: dict[str, WorkerSize] = {}
        self._alive: Counter[WorkerSize] = Counter()

    def assign(self, trial: str) -> PackTask | None:
        """Give a new trial the next task for which there is room, if there is one."""
        # With no trial alive, Tune would sleep for whole seconds before it asks again.
        deadline = time.monotonic() + (0 if self._sizes else 1)
        size = self._size_with_room()
        while size is None and time.monotonic() < deadline and not self.mailbox.closing.wait(0.01):
            size = self._size_with_room()
        if size is None:
            return None

        self._tasks[trial] = self.mailbox.tasks[size].popleft()
        self._sizes[trial] = size
        self._alive[size] += 1
        self._starting_since[trial] = time.monotonic()
        return self._tasks[trial]

    def forward_report(self, trial: str, report: PackReport) -> None:
        self._starting_since.pop(trial, None)
        if trial not in self._tasks:
            return
        self.mailbox.events.put((self._tasks[trial], report))
        if report.is_last:
            del self._tasks[trial]

    def forward_loss(self, trial: str, loss: WorkerLost) -> None:
        self._forget(trial)
        if trial in self._tasks:
            self.mailbox.events.put((self._tasks.pop(trial), loss))

    def end_if_needed(self, trial: str) -> bool:
        """Return whether a trial must end, because it is idle and its worker is needed."""
        if trial in self._tasks:
            return False
        if trial not in self._sizes:
            return True

        longest_wait = time.monotonic() - min(self._starting_since.values(), default=math.inf)
        is_needed = bool(self.mailbox.tasks[self._sizes[trial]]) or longest_wait > _START_SECONDS
        if is_needed:
            self._forget(trial)
        return is_needed

    def _size_with_room(self) -> WorkerSize | None:
        for size, tasks in self.mailbox.tasks.items():
            if tasks and self._alive[size] < self.mailbox.limits[size]:
                return size
        return None

    def _forget(self, trial: str) -> None:
        self._starting_since.pop(trial, None)
        if trial in self._sizes:
            self._alive[self._sizes.pop(trial)] -= 1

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
        return self._trials.end_if_needed(trial_id)

    def stop_all(self) -> bool:
        return self._trials.mailbox.closing.is_set()


class LossCallback(tune.Callback):
    """Passes on the death of a worker."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._trials.forward_loss(trial.trial_id, _loss_in(Path(trial.error_file)))


def _loss_in(error_file: Path) -> WorkerLost:
    """Read Tune's file, which has the time and then a traceback or Ray's own account."""
    try:
        lines = error_file.read_text(errors="replace").strip().splitlines()[1:]
    except OSError:
        lines = []
    if not lines:
        return WorkerLost("Ray gave no cause", details="")
    is_traceback = any(line.lstrip().startswith("File ") for line in lines)
    cause = lines[-1] if is_traceback else lines[0]
    return WorkerLost(cause[:300], details="\n".join(lines) + "\n")
