"""The packs that wait and those under way, and what becomes of one that fails."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Protocol

from privtune.core.errors import PrivtuneError
from privtune.models.config import Run
from privtune.search.execution.messages import PackReport, PackTask

_PATIENCE_SECONDS = 2
MAX_DEATHS = 3
"""Workers that a run may take down on its own before it counts as failed."""


class Work(Protocol):
    def next_packs(self) -> list[list[Run]]:
        """Return the packs of the next round, or none at the end."""

    def repack(self, runs: Iterable[Run]) -> list[list[Run]]:
        """Return packs for runs that were interrupted."""

    def order(self, pack: list[Run]) -> PackTask: ...

    def take(self, report: PackReport) -> None: ...

    def fail(self, run: Run, error: str) -> None: ...


class Dispatch:
    """A pack that raises, or loses its worker twice, is halved until the cause stands alone.

    Attributes:
        finished: whether the last round has ended.
    """

    def __init__(self, work: Work, workers: int) -> None:
        self._work, self._workers = work, workers
        self._waiting = deque(work.next_packs())
        self._under_way: dict[str, dict[Run, None]] = {}
        self._unheard: dict[str, float] = {}
        self._deaths: Counter[frozenset[Run]] = Counter()
        self._failed_starts = 0
        self.finished = not self._waiting

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def wants_worker(self) -> bool:
        """Also where a trial has not got one in a while, as when its node is gone."""
        oldest = next(iter(self._unheard.values()), math.inf)
        return bool(self._waiting) or time.monotonic() - oldest > _PATIENCE_SECONDS

    def is_busy(self, trial: str) -> bool:
        return trial in self._under_way

    def start(self, trial: str) -> PackTask:
        pack = self._waiting.popleft()
        self._under_way[trial] = dict.fromkeys(pack)
        self._unheard[trial] = time.monotonic()
        return self._work.order(pack)

    def reported(self, trial: str, report: PackReport) -> None:
        if (left := self._under_way.get(trial)) is None:
            return
        self._unheard.pop(trial, None)
        self._failed_starts = 0
        self._work.take(report)
        if report.fatal:
            raise PrivtuneError(report.error)
        for result in report.ended:
            del left[result.run]
        if report.error and left:
            self._narrow(list(left), report.error)
        if report.error or not left:
            self._close(trial)

    def died(self, trial: str, cause: str) -> None:
        """Take the loss of a trial's worker."""
        if (left := self._under_way.get(trial)) is None:
            return
        self._failed_starts += trial in self._unheard
        if self._failed_starts > MAX_DEATHS * self._workers:
            raise PrivtuneError(
                f"Workers keep failing as they start: {cause}\n"
                "Finished runs are kept, and the same command trains the rest."
            )
        runs = frozenset(left)
        self._deaths[runs] += trial not in self._unheard
        if self._deaths[runs] >= (MAX_DEATHS if len(runs) == 1 else 2):
            self._narrow(list(left), f"its worker died {MAX_DEATHS} times: {cause}")
        else:
            self._waiting.extendleft(self._work.repack(left))
        self._close(trial)

    def _narrow(self, runs: list[Run], error: str) -> None:
        if len(runs) == 1:
            self._work.fail(runs[0], error)
        else:
            for half in (runs[: len(runs) // 2], runs[len(runs) // 2 :]):
                self._waiting.extendleft(self._work.repack(half))

    def _close(self, trial: str) -> None:
        del self._under_way[trial]
        self._unheard.pop(trial, None)
        if not self._waiting and not self._under_way:
            self._waiting.extend(self._work.next_packs())
            self.finished = not self._waiting
