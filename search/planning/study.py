"""Optuna: the study that hands out configurations."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import optuna
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler, RandomSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from privtune.core.errors import InputError
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.results.store.objectives import direction
from privtune.search.planning.flat_space import FlatSpace
from privtune.search.planning.optuna_space import OptunaSpace
from privtune.search.planning.samplers import method_of
from privtune.search.planning.scores import Scores
from privtune.search.spec.definition import Spec
from privtune.search.spec.idle_keys import identity
from privtune.search.spec.membership import config_in
from privtune.search.spec.space import config_id

_MAX_MISSES = 300
"""After this many draws in a row that bring nothing new, a space counts as used up."""
_MAX_SAMPLERS_MISSES = 3
"""After this many, the next one is drawn at random, since a sampler may keep repeating itself."""


@dataclass(frozen=True)
class Proposal:
    """A configuration that the study has handed out."""

    config: Config
    params: Mapping[str, Any]
    """Its values under the names of `OptunaSpace`."""
    origin: str | None = None
    """The earlier search that it comes from, if any."""


class Study:
    """An Optuna study in which a trial is a configuration, scored by the mean over its runs.

    Optuna's own object is built anew from the scores for each round. So it never holds a stale
    trial, and what it proposes depends neither on the workers nor on any interruption. Only a
    user's own sampler keeps its study for a whole call, because its state cannot be rebuilt.
    """

    def __init__(self, spec: Spec, examples: Examples, scores: Scores) -> None:
        self._spec = spec
        self._scores = scores
        self._examples = examples
        self._space = OptunaSpace(spec.space, examples)
        self.method = method_of(spec)
        self._flat: FlatSpace | None = None
        if self.method.needs_one_space:
            self._flat = FlatSpace(self._space.distributions, self.method.needs_numbers)
        self._study: optuna.Study | None = None
        self._told = 0
        self._running: dict[str, optuna.Trial] = {}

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
        for given in self._openings():
            if len(proposals) < count and identity(given.config) not in seen:
                seen.add(identity(given.config))
                proposals.append(given)
        misses = 0

        with quiet(), self._refusing():
            study = self._study_after(earlier, seed)
            sampler = study.sampler
            random_sampler = sampler if type(sampler) is RandomSampler else RandomSampler(seed)
            while len(proposals) < count and misses < _MAX_MISSES:
                study.sampler = sampler if misses < _MAX_SAMPLERS_MISSES else random_sampler
                trial, config, params = self._draw(study)
                if config is None or identity(config) in seen:
                    _tell(study, trial, None, TrialState.FAIL)
                    misses += 1
                else:
                    seen.add(identity(config))
                    proposals.append(Proposal(config, params))
                    self._running[config_id(config)] = trial
                    if self.method.needs_a_liar:
                        _tell_a_lie(study, trial)
                    misses = 0
            study.sampler = sampler
        return proposals

    def _draw(self, study: optuna.Study) -> tuple[optuna.Trial, Config | None, dict[str, Any]]:
        """Return a new trial, which stays running so that the next ones keep away from it."""
        if self._flat is None:
            trial = study.ask()
            return trial, self._space.draw(trial), trial.params
        trial = study.ask(self._flat.distributions)
        # The parameters that have no effect are kept too. A sampler that never learnt how they
        # did would try them again and again.
        params = self._flat.natural(trial.params)
        return trial, self._space.draw(optuna.trial.FixedTrial(params)), params

    def _study_after(self, earlier: Sequence[Proposal], seed: int) -> optuna.Study:
        """Return a study that knows how the earlier configurations did."""
        method = self.method
        if self._study is None or self._spec.own_sampler is None:
            # A sequence such as Sobol's must be the same one in every round.
            seed = (
                self._spec.sampler_seed if method.counts_its_draws and not method.learns else seed
            )
            given = sum(proposal.origin is not None for proposal in earlier)
            self._study = create_study(self._spec, method.make(seed, given))
            self._told, self._running = 0, {}
            if not method.learns and not method.counts_its_draws:
                return self._study

        study = self._study
        for proposal in earlier[self._told :]:
            # TPE ignores a failed trial and would go on proposing its neighbours, so it is told
            # that such a trial was pruned.
            past = self._trial(proposal, TrialState.PRUNED, self._flat)
            if trial := self._running.pop(config_id(proposal.config), None):
                _tell(study, trial, past.values, past.state)
            elif method.counts_its_draws and proposal.origin is None:
                study.enqueue_trial(past.params)
                trial = study.ask(past.distributions)
                if trial.number:  # A study's first trial is drawn at random.
                    _ = trial.relative_params  # This makes the sampler draw, and so move on.
                _tell(study, trial, past.values, past.state)
            else:
                study.add_trial(past)
        self._told = len(earlier)
        return study

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """Pass on why a user's own sampler cannot serve the space."""
        try:
            yield
        except (ValueError, NotImplementedError) as error:
            if self._spec.own_sampler is None:
                raise
            name = type(self._spec.own_sampler).__name__
            raise InputError(f"The sampler {name} cannot serve this search: {error}") from error

    def _openings(self) -> Iterator[Proposal]:
        """Yield what is tried before any draw: earlier searches' leaders, and then baselines."""
        for start in self._spec.start_with:
            config = config_in(self._spec.space, start.config)
            if config and not config.lacking(self._examples):
                yield replace(self.adopt(config), origin=start.search)
        if self.method.learns and self._spec.own_sampler is None:
            trials = self._spec.trials
            baselines = list(self._space.baselines())
            yield from map(self.adopt, baselines[: math.ceil(trials / 2) if trials else None])

    def adopt(self, config: Config) -> Proposal:
        """Return a configuration, such as one of an earlier spec, as if it had been drawn here."""
        return Proposal(config, self._space.params_of(config))

    def trials(self, proposals: Iterable[Proposal]) -> list[FrozenTrial]:
        """Return configurations with their scores, as the journal stores them."""
        if self._flat:
            proposals = [self.adopt(proposal.config) for proposal in proposals]
        return [self._trial(proposal, TrialState.FAIL) for proposal in proposals]

    def _trial(
        self, proposal: Proposal, state_without_score: TrialState, flat: FlatSpace | None = None
    ) -> FrozenTrial:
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
        params = flat.flat(params) if flat else params
        # The scores negate what is minimised, while Optuna has a direction for that.
        signs = [direction(name) for name in self._spec.objectives]
        return optuna.trial.create_trial(
            state=state,
            values=None if means is None else (signs * means).tolist(),
            params=params,
            distributions={name: (flat or self._space).distributions[name] for name in params},
            user_attrs={"configuration": self._spec.space.name_of(proposal.config)},
        )


def _tell(
    study: optuna.Study, trial: optuna.Trial, values: list[float] | None, state: TrialState
) -> None:
    # Optuna's grid samplers end a study after their last trial, which raises outside `optimize`.
    is_grid = isinstance(study.sampler, GridSampler | BruteForceSampler)
    with suppress(RuntimeError) if is_grid else nullcontext():
        study.tell(trial, values, state)


def _tell_a_lie(study: optuna.Study, trial: optuna.Trial) -> None:
    """Give a trial the median score, so that the rest of its round goes elsewhere."""
    if known := [one.values for one in study.get_trials(False, [TrialState.COMPLETE])]:
        study.tell(trial, np.median(known, axis=0).tolist())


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
