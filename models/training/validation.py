"""Scoring the members of a pack after an epoch."""

import numpy as np
import torch

from privtune.models.inputs.features import Inputs
from privtune.models.training.measures import Confusion
from privtune.models.training.pack import Pack, cross_entropy
from privtune.models.training.protocol import class_weights


class Validation:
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
