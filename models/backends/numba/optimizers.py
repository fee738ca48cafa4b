"""The optimiser's step, which is `update_rules` compiled. `state` is `Stack.state`."""

import math
from typing import NamedTuple

from privtune.models import update_rules
from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.stacked.stack import FIRST_MOMENT, GRAD, SECOND_MOMENT, VALUE
from privtune.models.update_rules import UPDATE_RULES, UpdateRule

_coefficients = kernel(update_rules.coefficients)
_update = kernel(update_rules.update)


class Optimizer(NamedTuple):
    """One member's optimiser for an epoch. The defaults serve a job that does not train."""

    rule: UpdateRule = UPDATE_RULES["adam"]
    steps: int = 0
    """The steps taken before the epoch."""
    rate: float = 0.0
    momentum: float = 0.0
    decay: float = 0.0


@kernel
def optimizer_step(state: Array, spans: Array, optimizer: Optimizer, step: int) -> None:
    """Take step number `step` on the parameters in `spans`, and clear their gradients."""
    rule, _, rate, momentum, decay = optimizer
    by = _coefficients(rule, rate, momentum, decay, step, state.dtype.type)
    for span in range(len(spans)):
        start, end = spans[span, 0], spans[span, 1]
        values = state[VALUE][start:end]
        grads = state[GRAD][start:end]
        means = state[FIRST_MOMENT][start:end]
        squares = state[SECOND_MOMENT][start:end]
        for at in range(len(values)):
            values[at], means[at], squares[at] = _update(
                values[at], grads[at], means[at], squares[at], by, math.sqrt
            )
            grads[at] = 0
