"""Telling the caller how far a search has come."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from privtune.cluster.progress import JobProgress, time_left
from privtune.core.words import counted
from privtune.models.inputs.examples import Examples
from privtune.results.report.text import with_unit
from privtune.search.execution.forecast import Forecast
from privtune.search.execution.messages import PackReport
from privtune.search.execution.run_store import RunStore
from privtune.search.planning.plan import Plan, Round
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.definition import Spec


@dataclass(frozen=True)
class Progress:
    """A moment of a running search."""

    runs_done: int
    runs_total: int
    """An estimate, while a race or a time budget leaves the total open."""
    fraction: float
    """The share that is done of the training that this call has to do."""
    seconds_left: float | None
    best: str | None
    """The name of the leading configuration."""
    best_mean: float | None
    best_seeds: int
    objective: str
    synthetic: bool


def search_status(progress: Progress, has_ended: bool = False) -> JobProgress:
    """Put a search's progress into the words that the terminal and a notebook show."""
    count = f"{progress.runs_done}/{progress.runs_total} runs"
    if progress.synthetic:
        count += " on synthetic data"

    if progress.runs_done == progress.runs_total:
        state = "all trained"
    elif has_ended:
        state = "ended early"
    elif progress.seconds_left is None:
        state = "starting"
    else:
        state = f"{progress.fraction:.0%} of the work, {time_left(progress.seconds_left)}"
    lines = [f"{count}, {state}."]

    if progress.best_mean is not None:
        score = f"{progress.objective} {with_unit(progress.best_mean, progress.objective)}"
        seeds = counted(progress.best_seeds, "seed")
        lines.append(f"Best so far: {progress.best}, {score} over {seeds}.")
    return JobProgress(progress.runs_done, progress.runs_total, progress.fraction, lines)


class ProgressMeter:
    """Makes a `Progress` after each report. It only reads the plan, the store and the budget.

    Attributes:
        latest: the last one that it has made, if any.
    """

    def __init__(
        self,
        spec: Spec,
        examples: Examples,
        plan: Plan,
        store: RunStore,
        budget: TimeBudget,
        *,
        synthetic: bool,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self._spec = spec
        self._examples = examples
        self._plan = plan
        self._store = store
        self._budget = budget
        self._synthetic = synthetic
        self._on_progress = on_progress
        self._began = time.monotonic()
        self._forecast = Forecast({})
        self._runs_left_in_round = 0
        self.latest: Progress | None = None

    @property
    def runs_left(self) -> int:
        return self._runs_left_in_round + self._plan.runs_to_come

    def begin_round(self, round_: Round) -> None:
        self._forecast = Forecast({run: run.config.size(self._examples).cost for run in round_})
        self._runs_left_in_round = len(round_)
        self.show()

    def advance(self, report: PackReport) -> None:
        for result in report.ended:
            self._forecast.advance(result.run, result.epochs, epochs_left=0)
        for run, (epochs, epochs_left) in report.running.items():
            self._forecast.advance(run, epochs, epochs_left)
        self._runs_left_in_round -= len(report.ended)
        self.show()

    def show(self) -> None:
        runs_done = len(self._store.scores.statuses)
        runs_left = self.runs_left
        if self._plan.runs_to_come or self._spec.time:
            fraction, seconds_left = self._estimate_over_rounds(runs_left)
        else:
            fraction, seconds_left = self._forecast.estimate()

        leader = self._store.scores.leader()
        self.latest = Progress(
            runs_done=runs_done,
            runs_total=runs_done + runs_left,
            fraction=fraction,
            seconds_left=seconds_left,
            best=leader.name if leader else None,
            best_mean=leader.mean if leader else None,
            best_seeds=leader.seeds if leader else 0,
            objective=self._spec.objective,
            synthetic=self._synthetic,
        )
        if self._on_progress is not None:
            self._on_progress(self.latest)

    def _estimate_over_rounds(self, runs_left: int) -> tuple[float, float | None]:
        """Return the fraction done and the seconds left, if runs cost what they did so far."""
        spent = time.monotonic() - self._began
        only_time_ends_it = self._spec.space.sampled and not self._spec.trials
        if only_time_ends_it:
            seconds_left = self._budget.left
        elif self._store.trained:
            seconds_left = min(spent / self._store.trained * runs_left, self._budget.left)
        else:
            return 0.0, None
        return spent / (spent + seconds_left), seconds_left
