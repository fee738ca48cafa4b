"""The loss of each kind of target, with its gradient."""

import math

from privtune.models.backends.loss_sums import Loss
from privtune.models.backends.numba.algebra import Array, Int, kernel


@kernel
def add_image(loss: Loss, label: int, sums: Array) -> None:
    for at in range(loss.sums.shape[1]):
        sums[at] += loss.sums[label, at]


@kernel
def batch_weight(loss: Loss, labels: Array) -> float:
    total = 0.0
    for label in labels:
        total += loss.weights[label]
    return total


@kernel
def _two_classes(margin: float, negative: float, positive: float) -> tuple[float, float]:
    """Return the loss and its slope at a margin, given the weights of the two classes."""
    odds = math.exp(-abs(margin))
    loss = (negative + positive) * math.log1p(odds)
    loss += margin * (negative if margin > 0 else -positive)
    # `odds` is at most 1, so neither form of the sigmoid can overflow.
    return loss, (negative + positive) * (1 if margin > 0 else odds) / (1 + odds) - positive


@kernel
def cross_entropy(
    loss: Loss, sums: Array, total: float, logits: Array, grad: Array, first: int, step: Int
) -> float:
    """Return one row's part of a batch's loss, and store the gradient of its logits.

    Args:
        total: the `batch_weight`.
        first, step: where the logits lie in `logits`, and their gradients in `grad`.
    """
    outputs = loss.outputs
    part = 0.0
    if loss.sums.shape[1] > outputs:
        for label in range(outputs):
            at = first + label * step
            its, grad[at] = _two_classes(
                logits[at], sums[outputs + label] / total, sums[label] / total
            )
            part += its
        return part

    if outputs == 2:
        margin = logits[first + step] - logits[first]
        part, slope = _two_classes(margin, sums[0] / total, sums[1] / total)
        grad[first], grad[first + step] = -slope, slope
        return part

    highest, weight, all_odds = logits[first], 0.0, 0.0
    for label in range(outputs):
        highest = max(highest, logits[first + label * step])
        weight += sums[label]
    for label in range(outputs):
        all_odds += math.exp(logits[first + label * step] - highest)
    log_odds = math.log(all_odds)
    for label in range(outputs):
        at = first + label * step
        log_share = logits[at] - highest - log_odds
        part -= sums[label] * log_share
        grad[at] = (weight * math.exp(log_share) - sums[label]) / total
    return part / total
