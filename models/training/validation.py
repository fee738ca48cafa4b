"""Scoring the members of a pack after an epoch."""

import numpy as np
import torch

from privtune.dataset.measures import Answers, measure_of
from privtune.models.inputs.features import Inputs
from privtune.models.training.pack import Pack, cross_entropy
from privtune.models.training.protocol import BALANCED_ACCURACY, LOSS, TRAIN_LOSS, Scores


class Validation:
    """Scores members on the distinct rows of the validation split."""

    def __init__(self, inputs: Inputs, like: torch.Tensor) -> None:
        self._target = target = inputs.target
        self._labels = inputs.val.labels
        self._rows, self._row_of = np.unique(inputs.val.rows, return_inverse=True)

        # The members of a pack can differ in `weighted_loss`, so both weightings are kept.
        weights = np.zeros((2, 2, len(self._rows), *target.shape))  # [weighted, sign, rows, ...]
        for weighted, by_sign in enumerate(weights):
            *parts, images = target.loss_table(self._labels, inputs.train.labels, bool(weighted), 0)
            for by_row, part in zip(by_sign, parts, strict=True):
                np.add.at(by_row, self._row_of, part / images.sum())  # Images can share a row.
        self._loss_weights = torch.from_numpy(weights).to(like).movedim(2, -1).contiguous()

    def score(self, pack: Pack, train_losses: torch.Tensor) -> list[Scores]:
        """Return each member's losses, balanced accuracy and monitor.

        The validation loss has the member's class weights, and no label smoothing.
        """
        margins = pack.margins(self._rows)
        losses = [
            cross_entropy(margins, negative + positive, positive)
            for negative, positive in self._loss_weights
        ]
        # This is the one time in an epoch that the host waits for the device.
        all_margins = margins.movedim(-1, 1).cpu().numpy()
        all_losses = torch.column_stack([one.double() for one in (train_losses, *losses)]).tolist()

        all_scores: list[Scores] = []
        for run, by_row, (train_loss, *val_losses) in zip(
            pack.runs, all_margins, all_losses, strict=True
        ):
            predicted = self._target.decide(by_row)[self._row_of]
            scores = {
                TRAIN_LOSS: train_loss,
                LOSS: val_losses[run.config.weighted_loss],
                BALANCED_ACCURACY: self._target.count(self._labels, predicted).balanced_accuracy,
            }
            if run.config.monitor not in scores:
                answers = Answers(self._labels, by_row[self._row_of].astype(float), predicted)
                scores[run.config.monitor] = measure_of(run.config.monitor).value(answers)
            all_scores.append(scores)
        return all_scores
