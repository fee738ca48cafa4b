"""The one training loop: it takes any pack through the protocol."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch

from privtune.models.config import Run
from privtune.models.examples import Examples
from privtune.models.inputs import Inputs, Split, prepare
from privtune.models.measures import Confusion
from privtune.models.module_pack import ModulePack, module_margins
from privtune.models.pack import Pack, cross_entropy, initial_module, pack_key
from privtune.models.protocol import Schedule, class_weights
from privtune.models.stack import Weights
from privtune.models.stacked_pack import StackedPack

CURVES = ("train_loss", "val_loss", "val_balanced_accuracy", "lr")


@dataclass
class Result:
    """What a run ended with. One that failed has an `error` and no confusions."""

    run: Run
    epochs: int = 0
    best_epoch: int | None = None
    parameters: int | None = None
    curves: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in CURVES})
    val: Confusion | None = None
    test: Confusion | None = None
    error: str | None = None
    weights: Weights = field(default_factory=dict)
    """At the best epoch."""


class Training:
    """A pack on its way through the protocol, an epoch at a time.

    Args:
        runs: runs with one `pack_key`.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        examples: Examples,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if len({pack_key(run, examples) for run in runs}) != 1:
            raise ValueError("these runs cannot share a pack")
        config, device = runs[0].config, torch.device(device)
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._inputs = prepare(config.features(), examples)
        stacking = config.stacking(examples)
        with _repeatable():
            self._pack: Pack = (
                StackedPack(runs, stacking, self._inputs, device, dtype)
                if stacking
                else ModulePack(runs[0], self._inputs, device, dtype)
            )
        self._validation = _Validation(self._inputs, self._like)
        self._results = {run: Result(run) for run in runs}
        self._deadline = time.monotonic() + 3600 * config.max_hours
        self._epoch = 0
        self.schedules = {run: Schedule(run.config.lr, run.config.max_epochs) for run in runs}
        """Of the runs that are still training."""

    def epoch(self) -> list[Result]:
        """Train one more epoch, and return the runs that ended with it."""
        self._epoch += 1
        runs, ended = self._pack.runs, []
        with _repeatable():
            rates = [self.schedules[run].lr for run in runs]
            losses = self._pack.train_epoch(self._epoch, rates).tolist()
            scores = self._validation.score(self._pack)
            for member, run in enumerate(runs):
                if self._observe(member, run, losses[member], *scores[member]):
                    ended.append(self._conclude(run))
            if ended and self.schedules:
                self._pack.keep([at for at, run in enumerate(runs) if run in self.schedules])
        return ended

    def _observe(self, member: int, run: Run, loss: float, val_loss: float, score: float) -> bool:
        """Record a member's epoch, and return whether it was its last."""
        result, schedule = self._results[run], self.schedules[run]
        result.epochs = self._epoch
        if not math.isfinite(loss + val_loss):
            result.error = f"diverged in epoch {self._epoch}: the loss is not finite"
            return True
        for name, value in zip(CURVES, (loss, val_loss, score, schedule.lr), strict=True):
            result.curves[name].append(value)
        if schedule.observe(score):
            result.weights = self._pack.weights(member)
        return schedule.stopped or time.monotonic() > self._deadline

    def _conclude(self, run: Run) -> Result:
        result, schedule = self._results.pop(run), self.schedules.pop(run)
        module = initial_module(run, self._inputs).to(self._like)
        result.parameters = sum(p.numel() for p in module.parameters())
        if result.error is None:
            # The measures come from the plain module, as anyone would get them from the weights.
            module.load_state_dict(result.weights)
            result.best_epoch = schedule.best_epoch
            result.val = self._confusion(module, self._inputs.val)
            result.test = self._confusion(module, self._inputs.test)
        return result

    def _confusion(self, module: torch.nn.Module, split: Split) -> Confusion:
        rows, row_of = np.unique(split.rows, return_inverse=True)
        positive = module_margins(module, self._inputs.rows, rows, self._like) > 0
        return Confusion.of(split.labels, positive.cpu().numpy()[row_of])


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


class _Validation:
    """Scores members on the distinct rows of the validation split."""

    def __init__(self, inputs: Inputs, like: torch.Tensor) -> None:
        self._rows, row_of = np.unique(inputs.val.rows, return_inverse=True)
        counts = np.zeros((2, len(self._rows)))
        np.add.at(counts, (inputs.val.labels, row_of), 1)
        self._totals = counts.sum(axis=1).astype(int).tolist()
        self._counts = torch.from_numpy(counts).to(like.device)
        weights = np.array([class_weights(inputs.train.labels, flag) for flag in (False, True)])
        masses = weights[:, :, None] * counts
        self._masses = torch.from_numpy(masses / masses.sum(axis=(1, 2), keepdims=True)).to(like)

    def score(self, pack: Pack) -> list[tuple[float, float]]:
        """Return each member's loss and balanced accuracy."""
        margins = pack.margins(self._rows)
        masses = self._masses[[int(run.config.weighted_loss) for run in pack.runs]]
        losses = cross_entropy(margins, masses[:, 0] + masses[:, 1], masses[:, 1]).tolist()
        flagged = ((margins > 0).double() @ self._counts.T).long().tolist()
        negatives, positives = self._totals
        return [
            (loss, Confusion(hit, positives - hit, wrong, negatives - wrong).balanced_accuracy)
            for loss, (wrong, hit) in zip(losses, flagged, strict=True)
        ]


@contextmanager
def _repeatable() -> Iterator[None]:
    """One thread, so that no sum depends on the cores, and no denormals, which are slow and which
    Adam's moments of a dead unit decay into."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
