"""The training protocol that every family shares (section 6.5 of the paper)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Indices
from privtune.models.randomness import batch_order

PATIENCE = 10
"""Epochs without progress that pass before the next one halves the learning rate."""
THRESHOLD = 1e-4
"""The relative gain that counts as progress, as in torch's `ReduceLROnPlateau`."""
MIN_LR = 1e-5
"""A run stops when its learning rate is halved to below this."""
PRUNING_PATIENCE = 15
"""Epochs without a better score, after which a run with too low a score is pruned."""

_STORED_NAMES = {
    "lr": "lr",
    "max_epochs": "max_epochs",
    "released": "released",
    "epochs": "epochs",
    "best_epoch": "best_epoch",
    "stopped": "stopped",
    "best_score": "_best",
    "best_monitored": "_plateau",
    "bad_epochs": "_stale",
}
"""The name in a checkpoint of each field of `Schedule`. Stored checkpoints rely on them."""


@dataclass
class Schedule:
    """One run's learning rate, best epoch and stop. Epochs count from 1.

    The rate halves on a plateau. Another schedule overrides `update_lr` and `epochs_left`.
    """

    lr: float
    max_epochs: int
    released: bool = False
    """Whether to follow the authors' code: it monitors the loss, and keeps the last best epoch."""
    epochs: int = 0
    best_epoch: int = 0
    stopped: bool = False
    best_score: float = -math.inf
    """The validation balanced accuracy of `best_epoch`."""
    best_monitored: float = -math.inf
    """The monitored measure at the last epoch with progress. A loss is negated."""
    bad_epochs: int = 0
    """The epochs since the last progress or the last halving."""

    def observe(self, balanced_accuracy: float, loss: float) -> bool:
        """Take an epoch's validation scores, and return whether it is the best so far."""
        self.epochs += 1
        self.update_lr(balanced_accuracy, loss)
        if self.epochs >= self.max_epochs:
            self.stopped = True

        wins_tie = self.released and balanced_accuracy == self.best_score
        is_best = balanced_accuracy > self.best_score or wins_tie
        if is_best:
            self.best_score = balanced_accuracy
            self.best_epoch = self.epochs
        return is_best

    def update_lr(self, balanced_accuracy: float, loss: float) -> None:
        """Set the rate of the next epoch, and `stopped` if there is to be none."""
        if self.released:
            monitored = -loss
            needed = self.best_monitored * (1 - THRESHOLD)
        else:
            monitored = balanced_accuracy
            needed = self.best_monitored * (1 + THRESHOLD)

        if monitored > needed:
            self.best_monitored = monitored
            self.bad_epochs = 0
        else:
            self.bad_epochs += 1

        if self.bad_epochs > PATIENCE:
            self.lr /= 2
            self.bad_epochs = 0
            self.stopped = self.lr < MIN_LR

    def should_prune(self, prune_below: float) -> bool:
        """Return whether the run has stopped improving at too low a balanced accuracy."""
        has_stalled = self.epochs - self.best_epoch >= PRUNING_PATIENCE
        return not self.stopped and has_stalled and self.best_score < prune_below

    def epochs_left(self) -> int:
        """Return how many more epochs the run takes if its score never improves again."""
        halvings = max(1, math.floor(math.log2(self.lr / MIN_LR)) + 1)
        until_min_lr = halvings * (PATIENCE + 1) - self.bad_epochs
        return min(until_min_lr, self.max_epochs - self.epochs)

    def state_dict(self) -> dict[str, Any]:
        return {stored: getattr(self, name) for name, stored in _STORED_NAMES.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, stored in _STORED_NAMES.items():
            setattr(self, name, state[stored])


SCHEDULES: dict[str, Callable[[Config], Schedule]] = {
    "plateau": lambda config: Schedule(config.lr, config.max_epochs, config.released),
}


def make_schedule(config: Config) -> Schedule:
    """Return a run's schedule before its first epoch."""
    return SCHEDULES[config.get_setting("schedule")](config)


def epoch_order(run: Run, epoch: int, images: int) -> Indices:
    """Return the training images in an epoch's order, without a last batch that is too small."""
    order = batch_order(run.seed, epoch, images)
    last_batch = images % run.config.batch_size
    if last_batch < run.config.smallest_batch:
        return order[: images - last_batch]
    return order


def class_weights(labels: NDArray[np.int8], weighted: bool) -> tuple[float, float]:
    """Return the loss weights of the negative and the positive class.

    With `weighted`, a class weighs 1 minus its share of `labels`.
    """
    share = float(labels.mean())
    return (share, 1 - share) if weighted else (1.0, 1.0)
