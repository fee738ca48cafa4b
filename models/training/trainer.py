"""The one training loop: it takes any pack through the protocol."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import nn

from privtune.models.config import Config, DirectConfig, Run
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs, prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.numerics import repeatable
from privtune.models.training.pack import Pack, PacksInTurn, initial_module
from privtune.models.training.packing import make_pack
from privtune.models.training.protocol import (
    BALANCED_ACCURACY,
    LOSS,
    TRAIN_LOSS,
    Schedule,
    Scores,
    make_schedule,
)
from privtune.models.training.results import Result
from privtune.models.training.validation import Validation


class Training:
    """A pack on its way through the protocol, an epoch at a time.

    Args:
        runs: runs with the same inputs, such as those of one of `plan_packs`.
        backend: the one to use in place of the fastest. A run that it cannot serve trains plainly.
        prune_below: the validation balanced accuracy that a run must reach, or else be pruned.
        inputs: what `prepare` gives for these runs, if it is at hand.
        resumed: a checkpoint for every run, all of the same epoch, to go on from.

    Attributes:
        schedules: the schedules of the runs that have not ended.
        backend: what trains them.
        notice: a sentence for the user, if they train more slowly than the device would allow.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        examples: Examples,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        *,
        backend: Backend | None = None,
        prune_below: Mapping[Run, float] | None = None,
        inputs: Inputs | None = None,
        resumed: Mapping[Run, Checkpoint] | None = None,
    ) -> None:
        if len({run.reading for run in runs}) != 1:
            raise ValueError("these runs cannot share a pack")
        config = runs[0].config
        device = torch.device(device)
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._inputs = inputs or prepare(
            config.features(), examples.above(config.confidence_threshold)
        )
        self._validation = Validation(self._inputs, self._like)
        self._results = {run: Result(run) for run in runs}
        self._deadline = time.monotonic() + 3600 * config.max_hours
        self._epoch = 0
        self._prune_below = prune_below or {}
        self.schedules = {run: make_schedule(run.config) for run in runs}

        with repeatable(device):
            self._modules = {run: initial_module(run, self._inputs).to(dtype) for run in runs}
        if resumed:
            for run, checkpoint in resumed.items():
                self._restore(run, checkpoint)
        else:
            self._pretrain(examples)

        self._pack: Pack | None = None
        if not isinstance(config, DirectConfig):
            with repeatable(device):
                self._pack = make_pack(self._modules, examples, self._inputs, self._like, backend)
        self.backend: Backend = self._pack.backend if self._pack else "plain"
        self.notice = self._pack.notice if self._pack else None
        if isinstance(self._pack, PacksInTurn):
            self._deadline += 3600 * config.max_hours * (len(self._pack.packs) - 1)
        if resumed and self._pack:
            for member, run in enumerate(self._pack.runs):
                self._pack.resume(member, resumed[run].optimiser)

    def so_far(self, run: Run) -> Result:
        """Return what an unfinished run has reached, which is its curves and its best epoch."""
        return self._results[run]

    def checkpoints(self) -> Iterator[tuple[Run, Checkpoint]]:
        """Yield what each unfinished run needs to go on, in any pack, as if it never stopped."""
        if self._pack is None or not self.schedules:
            return
        for member, run in enumerate(self._pack.runs):
            checkpoint = Checkpoint(
                schedule=self.schedules[run].state_dict(),
                curves=self._results[run].curves,
                best=self._results[run].weights,
                weights=self._pack.weights(member),
                optimiser=self._pack.optimiser(member),
            )
            yield run, checkpoint

    def epoch(self) -> list[Result]:
        """Train one more epoch, and return the runs that ended with it."""
        with repeatable(self._like.device):
            pack = self._pack
            if pack is None:
                return [self._fit(run, module) for run, module in self._modules.items()]

            self._epoch += 1
            rates = [self.schedules[run].lr for run in pack.runs]
            losses = pack.train_epoch(self._epoch, rates)

            ended = []
            for member, scores in enumerate(self._validation.score(pack, losses)):
                was_last = self._record_epoch(pack, member, scores)
                if was_last:
                    ended.append(self._finish(pack.runs[member]))

            if ended and self.schedules:
                pack.keep([member for member, run in enumerate(pack.runs) if run in self.schedules])
            return ended

    def _restore(self, run: Run, checkpoint: Checkpoint) -> None:
        """Take over all of a checkpoint but the optimiser's state, which needs the pack."""
        self._modules[run].load_state_dict(checkpoint.weights)
        schedule = self.schedules[run]
        schedule.load_state_dict(checkpoint.schedule)
        self._epoch = schedule.epochs
        self._results[run] = Result(
            run, self._epoch, schedule.best_epoch, curves=checkpoint.curves, weights=checkpoint.best
        )

    def _pretrain(self, examples: Examples) -> None:
        """Train each run's prerequisite with its seed, and hand the weights over."""
        waiting: dict[Config, list[Run]] = defaultdict(list)
        for run in self._modules:
            if prerequisite := run.config.prerequisite():
                waiting[prerequisite].append(run)
        for config, runs in waiting.items():
            seeds = dict.fromkeys(run.seed for run in runs)
            prerequisites = [Run(config, seed) for seed in seeds]
            # The GPU's kernel is used only where a worker has checked it, which it has not here.
            results = train(prerequisites, examples, self._like.device, self._like.dtype, "stacked")
            by_seed = {result.run.seed: result for result in results}
            for run in runs:
                if error := by_seed[run.seed].error:
                    self._results[run].error = f"its {config.model} {error}"
                else:
                    run.config.adopt(self._modules[run], by_seed[run.seed].weights)

    def _record_epoch(self, pack: Pack, member: int, scores: Scores) -> bool:
        """Record a member's epoch, and return whether it was its last."""
        run = pack.runs[member]
        result = self._results[run]
        schedule = self.schedules[run]
        result.epochs = self._epoch
        if not math.isfinite(scores[TRAIN_LOSS] + scores[LOSS]):
            result.error = f"diverged in epoch {self._epoch}: the loss is not finite"
        if result.error:
            result.best_epoch = None
            return True

        for name, value in {**scores, "lr": schedule.lr}.items():
            result.curves.setdefault(name, []).append(value)
        if schedule.observe(scores):
            result.weights.clear()  # first, so that a large model is never there twice
            result.weights = pack.weights(member)
            result.best_epoch = self._epoch
        prune_below = self._prune_below.get(run, 0)
        if schedule.should_prune(prune_below):
            result.pruned_because = _pruning_reason(schedule, prune_below)
        return result.pruned or schedule.stopped or time.monotonic() > self._deadline

    def _fit(self, run: Run, module: nn.Module) -> Result:
        assert isinstance(run.config, DirectConfig)
        self._results[run].chosen = run.config.fit(module, self._inputs, run.seed)
        self._results[run].weights = module.state_dict()
        return self._finish(run)

    def _finish(self, run: Run) -> Result:
        del self.schedules[run]
        result = self._results.pop(run)
        result.backend = self.backend
        result.measure(self._modules[run], self._inputs, self._like)
        return result


def _pruning_reason(schedule: Schedule, prune_below: float) -> str:
    score = f"{schedule.best_score:.1%}"
    if schedule.monitor == BALANCED_ACCURACY:
        stalled = f"validation balanced accuracy stalled at {score}"
    else:
        stalled = f"{schedule.monitor} stalled, at a validation balanced accuracy of {score},"
    return (
        f"its {stalled} from epoch {schedule.best_epoch} to {schedule.epochs}, and it needed "
        f"{prune_below:.1%} to keep up with the configurations before it"
    )


def train(
    runs: Sequence[Run],
    examples: Examples,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
    backend: Backend | None = None,
) -> list[Result]:
    """Train one pack to its end, and return the results in the order of `runs`."""
    training = Training(runs, examples, device, dtype, backend=backend)
    results: dict[Run, Result] = {}
    while training.schedules:
        results |= {result.run: result for result in training.epoch()}
    return [results[run] for run in runs]
