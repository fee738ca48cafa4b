"""Scoring the members of a pack after an epoch."""

import numpy as np
import torch

from privtune.dataset.measures import Answers, Confusion, Floats, measure_of
from privtune.models.inputs.features import Inputs
from privtune.models.training.pack import Pack, cross_entropy
from privtune.models.training.protocol import BALANCED_ACCURACY, LOSS, TRAIN_LOSS, Scores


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

    def score(self, pack: Pack, train_losses: torch.Tensor) -> list[Scores]:
        """Return each member's losses, balanced accuracy and monitor.

        The validation loss has the member's class weights, and no label smoothing.
        """
        margins = pack.margins(self._rows)
        unweighted, weighted = (
            cross_entropy(margins, weights[0] + weights[1], weights[1])
            for weights in self._loss_weights
        )
        predicted_positive = (margins > 0).double() @ self._counts.T  # [members, class]
        columns = [train_losses, unweighted, weighted, predicted_positive]
        if any(_needs_margins(run.config.monitor) for run in pack.runs):
            columns.append(margins)
        # This is the one time in an epoch that the host waits for the device.
        table = torch.column_stack([column.double() for column in columns]).cpu().numpy()

        negatives, positives = self._class_sizes
        all_scores: list[Scores] = []
        for run, row in zip(pack.runs, table, strict=True):
            train_loss, *losses, fp, tp = row[:5].tolist()
            confusion = Confusion(int(tp), positives - int(tp), int(fp), negatives - int(fp))
            scores = {
                TRAIN_LOSS: train_loss,
                LOSS: losses[run.config.weighted_loss],
                BALANCED_ACCURACY: confusion.balanced_accuracy,
            }
            if run.config.monitor not in scores:
                scores[run.config.monitor] = self._measure(run.config.monitor, confusion, row[5:])
            all_scores.append(scores)
        return all_scores

    def _measure(self, monitor: str, confusion: Confusion, margins: Floats) -> float:
        measure = measure_of(monitor)
        if measure.count_function:
            return float(measure.count_function(*confusion))
        return measure.value(Answers.at(0, self._labels, margins[self._row_of]))


def _needs_margins(monitor: str) -> bool:
    return monitor != LOSS and measure_of(monitor).count_function is None
