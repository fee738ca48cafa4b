"""Scoring the members of a pack after an epoch."""

import numpy as np
import torch

from privtune.dataset.measures import Answers, Confusion, measure_of
from privtune.models.inputs.features import Inputs
from privtune.models.training.pack import Pack, cross_entropy
from privtune.models.training.protocol import BALANCED_ACCURACY, LOSS, Scores


class Validation:
    """Scores members on the distinct rows of the validation split."""

    def __init__(self, inputs: Inputs, like: torch.Tensor) -> None:
        self._labels = inputs.val.labels
        self._rows, self._row_of = np.unique(inputs.val.rows, return_inverse=True)
        # Several images, of either class, can share a row.
        counts = np.zeros((2, len(self._rows)))  # [class, rows]
        np.add.at(counts, (self._labels, self._row_of), 1)
        self._class_sizes = counts.sum(axis=1).astype(int).tolist()
        self._counts = torch.from_numpy(counts).to(like.device)

        # The members of a pack can differ in `weighted_loss`, so both weightings are kept.
        by_class = [
            inputs.target.class_weights(inputs.train.labels, weighted) for weighted in (False, True)
        ]
        weights = np.array(by_class)[:, :, None] * counts  # [weighted, class, rows]
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        self._loss_weights = torch.from_numpy(weights).to(like)

    def score(self, pack: Pack) -> list[Scores]:
        """Return each member's loss, balanced accuracy and monitor.

        The loss has the member's class weights, and no label smoothing.
        """
        margins = pack.margins(self._rows)
        weights = self._loss_weights[[int(run.config.weighted_loss) for run in pack.runs]]
        losses = cross_entropy(margins, weights[:, 0] + weights[:, 1], weights[:, 1]).tolist()

        predicted_positive = ((margins > 0).double() @ self._counts.T).long()  # [members, class]
        negatives, positives = self._class_sizes
        all_scores: list[Scores] = []
        for member, (fp, tp) in enumerate(predicted_positive.tolist()):
            confusion = Confusion(tp, positives - tp, fp, negatives - fp)
            scores = {LOSS: losses[member], BALANCED_ACCURACY: confusion.balanced_accuracy}
            monitor = pack.runs[member].config.monitor
            if monitor not in scores:
                scores[monitor] = self._measure(monitor, confusion, margins[member])
            all_scores.append(scores)
        return all_scores

    def _measure(self, monitor: str, confusion: Confusion, margins: torch.Tensor) -> float:
        measure = measure_of(monitor)
        if measure.count_function:
            return float(measure.count_function(*confusion))

        by_image = margins.double().cpu().numpy()[self._row_of]
        return measure.value(Answers.at(0, self._labels, by_image))
