"""The training protocol that every family shares (section 6.5 of the paper)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PATIENCE = 10
"""Epochs without progress that pass before the next one halves the learning rate."""
THRESHOLD = 1e-4
"""The relative gain that counts as progress, as in torch's `ReduceLROnPlateau`."""
MIN_LR = 1e-5
STALL = 15
"""Epochs without a better score, after which a run that is below its bar is pruned."""


@dataclass
class Schedule:
    """One run's learning rate, best epoch and stop. Epochs count from 1."""

    lr: float
    max_epochs: int
    released: bool = False
    """Whether to follow the authors' code: it watches the loss, and keeps the last best epoch."""
    epochs: int = 0
    best_epoch: int = 0
    stopped: bool = False
    _best: float = -math.inf
    _plateau: float = -math.inf
    _stale: int = 0

    def observe(self, balanced_accuracy: float, loss: float) -> bool:
        """Take an epoch's validation scores, and return whether it is the best so far."""
        self.epochs += 1
        watched, margin = (-loss, -THRESHOLD) if self.released else (balanced_accuracy, THRESHOLD)
        if watched > self._plateau * (1 + margin):
            self._plateau, self._stale = watched, 0
        else:
            self._stale += 1
        if self._stale > PATIENCE:
            self.lr, self._stale = self.lr / 2, 0
            self.stopped = self.lr < MIN_LR
        self.stopped |= self.epochs >= self.max_epochs
        if balanced_accuracy > self._best or (self.released and balanced_accuracy == self._best):
            self._best, self.best_epoch = balanced_accuracy, self.epochs
        return self.best_epoch == self.epochs

    def falls_short(self, bar: float) -> bool:
        """Return whether the run has stopped improving at a balanced accuracy below `bar`."""
        return not self.stopped and self.epochs - self.best_epoch >= STALL and self._best < bar

    def epochs_left(self) -> int:
        """Return how many more epochs the run takes if its score never improves again."""
        halvings = max(1, math.floor(math.log2(self.lr / MIN_LR)) + 1)
        return min(halvings * (PATIENCE + 1) - self._stale, self.max_epochs - self.epochs)


def class_weights(labels: NDArray[np.int8], weighted: bool) -> tuple[float, float]:
    """Return the loss weights of the negative and the positive class.

    With `weighted`, a class weighs 1 minus its share of `labels`.
    """
    share = float(labels.mean())
    return (share, 1 - share) if weighted else (1.0, 1.0)
