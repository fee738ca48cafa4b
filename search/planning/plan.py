"""Which runs a search wants, round after round."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Examples
from privtune.results.analysis import racing
from privtune.results.analysis.pareto import on_front
from privtune.results.store.folder import SearchFolder
from privtune.results.store.objectives import PARAMETERS
from privtune.search.planning.scores import Scores
from privtune.search.planning.study import Proposal, Study
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.resuming.checkpoints import id_of
from privtune.search.spec.definition import MAX_RUNS, Spec
from privtune.search.spec.membership import config_in
from privtune.search.spec.space import MAX_CONFIGURATIONS, config_id

Round = dict[Run, float]
"""Runs that can train at the same time, each with the score below which it is pruned."""

_NEVER_PRUNED = 0.0
_MAX_ADAPTIVE_ROUND = 16
"""The most configurations in a round that has to learn from the rounds before it."""
_SCREENING_SHARE = 0.65
"""The share of a race's time budget for new configurations. The rest buys the contenders seeds."""


class Plan:
    """Decides the rounds of a search. It trains nothing.

    Each round follows from the scores of the rounds before it, and only a sampler's proposals are
    stored. So a resumed search walks through the same rounds, and finds their runs done.

    A sampled search begins with the configurations of earlier specs that lie in its space. It
    learns from them, and they do not count as its `trials`.

    Attributes:
        proposals: every configuration so far.
        runs_to_come: about how many runs the rounds after the current one hold.
    """

    def __init__(
        self,
        spec: Spec,
        examples: Examples,
        folder: SearchFolder,
        scores: Scores,
        budget: TimeBudget,
    ) -> None:
        self._spec = spec
        self._examples = examples
        self._folder = folder
        self._scores = scores
        self._budget = budget
        self._study = Study(spec, examples, scores)
        self._races_over_seeds = spec.racing and len(spec.seeds) > 1
        self.proposals: list[Proposal] = []
        self.runs_to_come = 0

        history = folder.history()
        self._stage = history.current
        self._adopted = self._from_other_stages(history.stage.adopted if history.stage else [])
        self._guests = self._from_other_stages(history.scope.guests)

    def rounds(self) -> Iterator[Round]:
        """Yield the rounds. All of a round's results must be in the scores before the next."""
        batches = self._sampled_batches() if self._spec.space.sampled else self._grid_batches()
        for batch in batches:
            yield self._first_round_of(batch)

        if self._races_over_seeds:
            configs = {config_id(proposal.config): proposal.config for proposal in self.proposals}
            yield from self._race(configs)
        self.runs_to_come = 0

    def known_configs(self) -> list[Config]:
        """Return the configurations that the search wants before its sampler draws any more."""
        space = self._spec.space
        if not space.sampled:
            return list(space.configs.values())
        drawn = self._in_space(self._folder.proposals(self._stage))
        return [proposal.config for proposal in [*self._adopted, *drawn]]

    def draws_left(self) -> int | None:
        """Return how many configurations may still be drawn, or None if only time limits them."""
        if not self._spec.space.sampled:
            return 0
        if not self._spec.trials:
            return None
        return max(0, self._spec.trials - len(self._folder.proposals(self._stage)))

    def trials(self, only_ended: bool = False) -> list[FrozenTrial]:
        """Return every configuration so far with its score, for Optuna's journal.

        Args:
            only_ended: whether to leave out those that wait for a run of their first round.
        """
        proposals = self.proposals
        if only_ended:
            proposals = [proposal for proposal in proposals if self._has_ended(proposal.config)]
        return self._study.trials([*self._guests, *proposals])

    def _has_ended(self, config: Config) -> bool:
        return all(id_of(run) in self._scores.statuses for run in self._first_runs(config))

    def _first_runs(self, config: Config) -> list[Run]:
        return self._spec.runs(config, 1 if self._spec.racing else None)

    def _from_other_stages(self, config_ids: Sequence[str]) -> list[Proposal]:
        if not config_ids:
            return []
        values = {record.config_id: record.config for record in self._folder.stored_records()}
        space = self._spec.space
        return [
            self._study.adopt(space.stored_config(values[id_]))
            for id_ in config_ids
            if id_ in values
        ]

    @property
    def _drawn(self) -> int:
        """How many of the proposals so far are the search's own."""
        return len(self.proposals) - len(self._adopted)

    def _grid_batches(self) -> Iterator[list[Proposal]]:
        waiting = self._study.grid()
        if self._spec.racing:
            # The first pruning thresholds then come from all over the grid.
            random.Random(self._spec.sampler_seed).shuffle(waiting)

        total = len(waiting)
        while waiting:
            size = self._batch_size(total)
            yield waiting[:size]
            waiting = waiting[size:]

    def _sampled_batches(self) -> Iterator[list[Proposal]]:
        if self._adopted:
            yield self._adopted

        seconds_per_round = 0.0
        for number in itertools.count():
            batch = self._stored_batch(number) or self._new_batch(number, seconds_per_round)
            if not batch:
                return
            began = self._budget.spent
            yield batch
            seconds_per_round = self._budget.spent - began

    def _stored_batch(self, number: int) -> list[Proposal]:
        return self._in_space(self._folder.round(self._stage, number))

    def _in_space(self, entries: Iterable[dict[str, Any]]) -> list[Proposal]:
        """Return stored proposals, without any that the space does not hold.

        A folder that predates stages has such proposals if the user has edited its spec.yaml.
        """
        pairs = ((config_in(self._spec.space, one["config"]), one) for one in entries)
        return [Proposal(config, one["params"], one.get("from")) for config, one in pairs if config]

    def _new_batch(self, number: int, expected_seconds: float) -> list[Proposal]:
        """Ask the sampler for a round and store it. Return nothing once the budget is used up."""
        spec = self._spec
        seconds_allowed = self._budget.total * (_SCREENING_SHARE if spec.racing else 1)
        would_be_cut_off = self._budget.spent + expected_seconds >= seconds_allowed
        trials = spec.trials or min(MAX_CONFIGURATIONS, MAX_RUNS // spec.runs_per_config)
        count = min(self._batch_size(trials), trials - self._drawn)
        if would_be_cut_off or count <= 0:
            return []

        batch = self._study.propose(count, [*self._guests, *self.proposals])
        if batch:
            self._folder.add_round(self._stage, number, list(map(_as_stored, batch)))
        return batch

    def _batch_size(self, total: int) -> int:
        """Return how many of `total` configurations the next round takes."""
        spec = self._spec
        if spec.round_size:
            return spec.round_size

        adaptive_size = min(_MAX_ADAPTIVE_ROUND, max(4, math.ceil(total / 5)))
        if self._study.method.learns or (spec.time and spec.space.sampled):
            return adaptive_size
        if spec.racing:
            # Rounds double, since each new one changes the pruning thresholds less.
            return max(adaptive_size, self._drawn)
        return total

    def _first_round_of(self, batch: list[Proposal]) -> Round:
        """Return the runs of new configurations: one seed each in a race, and otherwise all."""
        configs = [proposal.config for proposal in batch]
        thresholds = self._pruning_thresholds(configs)
        self.proposals += batch
        self.runs_to_come = self._estimate_runs_to_come(len(batch))

        return {
            run: threshold
            for config, threshold in zip(configs, thresholds, strict=True)
            for run in self._first_runs(config)
        }

    def _estimate_runs_to_come(self, batch_size: int) -> int:
        spec = self._spec
        total = (spec.trials or 0) if spec.space.sampled else len(spec.space.configs)
        # With a time budget alone, the total is unknown, and one more round is assumed.
        configs_left = max(0, total - self._drawn) if total else batch_size
        if self._races_over_seeds:
            runs_of_the_race = total + 1
            return (configs_left + runs_of_the_race) * spec.folds
        return configs_left * spec.runs_per_config

    def _pruning_thresholds(self, configs: Sequence[Config]) -> list[float]:
        """Return the score below which each configuration's first run is pruned.

        During training, a run is watched by its balanced accuracy on one split, at a probability
        of one half. So it can be pruned only where it will also be judged by that.
        """
        spec = self._spec
        measures = [name for name in spec.objectives if name != PARAMETERS]
        if not spec.racing or spec.folds > 1 or measures != ["val_balanced_accuracy"]:
            return [_NEVER_PRUNED] * len(configs)

        earlier = [proposal.config for proposal in self.proposals]
        scores = np.array([self._first_seed_score(config) for config in earlier])
        sizes = np.array([self._compared_size(config) for config in earlier])

        thresholds = []
        for config in configs:
            if config.tune_threshold:
                thresholds.append(_NEVER_PRUNED)
            else:
                is_rival = ~np.isnan(scores) & (sizes <= self._compared_size(config))
                thresholds.append(racing.pruning_threshold(scores[is_rival]))
        return thresholds

    def _first_seed_score(self, config: Config) -> float:
        """Return 0 for a configuration that was pruned, and NaN for one that has no score."""
        id_ = config_id(config)
        if id_ in self._scores.pruned:
            return 0.0
        return float(self._scores.by_seed(id_, 1)[0, 0])

    def _compared_size(self, config: Config) -> float:
        """Return a model's weights where size is an objective, and otherwise 0.

        A model is only pruned against rivals that are no larger by this number.
        """
        if PARAMETERS not in self._spec.objectives or config.lacking(self._examples):
            return 0
        return config.size(self._examples).weights

    def _race(self, configs: dict[str, Config]) -> Iterator[Round]:
        """Give more seeds, stage by stage, to the configurations that may still be the best."""
        spec = self._spec
        contenders = list(configs)
        seeds_done = 1
        for seeds in racing.seeds_by_stage(len(spec.seeds)):
            contenders = self._survivors(contenders, seeds_done, entered=len(configs))
            if not contenders:
                break
            runs_if_all_survive = len(contenders) * (len(spec.seeds) - seeds) * spec.folds
            self.runs_to_come = 1 + runs_if_all_survive // 2
            yield self._unpruned_round((configs[id_] for id_ in contenders), seeds)
            seeds_done = seeds

        # The contenders' luck may wear off, so that one that dropped out leads again. It then gets
        # all the seeds too, because no configuration may win on fewer.
        with_all_seeds = set(contenders)
        while lacking_seeds := sorted(self._leaders(configs) - with_all_seeds):
            with_all_seeds.update(lacking_seeds)
            yield self._unpruned_round((configs[id_] for id_ in lacking_seeds), len(spec.seeds))

    def _survivors(self, contenders: list[str], seeds: int, entered: int) -> list[str]:
        tables = {id_: self._scores.by_seed(id_, seeds) for id_ in contenders}
        complete = {id_: table for id_, table in tables.items() if not np.isnan(table).any()}
        if not complete:
            return []
        goes_on = racing.survivors(np.array(list(complete.values())), entered)
        return list(itertools.compress(complete, goes_on))

    def _leaders(self, config_ids: Iterable[str]) -> set[str]:
        """Return the best configuration or, with several objectives, the Pareto front."""
        means = {id_: self._scores.mean(id_) for id_ in config_ids}
        scored = {id_: mean for id_, mean in means.items() if mean is not None}
        if not scored:
            return set()
        return set(itertools.compress(scored, on_front(np.array(list(scored.values())))))

    def _unpruned_round(self, configs: Iterable[Config], seeds: int) -> Round:
        return {run: _NEVER_PRUNED for config in configs for run in self._spec.runs(config, seeds)}


def _as_stored(proposal: Proposal) -> dict[str, Any]:
    stored = {"config": proposal.config.values(), "params": proposal.params}
    if proposal.origin:
        return stored | {"from": proposal.origin, "id": config_id(proposal.config)}
    return stored
