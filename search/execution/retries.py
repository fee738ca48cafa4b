"""What becomes of a pack that fails. It is halved until the run at fault stands alone.

The death of a worker is held against its pack only if the pack got no further than before, and the
node is still there. Pre-emption therefore never makes a run fail.
"""

from collections import Counter
from dataclasses import dataclass, field

from privtune.cluster.deaths import DeathsByWork, DeathStreak
from privtune.core.environment import seconds_from_environment
from privtune.core.errors import PrivtuneError
from privtune.models.config import Run
from privtune.search.execution.messages import PackReport, WorkerLost

MAX_DEATHS = 3
"""How many workers in a row a run may take down on its own before it counts as failed."""
_DEATHS_BEFORE_HALVING = 2
_CHECKPOINT_SECONDS = 60
_CHECKPOINT_SPEEDUP = 4
"""Each loss makes a run's checkpoints this many times as frequent, so that it still gets to its end
on workers that live for less than the usual interval."""


@dataclass
class Attempt:
    """One try at a pack."""

    unfinished: list[Run]
    node_id: str | None = None
    """Known from the worker's first report. Until then the worker has not started."""
    environment: dict[str, str] = field(default_factory=dict)
    made_progress: bool = False


@dataclass(frozen=True)
class Decision:
    retry: list[list[Run]] = field(default_factory=list)
    """Groups of runs to train again, each apart from the others."""
    failed: dict[Run, str] = field(default_factory=dict)
    """The runs that are given up, each with its error."""


class RetryPolicy:
    """Follows each attempt, and decides about the runs that it leaves unfinished."""

    def __init__(self) -> None:
        self._checkpoint_seconds = seconds_from_environment(
            "PRIVTUNE_CHECKPOINT_SECONDS", _CHECKPOINT_SECONDS
        )
        self._furthest_epoch: Counter[Run] = Counter()
        self._losses: Counter[Run] = Counter()
        self._deaths = DeathsByWork()
        self._failed_starts = DeathStreak()

    def checkpoint_seconds(self, runs: list[Run]) -> float:
        losses = max(self._losses[run] for run in runs)
        return self._checkpoint_seconds * float(_CHECKPOINT_SPEEDUP) ** -losses

    def observe(self, attempt: Attempt, report: PackReport) -> None:
        """Bring an attempt up to date with its worker's report."""
        self._failed_starts.reset()
        attempt.node_id = report.node_id
        attempt.environment = report.environment

        ended = {result.run for result in report.ended}
        attempt.unfinished = [run for run in attempt.unfinished if run not in ended]
        for run in ended:
            del self._furthest_epoch[run]

        if ended or report.checkpoints:
            attempt.made_progress = True
        # Repeating the epochs of an earlier attempt is no progress. A run that always kills its
        # worker in the same epoch would otherwise be tried for ever.
        for run, (epochs, _) in report.running.items():
            if epochs > self._furthest_epoch[run]:
                self._furthest_epoch[run] = epochs
                attempt.made_progress = True

    def after_error(self, runs: list[Run], error: str) -> Decision:
        """Halve a pack that raised. A run that raises on its own has failed."""
        if len(runs) == 1:
            return Decision(failed={runs[0]: error})
        middle = len(runs) // 2
        return Decision(retry=[runs[:middle], runs[middle:]])

    def after_loss(self, attempt: Attempt, loss: WorkerLost, workers: int) -> Decision:
        """Try a pack again whose worker died, and treat repeated deaths as an error of the pack.

        Args:
            workers: how many there are. They may all fail to start at once.

        Raises:
            PrivtuneError: workers keep dying before they begin on any pack.
        """
        runs = attempt.unfinished
        if attempt.node_id is None:
            self._count_failed_start(loss, workers)
            return Decision(retry=[runs])

        self._losses.update(runs)
        if attempt.made_progress:
            self._deaths.forget(frozenset(runs))
            return Decision(retry=[runs])

        limit = MAX_DEATHS if len(runs) == 1 else _DEATHS_BEFORE_HALVING
        if not self._deaths.reaches(limit, frozenset(runs), attempt.node_id):
            return Decision(retry=[runs])
        error = f"its worker died {MAX_DEATHS} times with no progress: {loss.cause}"
        return self.after_error(runs, error)

    def _count_failed_start(self, loss: WorkerLost, workers: int) -> None:
        if self._failed_starts.add() > MAX_DEATHS * max(1, workers):
            raise PrivtuneError(
                f"Workers keep failing as they start: {loss.cause}\n"
                "Finished runs are kept, and the same command trains the rest."
            )
