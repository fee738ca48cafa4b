"""How much of a round is done, and how long the rest will take."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from privtune.dataset.assignments import TRAIN
from privtune.models.config import DirectConfig, Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.protocol import make_schedule

_USUAL_EXTRA_EPOCHS = 25
"""By how many epochs a run outlasts one that never improves, until finished runs tell better."""
_MIN_SECONDS = 2
"""How long the speed is observed before a time is estimated from it."""
_COST_PER_SECOND = 8e9
"""How much of `Size.cost` one core gets through in a second. It was measured on `gnn`."""


def core_seconds(run: Run, examples: Examples) -> float:
    """Guess a run's time on one CPU core, before any speed has been observed."""
    work = run.config.size(examples).cost * len(examples.within(TRAIN)) * _expected_epochs(run)
    return work / _COST_PER_SECOND


class _Epochs(NamedTuple):
    done: int
    expected_to_come: int


class Forecast:
    """Compares the work done with the work expected. Work is epochs times their model's cost."""

    def __init__(self, cost_per_epoch: Mapping[Run, float]) -> None:
        self._cost = cost_per_epoch
        self._running: dict[Run, _Epochs] = {}
        self._work_done = 0.0
        self._work_waiting = sum(cost * _expected_epochs(run) for run, cost in self._cost.items())
        self._epochs_of_ended = 0
        self._epochs_expected_of_ended = 0
        self._timed_since: float | None = None
        self._work_before_timing = 0.0

    def advance(self, run: Run, epochs: int, epochs_left: int) -> None:
        """Note that `run` has trained `epochs`, and has at least `epochs_left` to go, or none."""
        cost = self._cost[run]
        expected = _expected_epochs(run)
        epochs = max(1, epochs)  # A fit with no epochs counts as one.

        before = self._running.pop(run, None)
        if before is None:
            self._work_waiting -= cost * expected
        self._work_done += cost * (epochs - (before.done if before else 0))

        if epochs_left:
            self._running[run] = _Epochs(epochs, max(epochs_left, expected - epochs))
        else:
            self._epochs_of_ended += epochs
            self._epochs_expected_of_ended += expected

    def estimate(self) -> tuple[float, float | None]:
        """Return the fraction done and, once the speed is known, the seconds left."""
        if not self._work_done:
            return 0.0, None
        # Timing begins with the first work done, so that the start of the workers does not count.
        if self._timed_since is None:
            self._timed_since = time.monotonic()
            self._work_before_timing = self._work_done

        work_left = self._work_left()
        fraction = self._work_done / (self._work_done + work_left)
        seconds = time.monotonic() - self._timed_since
        timed_work = self._work_done - self._work_before_timing
        if seconds <= _MIN_SECONDS or not timed_work:
            return fraction, None
        return fraction, work_left * seconds / timed_work

    def _work_left(self) -> float:
        waiting = max(0.0, self._work_waiting)
        # The runs that have ended show by what factor the expectation is off.
        if self._epochs_expected_of_ended:
            waiting *= self._epochs_of_ended / self._epochs_expected_of_ended
        running = (self._cost[run] * at.expected_to_come for run, at in self._running.items())
        return waiting + sum(running)


def _expected_epochs(run: Run) -> int:
    config = run.config
    if isinstance(config, DirectConfig):
        return 1
    without_improving = make_schedule(config).epochs_left()
    return min(config.max_epochs, without_improving + _USUAL_EXTRA_EPOCHS)
