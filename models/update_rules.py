"""The step of `adam`, `adamw` and `sgd` as one formula, from which the fast forms take theirs.

The optimisers differ only in its coefficients. The functions are bare arithmetic, and take what
depends on the language as an argument, so they serve numbers, tensors and a compiler alike.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

ADAM_BETA2 = 0.999
"""Adam's first beta is the key `momentum`."""
ADAM_EPS = 1e-8


class UpdateRule(NamedTuple):
    is_adaptive: bool
    """Whether the step is the gradients' mean over their root mean square, as in Adam, and not
    their decaying sum."""
    is_decoupled: bool
    """Whether weight decay shrinks the weights, and is not added to the gradient."""


UPDATE_RULES = {
    "adam": UpdateRule(is_adaptive=True, is_decoupled=False),
    "adamw": UpdateRule(is_adaptive=True, is_decoupled=True),
    "sgd": UpdateRule(is_adaptive=False, is_decoupled=False),
}


class Coefficients(NamedTuple):
    """What `update` takes for one step of one run."""

    decay: float
    shrink: float
    beta1: float
    mean_gain: float
    beta2: float
    square_gain: float
    step_size: float
    bias_correction: float
    eps: float


def coefficients(
    rule: UpdateRule,
    rate: float,
    momentum: float,
    decay: float,
    step: int,
    real: Callable[[float], float],
) -> Coefficients:
    """Return those of step number `step`, from 1. `real` rounds to the type of the weights."""
    return Coefficients(
        decay=real(0.0 if rule.is_decoupled else decay),
        shrink=real(1 - rate * decay if rule.is_decoupled else 1.0),
        beta1=real(momentum),
        mean_gain=real(1 - momentum if rule.is_adaptive else 1.0),
        beta2=real(ADAM_BETA2),
        square_gain=real(1 - ADAM_BETA2 if rule.is_adaptive else 0.0),
        step_size=real(rate / (1 - momentum**step) if rule.is_adaptive else rate),
        bias_correction=real((1 - ADAM_BETA2**step) ** -0.5),
        # A second moment that stays 0 then leaves a denominator of 1.
        eps=real(ADAM_EPS if rule.is_adaptive else 1.0),
    )


def update(
    # These are in quotes because Triton refuses to look up types that are not its own.
    value: "Any",
    grad: "Any",
    mean: "Any",
    square: "Any",
    by: Coefficients,
    sqrt: "Callable[[Any], Any]",
) -> tuple[Any, Any, Any]:
    """Return a parameter and its two moments after a step, as `torch.optim` takes it."""
    grad = grad + by.decay * value
    mean = by.beta1 * mean + by.mean_gain * grad
    square = by.beta2 * square + by.square_gain * grad * grad
    change = by.step_size * mean / (sqrt(square) * by.bias_correction + by.eps)
    return by.shrink * value - change, mean, square
