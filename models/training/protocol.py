"""The training protocol. Its defaults are those of section 6.5 of the paper."""

import math
from collections.abc import Mapping
from typing import Any

from privtune.dataset.measures import measure_of
from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Indices
from privtune.models.randomness import batch_order

TRAIN_LOSS = "train_loss"
LOSS = "val_loss"
BALANCED_ACCURACY = "val_balanced_accuracy"

THRESHOLD = 1e-4
"""The relative gain that counts as progress, as in torch's `ReduceLROnPlateau`."""
MIN_LR = 1e-5
"""A run stops when its learning rate is halved to below this."""
PRUNING_PATIENCE = 15
"""The fewest epochs without a new best, after which a run with too low a score is pruned."""
_PRUNING_GRACE = 5
"""The epochs by which pruning outwaits `patience`, so that a lower rate has had its chance."""

Scores = Mapping[str, float]
"""An epoch's `TRAIN_LOSS`, `LOSS`, `BALANCED_ACCURACY` and monitor, by their names."""

_STORED_NAMES = {
    "lr": "lr",
    "max_epochs": "max_epochs",
    "released": "released",
    "epochs": "epochs",
    "best_epoch": "best_epoch",
    "stopped": "stopped",
    "best_score": "_best",
    "best_monitored": "best_monitored",
    "last_progress": "_plateau",
    "bad_epochs": "_stale",
}
"""The name in a checkpoint of each attribute of `Schedule`. Stored checkpoints rely on them."""


class Schedule:
    """One run's learning rate, best epoch and stop. Epochs count from 1.

    The rate is constant, and the run stops after more than `patience` epochs without progress. A
    subclass overrides `update_lr` and, if it stops by another rule, `epochs_left`.

    Attributes:
        lr: the rate of the next epoch.
        released: whether to follow the authors' code, which keeps the last of equally good epochs.
        best_epoch: the epoch with the best value of `monitor`.
        best_monitored: that value, with the sign that makes more better.
        best_score: the validation balanced accuracy of `best_epoch`, whatever the monitor is.
        last_progress: the `progress_measure` at the last epoch with progress, signed alike.
        bad_epochs: the epochs since the last progress.
    """

    def __init__(self, config: Config) -> None:
        self.initial_lr = config.lr
        self.max_epochs = config.max_epochs
        self.released = config.released
        self.patience: int = config.patience
        self.monitor: str = config.monitor

        self.lr = config.lr
        self.epochs = 0
        self.stopped = False
        self.best_epoch = 0
        self.best_monitored = -math.inf
        self.best_score = -math.inf
        self.last_progress = -math.inf
        self.bad_epochs = 0

    def observe(self, scores: Scores) -> bool:
        """Take an epoch's validation scores, and return whether it is the best so far."""
        self.epochs += 1
        self._count_bad_epochs(scores)
        self.update_lr()
        if self.epochs >= self.max_epochs:
            self.stopped = True

        monitored = _higher_is_better(scores, self.monitor)
        wins_tie = self.released and monitored == self.best_monitored
        is_best = monitored > self.best_monitored or wins_tie
        if is_best:
            self.best_epoch = self.epochs
            self.best_monitored = monitored
            self.best_score = scores[BALANCED_ACCURACY]
        return is_best

    def update_lr(self) -> None:
        """Set the rate of the next epoch, and `stopped` if there is to be none."""
        self.stopped = self.bad_epochs > self.patience

    def epochs_left(self) -> int:
        """Return how many more epochs the run takes if it never makes progress again."""
        return min(self.patience + 1 - self.bad_epochs, self.max_epochs - self.epochs)

    def should_prune(self, prune_below: float) -> bool:
        """Return whether the best epoch is long past, and its balanced accuracy is too low.

        That is the score which the run would end with, under any monitor.
        """
        epochs_to_wait = max(PRUNING_PATIENCE, self.patience + _PRUNING_GRACE)
        has_stalled = self.epochs - self.best_epoch >= epochs_to_wait
        return not self.stopped and has_stalled and self.best_score < prune_below

    def state_dict(self) -> dict[str, Any]:
        return {stored: getattr(self, name) for name, stored in _STORED_NAMES.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A checkpoint from before the key `monitor` chose its best epoch by balanced accuracy.
        state = {"best_monitored": state["_best"], **state}
        for name, stored in _STORED_NAMES.items():
            setattr(self, name, state[stored])

    def _count_bad_epochs(self, scores: Scores) -> None:
        measure = progress_measure(self.monitor, self.released)
        value = _higher_is_better(scores, measure)
        needed = self.last_progress * (1 - THRESHOLD if self.last_progress < 0 else 1 + THRESHOLD)
        if value > needed:
            self.last_progress = value
            self.bad_epochs = 0
        else:
            self.bad_epochs += 1


class Plateau(Schedule):
    """The rate halves whenever the patience runs out, and the run stops once it is too low."""

    def update_lr(self) -> None:
        if self.bad_epochs > self.patience:
            self.lr /= 2
            self.bad_epochs = 0
            self.stopped = self.lr < MIN_LR

    def epochs_left(self) -> int:
        halvings = max(1, math.floor(math.log2(self.lr / MIN_LR)) + 1)
        until_min_lr = halvings * (self.patience + 1) - self.bad_epochs
        return min(until_min_lr, self.max_epochs - self.epochs)


class Cosine(Schedule):
    """The rate falls towards 0 over `max_epochs`, as with torch's `CosineAnnealingLR`."""

    def update_lr(self) -> None:
        super().update_lr()
        self.lr = self.initial_lr * (1 + math.cos(math.pi * self.epochs / self.max_epochs)) / 2


SCHEDULES: dict[str, type[Schedule]] = {
    "plateau": Plateau,
    "cosine": Cosine,
    "constant": Schedule,
}


def progress_measure(monitor: str, released: bool) -> str:
    """Return the measure that `patience` waits for.

    It is the monitor, except that the authors' code waits for the loss while it chooses the best
    epoch by balanced accuracy.
    """
    return LOSS if released and monitor == BALANCED_ACCURACY else monitor


def _higher_is_better(scores: Scores, measure: str) -> float:
    return measure_of(measure).direction * scores[measure]


def make_schedule(config: Config) -> Schedule:
    """Return a run's schedule before its first epoch."""
    return SCHEDULES[config.schedule](config)


def epoch_length(config: Config, images: int) -> int:
    """Return how many of the training images an epoch takes, which is all but a tiny last batch."""
    last_batch = images % config.batch_size
    return images - last_batch if last_batch < config.smallest_batch else images


def epoch_order(run: Run, epoch: int, images: int) -> Indices:
    """Return the training images of an epoch, in its order."""
    return batch_order(run.seed, epoch, images)[: epoch_length(run.config, images)]
