"""The one training loop: it takes any pack through the protocol."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from privtune.models.config import Config, DirectConfig, Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs, prepare
from privtune.models.stacked.pack import StackedPack
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.module_pack import ModulePack
from privtune.models.training.pack import Pack, initial_module, pack_key
from privtune.models.training.protocol import Schedule
from privtune.models.training.results import CURVES, Result
from privtune.models.training.validation import Validation

COMPILED_ON = ("cpu",)


class Training:
    """A pack on its way through the protocol, an epoch at a time.

    Args:
        runs: runs with one `pack_key`.
        prune_below: the validation balanced accuracy that a run must reach, or else be pruned.
        inputs: what `prepare` gives for these runs, if it is at hand.
        resumed: for no run or for all, checkpoints of one epoch.

    Attributes:
        schedules: of the runs that have not ended.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        examples: Examples,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
        *,
        prune_below: Mapping[Run, float] | None = None,
        inputs: Inputs | None = None,
        resumed: Mapping[Run, Checkpoint] | None = None,
    ) -> None:
        if len({pack_key(run, examples) for run in runs}) != 1:
            raise ValueError("these runs cannot share a pack")
        config, device = runs[0].config, torch.device(device)
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._inputs = inputs or prepare(config.features(), examples)
        self._validation = Validation(self._inputs, self._like)
        self._results = {run: Result(run) for run in runs}
        self._deadline = time.monotonic() + 3600 * config.max_hours
        self._epoch, self._prune_below = 0, prune_below or {}
        self.schedules = {
            run: Schedule(run.config.lr, run.config.max_epochs, run.config.released) for run in runs
        }

        with repeatable(device):
            self._modules = {run: initial_module(run, self._inputs).to(dtype) for run in runs}
        if not resumed:
            self._pretrain(examples)
        for run, saved in (resumed or {}).items():
            self._modules[run].load_state_dict(saved.weights)
            self.schedules[run], self._epoch = saved.schedule, saved.schedule.epochs
            self._results[run] = Result(
                run, self._epoch, saved.schedule.best_epoch, curves=saved.curves, weights=saved.best
            )
        self._pack: Pack | None = None
        if stacking := config.stacking(examples):
            if stacking.compiled and device.type in COMPILED_ON:
                self._pack = stacking.compiled()(self._modules, self._inputs, dtype)
            else:
                self._pack = StackedPack(self._modules, stacking.net, self._inputs, device, dtype)
        elif not isinstance(config, DirectConfig):
            self._pack = ModulePack(runs[0], self._modules[runs[0]], self._inputs, self._like)
        if resumed and self._pack:
            for member, run in enumerate(self._pack.runs):
                self._pack.resume(member, resumed[run].optimiser)

    def checkpoints(self) -> Iterator[tuple[Run, Checkpoint]]:
        """Yield what each unfinished run needs to go on, in any pack, as if it never stopped."""
        if (pack := self._pack) and self.schedules:
            for member, run in enumerate(pack.runs):
                result, now = self._results[run], (pack.weights(member), pack.optimiser(member))
                yield run, Checkpoint(self.schedules[run], result.curves, result.weights, *now)

    def epoch(self) -> list[Result]:
        """Train one more epoch, and return the runs that ended with it."""
        with repeatable(self._like.device):
            if self._pack is None:
                return [self._fit(run, module) for run, module in self._modules.items()]
            self._epoch += 1
            pack, runs, ended = self._pack, self._pack.runs, []
            losses = pack.train_epoch(
                self._epoch, [self.schedules[run].lr for run in runs]
            ).tolist()
            for member, (val_loss, score) in enumerate(self._validation.score(pack)):
                if self._observe(pack, member, losses[member], val_loss, score):
                    ended.append(self._conclude(runs[member]))
            if ended and self.schedules:
                pack.keep([member for member, run in enumerate(runs) if run in self.schedules])
            return ended

    def _pretrain(self, examples: Examples) -> None:
        """Train each run's prerequisite with its seed, and hand the weights over."""
        waiting: dict[Config, list[Run]] = defaultdict(list)
        for run in self._modules:
            if prerequisite := run.config.prerequisite():
                waiting[prerequisite].append(run)
        for config, runs in waiting.items():
            firsts = [Run(config, seed) for seed in dict.fromkeys(run.seed for run in runs)]
            results = train(firsts, examples, self._like.device, self._like.dtype)
            by_seed = {result.run.seed: result for result in results}
            for run in runs:
                if error := by_seed[run.seed].error:
                    self._results[run].error = f"its {config.model} {error}"
                else:
                    run.config.adopt(self._modules[run], by_seed[run.seed].weights)

    def _observe(self, pack: Pack, member: int, loss: float, val_loss: float, score: float) -> bool:
        """Record a member's epoch, and return whether it was its last."""
        result, schedule = self._results[pack.runs[member]], self.schedules[pack.runs[member]]
        result.epochs = self._epoch
        if not math.isfinite(loss + val_loss):
            result.error = f"diverged in epoch {self._epoch}: the loss is not finite"
        if result.error:
            result.best_epoch = None
            return True
        for name, value in zip(CURVES, (loss, val_loss, score, schedule.lr), strict=True):
            result.curves[name].append(value)
        if schedule.observe(score, val_loss):
            result.weights.clear()  # first, so that a large model is never there twice
            result.weights, result.best_epoch = pack.weights(member), self._epoch
        result.pruned = schedule.falls_short(self._prune_below.get(result.run, 0))
        return result.pruned or schedule.stopped or time.monotonic() > self._deadline

    def _fit(self, run: Run, module: nn.Module) -> Result:
        assert isinstance(run.config, DirectConfig)
        self._results[run].chosen = run.config.fit(module, self._inputs, run.seed)
        self._results[run].weights = module.state_dict()
        return self._conclude(run)

    def _conclude(self, run: Run) -> Result:
        del self.schedules[run]
        result = self._results.pop(run)
        result.measure(self._modules[run], self._inputs, self._like)
        return result


def train(
    runs: Sequence[Run],
    examples: Examples,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
) -> list[Result]:
    """Train one pack to its end, and return the results in the order of `runs`."""
    training = Training(runs, examples, device, dtype)
    results: dict[Run, Result] = {}
    while training.schedules:
        results |= {result.run: result for result in training.epoch()}
    return [results[run] for run in runs]


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """One thread, so that no sum depends on the cores; no denormals, which are slow and which
    Adam's moments of a dead unit decay into; and on a GPU, no sums in a random order."""
    threads = torch.get_num_threads()
    orders_sums = device.type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if orders_sums:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if orders_sums:
            torch.use_deterministic_algorithms(False)
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
