"""The loss as the kernels for the CPU and the GPU read it.

It is linear in a row of *sums*, so the rows of equal images can be added up. A row has a weight for
each logit and, with many labels, as many again for the labels' absence.
"""

from typing import NamedTuple, Self

import numpy as np

from privtune.dataset.target import Floats, Labels, Target


class Loss(NamedTuple):
    """A `LossTable` for the kernels."""

    sums: Floats
    """`[rows, sums]`: what an image with those labels adds to its row of sums."""
    weights: Floats
    outputs: int

    @classmethod
    def of(
        cls, target: Target, labels: Labels, training: Labels, weighted: bool, smoothing: float
    ) -> Self:
        negative, positive, weights = target.loss_table(labels, training, weighted, smoothing)
        if not target.is_exclusive:
            return cls(np.hstack([positive, negative]), weights, target.outputs)
        sums = positive if target.shape else np.column_stack([negative, positive])
        return cls(sums, weights, target.outputs)
