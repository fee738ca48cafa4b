"""Training one round: its runs are divided into packs, handed to workers and retried."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from privtune.cluster.placement import Placement
from privtune.core.errors import PrivtuneError
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.packing import CPU_FLOATS, plan_packs
from privtune.models.training.results import Result
from privtune.search.execution.messages import PackReport, PackTask, WorkerLost
from privtune.search.execution.retries import Decision, RetryPolicy
from privtune.search.execution.workers import Workers
from privtune.search.planning.plan import Round
from privtune.search.store.checkpoints import CheckpointStore


class Executor:
    """Turns a round into reports. It reads checkpoints, and stores nothing."""

    def __init__(
        self,
        workers: Workers,
        placement: Placement,
        examples: Examples,
        checkpoints: CheckpointStore,
    ) -> None:
        self._workers = workers
        self._placement = placement
        self._examples = examples
        self._checkpoints = checkpoints
        self._retries = RetryPolicy(placement.actors)
        self._waiting: deque[list[Run]] = deque()
        self._unfinished: dict[PackTask, list[Run]] = {}

    def train(self, round_: Round, should_stop: Callable[[], bool]) -> Iterator[PackReport]:
        """Yield reports until every run of the round has ended in one of them, or it should stop.

        The caller stores each report before it takes the next, because a pack that is tried again
        goes on from the stored checkpoints.
        """
        self._waiting.extend(self._packs(round_, self._placement.actors))
        while self._waiting or self._unfinished:
            if should_stop():
                yield from self._workers.stop()
                return

            self._submit_waiting(round_)
            event = self._workers.next_event()
            if event is None:
                continue

            task, news = event
            if isinstance(news, WorkerLost):
                yield from self._apply(self._retries.after_loss(self._unfinished.pop(task), news))
            else:
                yield news
                yield from self._follow_up(task, news)

    def _submit_waiting(self, round_: Round) -> None:
        # A task holds its checkpoints, so only a few are made ahead of the workers.
        while self._waiting and self._workers.tasks_waiting < self._placement.actors:
            runs = self._waiting.popleft()
            resumed = runs if self._checkpoints.epochs_saved(runs[0]) else []
            task = PackTask(
                runs,
                prune_below={run: round_[run] for run in runs},
                checkpoints={run: self._checkpoints.read(run) for run in resumed},
            )
            self._unfinished[task] = runs
            self._workers.submit(task)

    def _follow_up(self, task: PackTask, report: PackReport) -> Iterator[PackReport]:
        self._retries.note_report()
        if report.fatal:
            raise PrivtuneError(report.error)

        ended = {result.run for result in report.ended}
        unfinished = [run for run in self._unfinished.pop(task) if run not in ended]
        if not report.is_last:
            self._unfinished[task] = unfinished
        elif report.error and unfinished:
            yield from self._apply(self._retries.after_error(unfinished, report.error))

    def _apply(self, decision: Decision) -> Iterator[PackReport]:
        """Queue the retries ahead of the other packs, and report the runs that are given up."""
        for runs in decision.retry:
            self._waiting.extendleft(self._packs(runs, workers=1))
        if decision.failed:
            failed = [Result(run, error=error) for run, error in decision.failed.items()]
            yield PackReport(time.time(), environment={}, ended=failed)

    def _packs(self, runs: Iterable[Run], workers: int) -> list[list[Run]]:
        """Divide runs into packs whose members are at one epoch. The furthest on come first."""
        by_epoch = defaultdict(list)
        for run in runs:
            by_epoch[self._checkpoints.epochs_saved(run)].append(run)

        # Only a worker knows the size of its GPU. It refuses a pack that is too large, which is
        # then halved.
        max_floats = math.inf if self._placement.gpus else CPU_FLOATS
        packs = []
        for epoch in sorted(by_epoch, reverse=True):
            packs += plan_packs(by_epoch[epoch], self._examples, workers, max_floats)
        return packs
