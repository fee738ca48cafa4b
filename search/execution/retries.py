"""What becomes of a pack that fails. It is halved until the run at fault stands alone."""

from collections import Counter
from dataclasses import dataclass, field

from privtune.core.errors import PrivtuneError
from privtune.models.config import Run
from privtune.search.execution.messages import WorkerLost

MAX_DEATHS = 3
"""How many workers a run may take down on its own before it counts as failed."""
_DEATHS_BEFORE_HALVING = 2


@dataclass(frozen=True)
class Decision:
    retry: list[list[Run]] = field(default_factory=list)
    """Groups of runs to train again, each apart from the others."""
    failed: dict[Run, str] = field(default_factory=dict)
    """The runs that are given up, each with its error."""


class RetryPolicy:
    """Decides about the runs that a pack left unfinished.

    Args:
        workers: how many train at a time. They may all fail to start at once.
    """

    def __init__(self, workers: int) -> None:
        self._max_failed_starts = MAX_DEATHS * workers
        self._failed_starts = 0
        self._deaths: Counter[frozenset[Run]] = Counter()

    def note_report(self) -> None:
        """Take note that a worker has reported, which shows that workers can start."""
        self._failed_starts = 0

    def after_error(self, runs: list[Run], error: str) -> Decision:
        """Halve a pack that raised. A run that raises on its own has failed."""
        if len(runs) == 1:
            return Decision(failed={runs[0]: error})
        middle = len(runs) // 2
        return Decision(retry=[runs[:middle], runs[middle:]])

    def after_loss(self, runs: list[Run], loss: WorkerLost) -> Decision:
        """Try a pack again whose worker died, and treat repeated deaths as an error of the pack.

        Raises:
            PrivtuneError: workers keep dying before they begin on any pack.
        """
        if not loss.had_started:
            self._failed_starts += 1
            if self._failed_starts > self._max_failed_starts:
                raise PrivtuneError(
                    f"Workers keep failing as they start: {loss.cause}\n"
                    "Finished runs are kept, and the same command trains the rest."
                )
            return Decision(retry=[runs])

        pack = frozenset(runs)
        self._deaths[pack] += 1
        limit = MAX_DEATHS if len(runs) == 1 else _DEATHS_BEFORE_HALVING
        if self._deaths[pack] < limit:
            return Decision(retry=[runs])
        return self.after_error(runs, f"its worker died {MAX_DEATHS} times: {loss.cause}")
