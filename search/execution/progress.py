"""How far a search has come, and how long the rest will take."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from privtune.models.config import DirectConfig, Run
from privtune.models.training.protocol import Schedule

_USUAL_GAINS = 25
"""Epochs by which a run outlasts one that never improves, until finished runs tell better."""


@dataclass(frozen=True)
class Progress:
    """A moment of a running search."""

    runs_done: int
    runs_total: int
    """An estimate while a race or a time budget leaves it open."""
    fraction: float
    """Of the training that this call has to do."""
    seconds_left: float | None
    best: str | None
    """The name of the leading configuration."""
    best_mean: float | None
    best_seeds: int
    objective: str
    synthetic: bool


class Forecast:
    """Weighs the epochs done against those expected, each by its model's cost."""

    def __init__(self, costs: Mapping[Run, float]) -> None:
        self._costs = costs
        self._started: float | None = None
        self._done = self._done_at_start = 0.0
        self._running: dict[Run, tuple[int, int]] = {}
        self._waiting_work = sum(cost * _expected(run) for run, cost in costs.items())
        self._ended_epochs = self._ended_expected = 0

    def advance(self, run: Run, epochs: int, left: int) -> None:
        """Note that `run` has trained `epochs` and has at least `left` to go. 0 is its end."""
        cost, epochs = self._costs[run], max(1, epochs)  # a fit with no epochs counts as one
        if run not in self._running:
            self._waiting_work -= cost * _expected(run)
        self._done += cost * (epochs - self._running.get(run, (0, 0))[0])
        self._running[run] = epochs, max(left, _expected(run) - epochs)
        if left == 0:
            del self._running[run]
            self._ended_epochs += epochs
            self._ended_expected += _expected(run)

    def estimate(self) -> tuple[float, float | None]:
        """Return the fraction done and the seconds left."""
        if not self._done:
            return 0.0, None
        if self._started is None:  # from here, so that the start of the workers does not count
            self._started, self._done_at_start = time.monotonic(), self._done
        correction = self._ended_epochs / self._ended_expected if self._ended_expected else 1
        left = max(0.0, self._waiting_work) * correction
        left += sum(self._costs[run] * epochs for run, (_, epochs) in self._running.items())
        seconds, work = time.monotonic() - self._started, self._done - self._done_at_start
        return self._done / (
            self._done + left
        ), left * seconds / work if seconds > 2 and work else None


def _expected(run: Run) -> int:
    config = run.config
    if isinstance(config, DirectConfig):
        return 1
    return min(
        config.max_epochs, Schedule(config.lr, config.max_epochs).epochs_left() + _USUAL_GAINS
    )
