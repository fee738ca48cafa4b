"""Which runs a search wants, round after round."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np

from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Examples
from privtune.search.planning import racing
from privtune.search.planning.study import Proposal, Study
from privtune.search.planning.time_budget import Clock
from privtune.search.spec.loading import MAX_RUNS, Spec
from privtune.search.spec.objectives import PARAMETERS
from privtune.search.spec.space import MAX_CONFIGURATIONS, config_id
from privtune.search.stats.pareto import on_front
from privtune.search.store.folder import SearchFolder
from privtune.search.store.scores import Scores

Round = dict[Run, float]
"""Runs that can train at the same time, each with the bar below which it is pruned."""

_ROUND_SIZE = 16
_SCREENING_SHARE = 0.65
"""Of a time budget. The rest is for the contenders' seeds."""


class Plan:
    """Each round follows from the scores of those before it, and only proposals are stored. So a
    resumed search walks through the same rounds, and finds their runs done.

    Attributes:
        proposals: every configuration so far.
        to_come: about how many runs the rounds after the current one hold.
    """

    def __init__(
        self, spec: Spec, examples: Examples, folder: SearchFolder, scores: Scores, clock: Clock
    ) -> None:
        self._spec, self._examples, self._folder = spec, examples, folder
        self._scores, self._clock = scores, clock
        self.study = Study(spec, examples, scores)
        self.proposals: list[Proposal] = []
        self.to_come = 0

    def rounds(self) -> Iterator[Round]:
        """The caller puts all of a round's outcomes into the scores before it takes the next."""
        spec = self._spec
        races = spec.racing and len(spec.seeds) > 1
        total = (spec.trials or 0) if spec.space.sampled else len(spec.space.configs)
        for batch in self._sampled() if spec.space.sampled else self._grid():
            configs = [proposal.config for proposal in batch]
            bars = self._bars(configs)
            self.proposals += batch
            left = max(total - len(self.proposals), 0 if total else len(batch))
            self.to_come = (left + total + 1) * spec.folds if races else left * spec.runs_per_config
            yield {
                run: bar
                for config, bar in zip(configs, bars, strict=True)
                for run in spec.runs(config, 1 if spec.racing else None)
            }
        if races:
            yield from self._race({config_id(p.config): p.config for p in self.proposals})
        self.to_come = 0

    def _grid(self) -> Iterator[list[Proposal]]:
        waiting = self.study.grid()
        if self._spec.racing:  # so that the first bars come from all over the grid
            random.Random(self._spec.sampler_seed).shuffle(waiting)
        total = len(waiting)
        while waiting:
            size = self._size(total)
            yield waiting[:size]
            waiting = waiting[size:]

    def _sampled(self) -> Iterator[list[Proposal]]:
        spec, clock, seconds = self._spec, self._clock, 0.0
        most = spec.trials or min(MAX_CONFIGURATIONS, MAX_RUNS // spec.runs_per_config)
        for number in itertools.count():
            stored = self._folder.round(number)
            batch = [Proposal(spec.space.config(one["config"]), one["params"]) for one in stored]
            if not batch:
                # A round that would be cut off is not begun.
                if clock.spent + seconds >= clock.budget * (_SCREENING_SHARE if spec.racing else 1):
                    return
                count = min(self._size(most), most - len(self.proposals))
                if count <= 0 or not (batch := self.study.propose(count, self.proposals)):
                    return
                stored = [{"config": p.config.values(), "params": p.params} for p in batch]
                self._folder.add_round(number, stored)
            began = clock.spent
            yield batch
            seconds = clock.spent - began

    def _size(self, total: int) -> int:
        """Return how many configurations the next round takes."""
        spec = self._spec
        if spec.round_size:
            return spec.round_size
        small = min(_ROUND_SIZE, max(4, math.ceil(total / 5)))
        if spec.sampler == "tpe" or (spec.time and spec.space.sampled):
            return small
        return max(small, len(self.proposals)) if spec.racing else total

    def _bars(self, configs: Sequence[Config]) -> list[float]:
        """A run is watched by its balanced accuracy at a threshold of a half, on one split. So it
        has a bar only where that is what it will be judged by."""
        spec = self._spec
        judged = [name for name in spec.objectives if name != PARAMETERS]
        if not spec.racing or spec.folds > 1 or judged != ["val_balanced_accuracy"]:
            return [0.0] * len(configs)
        scores, sizes = [], []
        for proposal in self.proposals:
            id_ = config_id(proposal.config)
            score = 0.0 if id_ in self._scores.pruned else self._scores.by_seed(id_, 1)[0, 0]
            if not math.isnan(score):
                scores.append(score)
                sizes.append(self._bulk(proposal.config))
        return [
            0.0
            if config.tune_threshold
            else racing.bar(np.array(scores)[np.array(sizes) <= self._bulk(config)])
            for config in configs
        ]

    def _bulk(self, config: Config) -> float:
        """Where size is an objective, a model's rivals are those that are no larger."""
        if PARAMETERS not in self._spec.objectives or config.features().lacking(self._examples):
            return 0
        return config.size(self._examples).weights

    def _race(self, configs: dict[str, Config]) -> Iterator[Round]:
        spec, scores = self._spec, self._scores
        contenders, had = list(configs), 1
        for seeds in racing.stages(len(spec.seeds)):
            table = {id_: scores.by_seed(id_, had) for id_ in contenders}
            if not (table := {id_: t for id_, t in table.items() if not np.isnan(t).any()}):
                contenders = []
                break
            going_on = racing.survivors(np.array(list(table.values())), len(configs))
            contenders, had = list(itertools.compress(table, going_on)), seeds
            self.to_come = 1 + len(contenders) * (len(spec.seeds) - seeds) * spec.folds // 2
            yield {run: 0.0 for id_ in contenders for run in spec.runs(configs[id_], seeds)}

        # The contenders' luck may wear off. No configuration wins on fewer seeds than they had.
        complete = set(contenders)
        while means := {i: mean for i in configs if (mean := scores.mean(i)) is not None}:
            leaders = set(itertools.compress(means, on_front(np.array(list(means.values())))))
            if not (behind := sorted(leaders - complete)):
                break
            complete |= leaders
            yield {run: 0.0 for id_ in behind for run in spec.runs(configs[id_])}
