"""The Optuna study that hands out configurations and is told their scores."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState

from privtune.models.config import Config
from privtune.search.records import Record
from privtune.search.spec import Spec


@dataclass(frozen=True)
class Leader:
    """The configuration with the best mean objective."""

    name: str
    mean: float
    seeds: int
    """How many finished runs the mean is over."""


class Study:
    """A trial is a configuration, and its value is the mean objective over its seeds.

    The study is built anew from the records at each start, so it never holds a stale trial.
    """

    def __init__(self, spec: Spec) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._spec = spec
        self._study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.RandomSampler()
        )
        self._trials: dict[str, int] = {}
        self._scores: dict[str, list[float | None]] = defaultdict(list)
        self._distributions = {
            key: CategoricalDistribution(values) for key, values in spec.space.choices.items()
        }
        self.leader: Leader | None = None

    def ask(self) -> Iterator[tuple[str, Config]]:
        """Yield each configuration of the grid with its id."""
        configs = self._spec.space.configs
        # Optuna's own grid samplers raise on the last `tell`, so the grid is enqueued.
        for id_, config in configs.items():
            values = {k: v for k, v in config.values().items() if k in self._distributions}
            self._study.enqueue_trial(values, user_attrs={"config_id": id_})
            trial = self._study.ask({k: self._distributions[k] for k in values})
            asked = trial.user_attrs["config_id"]
            self._trials[asked] = trial.number
            yield asked, configs[asked]

    def tell(self, record: Record) -> None:
        """Take a run's outcome. With its configuration's last one, the trial ends."""
        if record.repeat:
            return
        scores = self._scores[record.config_id]
        scores.append(record.metrics().get(self._spec.objective))
        finished = [score for score in scores if score is not None]
        mean = statistics.fmean(finished) if finished else None
        if len(scores) == len(self._spec.seeds):
            state = TrialState.FAIL if mean is None else TrialState.COMPLETE
            self._study.tell(self._trials[record.config_id], mean, state)
        if mean is not None:
            self._consider(Leader(record.name, mean, len(finished)))

    def _consider(self, candidate: Leader) -> None:
        # A mean over more seeds comes first: one lucky seed would lead otherwise.
        best = self.leader
        if best is None or (candidate.seeds, candidate.mean) > (best.seeds, best.mean):
            self.leader = candidate
