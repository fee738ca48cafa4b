"""Optuna: the study that hands out configurations, and its copy in the search folder."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from privtune.core.files import replacing
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.search.spec.loading import Spec
from privtune.search.spec.objectives import PARAMETERS
from privtune.search.spec.ranges import Range
from privtune.search.spec.space import Block, config_id
from privtune.search.store.scores import Scores

_BLOCK = "block"
_ATTEMPTS = 300
"""Draws in a row that bring nothing new, after which a space counts as used up."""
_TPE_ATTEMPTS = 3
_MOST_CHOICES = 50
"""Optuna repeats all of a key's choices in each trial, so a grid's longer list of numbers is given
to it as their range."""


@dataclass(frozen=True)
class Proposal:
    config: Config
    params: Mapping[str, Any]
    """As Optuna names them. In a sampled union, `2.width` is the second block's width."""


class Study:
    """A trial is a configuration, and its values are the mean objectives over its runs.

    Optuna's study is built anew from the records for each round. So it never holds a stale trial,
    and what it proposes does not depend on the workers or on any interruption.
    """

    def __init__(self, spec: Spec, examples: Examples, scores: Scores) -> None:
        self._spec, self._examples, self._scores = spec, examples, scores
        self._directions: list[Any] = [
            "minimize" if o == PARAMETERS else "maximize" for o in spec.objectives
        ]
        space = spec.space
        if space.sampled:
            self._left_out: dict[str, dict[str, None]] = defaultdict(dict)
            usable = {n: self._usable(block) for n, block in enumerate(space.blocks, 1)}
            self._blocks = {n: block for n, block in usable.items() if block}
            for cause, parts in self._left_out.items():
                logging.getLogger("privtune").info("Left out %s, as %s.", ", ".join(parts), cause)
            choices = {_BLOCK: list(self._blocks)} | {
                self._name(n, key): b[key] for n, b in self._blocks.items() for key in b
            }
        else:
            points = [config.values() for config in space.configs.values()]
            choices = {k: _spanned([p[k] for p in points if k in p]) for k in space.keys}
        self._distributions = {name: _distribution(one) for name, one in choices.items()}

    def grid(self) -> list[Proposal]:
        """Return every configuration of a grid."""
        with _quiet():
            study, proposals = self._new(optuna.samplers.RandomSampler()), []
            # Optuna's own grid samplers raise on the last `tell`, so the grid is enqueued.
            for config in self._spec.space.configs.values():
                values = {k: v for k, v in config.values().items() if k in self._distributions}
                study.enqueue_trial(values)
                trial = study.ask({name: self._distributions[name] for name in values})
                proposals.append(Proposal(config, trial.params))
        return proposals

    def propose(self, count: int, earlier: Sequence[Proposal]) -> list[Proposal]:
        """Return `count` new configurations, or fewer if the space has no more."""
        seed = int(np.random.default_rng([self._spec.sampler_seed, len(earlier)]).integers(2**31))
        seen, proposals, attempts = {one.config for one in earlier}, list[Proposal](), 0
        with _quiet():
            sampler = chance = optuna.samplers.RandomSampler(seed)
            study = self._new(chance)
            if self._spec.sampler == "tpe":
                sampler = optuna.samplers.TPESampler(  # type: ignore[assignment]
                    seed=seed, multivariate=True, group=True, constant_liar=True
                )
                # TPE ignores a failed trial, and would go on proposing its neighbours.
                study.add_trials(self._trial(one, TrialState.PRUNED) for one in earlier)
            while len(proposals) < count and attempts < _ATTEMPTS:
                study.sampler = sampler if attempts < _TPE_ATTEMPTS else chance
                config = self._draw(trial := study.ask())
                if config is None or config in seen:
                    study.tell(trial, state=TrialState.FAIL)
                    attempts += 1
                else:
                    seen.add(config)
                    proposals.append(Proposal(config, trial.params))
                    attempts = 0
        return proposals

    def write(self, file: Path, proposals: Sequence[Proposal]) -> None:
        """Store the study as an Optuna journal."""
        with _quiet(), replacing(file) as scratch:
            backend = JournalFileBackend(str(scratch), JournalFileOpenLock(str(scratch)))
            study = self._new(optuna.samplers.RandomSampler(), JournalStorage(backend))
            study.set_metric_names(list(self._spec.objectives))
            study.add_trials(self._trial(one, TrialState.FAIL) for one in proposals)

    def _new(self, sampler: Any, storage: JournalStorage | None = None) -> optuna.Study:
        return optuna.create_study(
            study_name=self._spec.name,
            directions=self._directions,
            sampler=sampler,
            storage=storage,
        )

    def _trial(self, proposal: Proposal, without_score: TrialState) -> FrozenTrial:
        id_ = config_id(proposal.config)
        state, values = TrialState.PRUNED if id_ in self._scores.pruned else without_score, None
        if (means := self._scores.mean(id_)) is not None:
            state, values = TrialState.COMPLETE, np.abs(means).tolist()
        params = {n: value for n, value in proposal.params.items() if self._holds(n, value)}
        return optuna.trial.create_trial(
            state=state,
            values=values,
            params=params,
            distributions={name: self._distributions[name] for name in params},
            user_attrs={"configuration": self._spec.space.name_of(proposal.config)},
        )

    def _holds(self, name: str, value: object) -> bool:
        """A choice is gone if the photos that it needs are."""
        known = self._distributions.get(name)
        return known is not None and value in getattr(known, "choices", [value])

    def _draw(self, trial: optuna.Trial) -> Config | None:
        def choose(name: str, choices: list[Any] | Range) -> Any:
            if isinstance(choices, list):
                return trial.suggest_categorical(name, choices) if choices[1:] else choices[0]
            known: Any = self._distributions[name]
            suggest: Any = trial.suggest_int if type(choices.low) is int else trial.suggest_float
            return choices.tidy(
                suggest(name, known.low, known.high, log=known.log, step=known.step)
            )

        if not self._blocks:
            return None
        number, space = choose(_BLOCK, list(self._blocks)), self._spec.space
        block = self._blocks[number]
        values = {"model": choose(self._name(number, "model"), block["model"])}
        for key, choices in space.own(block, values["model"]).items():
            values[key] = choose(self._name(number, key), choices)
        try:
            config = space.config(values)
        except ValueError:  # keys that do not go together
            return None
        return None if config.features().lacking(self._examples) else config

    def _name(self, block: int, key: str) -> str:
        return f"{block}.{key}" if self._spec.space.blocks[1:] else key

    def _usable(self, block: Block) -> Block:
        """Return a block without the choices for which the dataset lacks the features."""
        able, unable = set[tuple[str, Any]](), dict[tuple[str, Any], str]()
        for config in self._spec.space.points(block):
            if lacking := config.features().lacking(self._examples):
                unable |= dict.fromkeys(config.values().items(), lacking)
            else:
                able.update(config.values().items())
        usable = Block()
        if not able:
            models = " and ".join(map(str, block["model"]))
            self._left_out[next(iter(unable.values()))][f"a block of {models}"] = None
            return usable
        for key, choices in block.items():
            out = [value for value in choices if (key, value) in unable.keys() - able]
            usable[key] = choices
            if out and isinstance(choices, list):
                self._left_out[unable[key, out[0]]] |= {f"{key}={value}": None for value in out}
                usable[key] = [value for value in choices if value not in out]
        return usable


def _spanned(values: list[Any]) -> list[Any] | Range:
    distinct = list(dict.fromkeys(values))
    if len(distinct) > _MOST_CHOICES and set(map(type, distinct)) in ({int}, {float}):
        return Range(min(distinct), max(distinct), log=False, step=None)
    return distinct


def _distribution(choices: list[Any] | Range) -> BaseDistribution:
    if isinstance(choices, list):
        return CategoricalDistribution(choices or [None])
    if isinstance(choices.low, int):
        return IntDistribution(choices.low, int(choices.high), choices.log, int(choices.step or 1))
    return FloatDistribution(choices.low, choices.high, choices.log, choices.step)


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for category in (optuna.exceptions.ExperimentalWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            yield
    finally:
        optuna.logging.set_verbosity(level)
