"""Training one round: its packs are handed to workers, and tried again if they fail."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import PrivtuneError
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.models.training.results import Result
from privtune.search.execution.allocation import Allocation
from privtune.search.execution.messages import PackReport, PackTask, WorkerLost, Workers
from privtune.search.execution.pack_queue import PackQueue
from privtune.search.execution.retries import Attempt, Decision, RetryPolicy
from privtune.search.planning.plan import Round
from privtune.search.resuming.checkpoints import CheckpointStore


class Executor:
    """Turns a round into reports. It reads checkpoints, and stores nothing.

    Attributes:
        is_urgent: if it is set, packs with a configuration for which it is true go first.
    """

    def __init__(
        self,
        workers: Workers,
        allocation: Allocation,
        examples: Examples,
        checkpoints: CheckpointStore,
    ) -> None:
        self._workers = workers
        self._allocation = allocation
        self._checkpoints = checkpoints
        self._retries = RetryPolicy()
        self._attempts: dict[PackTask, Attempt] = {}
        self._queues = {
            size: PackQueue(examples, checkpoints, size.gpus, allocation.backend)
            for size in (allocation.gpu_size, allocation.cpu_size)
        }
        self.is_urgent: Callable[[Config], bool] | None = None

    def train(self, round_: Round, should_stop: Callable[[], bool]) -> Iterator[PackReport]:
        """Yield reports until every run of the round has ended in one of them, or it should stop.

        The caller stores each report before it takes the next, because a pack that is tried again
        goes on from the stored checkpoints.
        """
        for size, queue in self._queues.items():
            runs = [run for run in round_ if self._allocation.size_for(run.config) == size]
            queue.add(runs, self._allocation.workers_to_plan_for(size))

        while self._attempts or any(self._queues.values()):
            if should_stop():
                yield from self._workers.stop()
                return

            limits = self._follow_the_cluster()
            self._submit_waiting(round_, limits)
            event = self._workers.next_event()
            if event is None:
                continue

            task, news = event
            if isinstance(news, WorkerLost):
                attempt = self._attempts.pop(task)
                decision = self._retries.after_loss(attempt, news, sum(limits.values()))
                yield from self._apply(decision, task, attempt.environment, news.details)
            else:
                yield news
                yield from self._follow_up(task, news)

    def _follow_the_cluster(self) -> dict[WorkerSize, int]:
        """Fit the packs and the number of workers to the nodes that there are now."""
        packs = Counter(task.size for task in self._attempts)
        for size, queue in self._queues.items():
            queue.spread_over(self._allocation.workers_to_plan_for(size))
            packs[size] += len(queue)

        is_training = any(attempt.node_id for attempt in self._attempts.values())
        limits = self._allocation.update(packs, is_training)
        self._workers.set_limits(limits)
        return limits

    def _submit_waiting(self, round_: Round, limits: dict[WorkerSize, int]) -> None:
        for size, queue in self._queues.items():
            # A task holds its checkpoints, so only a few are made ahead of the workers.
            while queue and self._workers.tasks_waiting(size) < limits[size]:
                runs = queue.pop(self.is_urgent)
                resumed = runs if self._checkpoints.epochs_saved(runs[0]) else []
                task = PackTask(
                    runs,
                    size,
                    prune_below={run: round_[run] for run in runs},
                    checkpoints={run: self._checkpoints.read(run) for run in resumed},
                    checkpoint_seconds=self._retries.checkpoint_seconds(runs),
                    backend=self._allocation.backend,
                )
                self._attempts[task] = Attempt(runs)
                self._workers.submit(task)

    def _follow_up(self, task: PackTask, report: PackReport) -> Iterator[PackReport]:
        if report.fatal:
            raise PrivtuneError(report.error)

        attempt = self._attempts[task]
        self._retries.observe(attempt, report)
        if report.is_last:
            del self._attempts[task]
        if report.error and attempt.unfinished:
            decision = self._retries.after_error(attempt.unfinished, report.error)
            yield from self._apply(decision, task, report.environment, report.traceback)

    def _apply(
        self, decision: Decision, task: PackTask, environment: dict[str, str], traceback: str | None
    ) -> Iterator[PackReport]:
        """Queue the retries, and report the runs that are given up."""
        for runs in decision.retry:
            self._queues[task.size].add_retry(runs)
        if decision.failed:
            failed = [Result(run, error=error) for run, error in decision.failed.items()]
            tracebacks = dict.fromkeys(decision.failed, traceback) if traceback else {}
            yield PackReport(time.time(), environment, ended=failed, tracebacks=tracebacks)
