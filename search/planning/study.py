"""Optuna: the study that hands out configurations."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.results.store.objectives import direction
from privtune.search.planning.optuna_space import OptunaSpace
from privtune.search.planning.scores import Scores
from privtune.search.spec.definition import Spec
from privtune.search.spec.idle_keys import identity
from privtune.search.spec.space import config_id

_MAX_MISSES = 300
"""After this many draws in a row that bring nothing new, a space counts as used up."""
_MAX_TPE_MISSES = 3
"""After this many, the next configuration is drawn at random, since TPE keeps repeating itself."""


@dataclass(frozen=True)
class Proposal:
    """A configuration that the study has handed out."""

    config: Config
    params: Mapping[str, Any]
    """Its values under the names of `OptunaSpace`."""


class Study:
    """An Optuna study in which a trial is a configuration, scored by the mean over its runs.

    Optuna's own object is built anew from the scores for each round. So it never holds a stale
    trial, and what it proposes depends neither on the workers nor on any interruption.
    """

    def __init__(self, spec: Spec, examples: Examples, scores: Scores) -> None:
        self._spec = spec
        self._scores = scores
        self._space = OptunaSpace(spec.space, examples)

    def grid(self) -> list[Proposal]:
        """Return every configuration of a grid."""
        distributions = self._space.distributions
        proposals = []
        with quiet():
            study = create_study(self._spec, RandomSampler())
            # Optuna's own grid samplers raise on the last `tell`, so the grid is enqueued.
            for config in self._spec.space.configs.values():
                values = {k: value for k, value in config.values().items() if k in distributions}
                study.enqueue_trial(values)
                trial = study.ask({name: distributions[name] for name in values})
                proposals.append(Proposal(config, trial.params))
        return proposals

    def propose(self, count: int, earlier: Sequence[Proposal]) -> list[Proposal]:
        """Return `count` new configurations, or fewer if the space has no more."""
        generator = np.random.default_rng([self._spec.sampler_seed, len(earlier)])
        seed = int(generator.integers(2**31))
        seen = {identity(proposal.config) for proposal in earlier}
        proposals: list[Proposal] = []
        for baseline in self._baselines():
            if len(proposals) < count and identity(baseline) not in seen:
                seen.add(identity(baseline))
                proposals.append(self.adopt(baseline))
        misses = 0

        with quiet():
            random_sampler = RandomSampler(seed)
            sampler: BaseSampler = random_sampler
            study = create_study(self._spec, random_sampler)
            if self._spec.sampler == "tpe":
                sampler = TPESampler(seed=seed, multivariate=True, group=True, constant_liar=True)
                # TPE ignores a failed trial and would go on proposing its neighbours, so it is
                # told that such a trial was pruned.
                study.add_trials(self._trial(proposal, TrialState.PRUNED) for proposal in earlier)

            while len(proposals) < count and misses < _MAX_MISSES:
                study.sampler = sampler if misses < _MAX_TPE_MISSES else random_sampler
                trial = study.ask()
                config = self._space.draw(trial)
                if config is None or identity(config) in seen:
                    study.tell(trial, state=TrialState.FAIL)
                    misses += 1
                else:
                    seen.add(identity(config))
                    proposals.append(Proposal(config, trial.params))
                    misses = 0
        return proposals

    def _baselines(self) -> list[Config]:
        """Return what TPE begins with, whatever its seed. That takes at most half of the trials."""
        if self._spec.sampler != "tpe":
            return []
        trials = self._spec.trials
        return list(self._space.baselines())[: math.ceil(trials / 2) if trials else None]

    def adopt(self, config: Config) -> Proposal:
        """Return a configuration, such as one of an earlier spec, as if it had been drawn here."""
        return Proposal(config, self._space.params_of(config))

    def trials(self, proposals: Iterable[Proposal]) -> list[FrozenTrial]:
        """Return configurations with their scores, as the journal stores them."""
        return [self._trial(proposal, TrialState.FAIL) for proposal in proposals]

    def _trial(self, proposal: Proposal, state_without_score: TrialState) -> FrozenTrial:
        id_ = config_id(proposal.config)
        means = self._scores.mean(id_)
        if means is not None:
            state = TrialState.COMPLETE
        elif id_ in self._scores.pruned:
            state = TrialState.PRUNED
        else:
            state = state_without_score

        params = {
            name: value
            for name, value in proposal.params.items()
            if self._space.contains(name, value)
        }
        return optuna.trial.create_trial(
            state=state,
            # The scores negate what is minimised, while Optuna has a direction for that.
            values=None if means is None else np.abs(means).tolist(),
            params=params,
            distributions={name: self._space.distributions[name] for name in params},
            user_attrs={"configuration": self._spec.space.name_of(proposal.config)},
        )


def create_study(
    spec: Spec, sampler: BaseSampler | None = None, storage: BaseStorage | None = None
) -> optuna.Study:
    directions: list[Any] = [
        "maximize" if direction(name) > 0 else "minimize" for name in spec.objectives
    ]
    return optuna.create_study(
        study_name=spec.name, directions=directions, sampler=sampler, storage=storage
    )


@contextmanager
def quiet() -> Iterator[None]:
    """Keep Optuna's notices off the terminal."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for category in (optuna.exceptions.ExperimentalWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            yield
    finally:
        optuna.logging.set_verbosity(level)
