"""A running search at one moment. Nothing of it is stored: it goes from the workers to MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from privtune.results.store.records import run_id

CURVE_POINTS = 16
"""The most points that are sent of a curve at once, because points are most of MLflow's work."""
LIVE_SECONDS = 3.0
"""How long a run trains before it is shown. A shorter one is logged once, when it has ended."""
MAX_LIVE_RUNS = 100
"""The most runs in training that are shown at a time, which is one page of MLflow's table."""

Points = dict[int, dict[str, float]]
"""The value of each curve, by the epoch."""


@dataclass(frozen=True)
class LiveRun:
    """A run in training. Its fields are those that its `Record` will have."""

    config_id: str
    name: str
    config: dict[str, Any]
    seed: int
    fold: int
    repeat: int
    started_at: float
    points: Points

    @property
    def id(self) -> str:
        return run_id(self.config_id, self.seed, self.fold, self.repeat)


@dataclass(frozen=True)
class LiveSearch:
    progress: str
    """How far the search is, in the words of the terminal."""
    figures: dict[str, float]
    """The same as numbers, with the best mean so far."""
    runs: list[LiveRun]


def thinned(curves: Mapping[str, Sequence[float]], best_epoch: int | None) -> Points:
    """Return each curve at the best epoch, and at even steps from the first to the last."""
    points: Points = {}
    steps = CURVE_POINTS - 2
    for name, values in curves.items():
        if not values:
            continue
        epochs = {1 + (len(values) - 1) * step // steps for step in range(steps + 1)}
        epochs.add(best_epoch or 1)
        for epoch in epochs:
            points.setdefault(epoch, {})[name] = values[epoch - 1]
    return points
