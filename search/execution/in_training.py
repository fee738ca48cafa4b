"""The runs that are in training, for those who follow a search in MLflow."""

import time

from privtune.models.config import Run
from privtune.results.store.live import LIVE_SECONDS, MAX_LIVE_RUNS, LiveRun, Points
from privtune.search.execution.messages import PackReport
from privtune.search.spec.definition import Spec
from privtune.search.spec.space import config_id


class RunsInTraining:
    """The driver tells it of each report, and another thread asks it for the `longest`."""

    def __init__(self, spec: Spec) -> None:
        self._space = spec.space
        self._runs: dict[Run, tuple[float, Points]] = {}

    def advance(self, report: PackReport) -> None:
        for run, points in report.curves.items():
            started_at = self._runs[run][0] if run in self._runs else time.time()
            self._runs[run] = (started_at, points)
        for result in report.ended:
            self._runs.pop(result.run, None)

    def clear(self) -> None:
        self._runs = {}

    def longest(self) -> list[LiveRun]:
        """Return the runs that have trained for the longest time, if that is some seconds."""
        oldest_first = list(self._runs.copy().items())[:MAX_LIVE_RUNS]
        return [
            LiveRun(
                config_id=config_id(run.config),
                name=self._space.name_of(run.config),
                config=run.config.values(),
                seed=run.seed,
                fold=run.fold,
                repeat=run.repeat,
                started_at=started_at,
                points=points,
            )
            for run, (started_at, points) in oldest_first
            if time.time() - started_at >= LIVE_SECONDS
        ]
