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
        # Several images, of either class, can share a row.
        counts = np.zeros((2, len(self._rows)))  # [class, rows]
        np.add.at(counts, (inputs.val.labels, row_of), 1)
        self._class_sizes = counts.sum(axis=1).astype(int).tolist()
        self._counts = torch.from_numpy(counts).to(like.device)

        # The members of a pack can differ in `weighted_loss`, so both weightings are kept.
        by_class = [class_weights(inputs.train.labels, weighted) for weighted in (False, True)]
        weights = np.array(by_class)[:, :, None] * counts  # [weighted, class, rows]
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        self._loss_weights = torch.from_numpy(weights).to(like)

    def score(self, pack: Pack) -> list[tuple[float, float]]:
        """Return each member's loss and balanced accuracy."""
        margins = pack.margins(self._rows)
        weights = self._loss_weights[[int(run.config.weighted_loss) for run in pack.runs]]
        losses = cross_entropy(margins, weights[:, 0] + weights[:, 1], weights[:, 1]).tolist()

        predicted_positive = ((margins > 0).double() @ self._counts.T).long()  # [members, class]
        negatives, positives = self._class_sizes
        return [
            (loss, Confusion(tp, positives - tp, fp, negatives - fp).balanced_accuracy)
            for loss, (fp, tp) in zip(losses, predicted_positive.tolist(), strict=True)
        ]
