"""The steps of the optimisers, as `torch.optim` takes them. `state` is `Stack.state`."""

import math
from typing import NamedTuple

from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.choices import COMPILED_OPTIMIZERS
from privtune.models.backends.stacked.stack import FIRST_MOMENT, GRAD, SECOND_MOMENT, VALUE
from privtune.models.training.optimizers import ADAM_BETA2, ADAM_EPS

_ADAMW = COMPILED_OPTIMIZERS.index("adamw")
_SGD = COMPILED_OPTIMIZERS.index("sgd")


class Optimizer(NamedTuple):
    """One member's optimiser for an epoch. The defaults serve a job that does not train."""

    kind: int = 0
    """A position in `COMPILED_OPTIMIZERS`."""
    steps: int = 0
    """The steps taken before the epoch."""
    rate: float = 0.0
    momentum: float = 0.0
    decay: float = 0.0


@kernel
def optimizer_step(state: Array, spans: Array, optimizer: Optimizer, step: int) -> None:
    """Take step number `step` on the parameters in `spans`, and clear their gradients."""
    real = state.dtype.type
    beta1 = optimizer.momentum
    step_size = real(optimizer.rate / (1 - beta1**step))
    bias_correction = real((1 - ADAM_BETA2**step) ** -0.5)

    # AdamW shrinks the weights, where the others add the decay to the gradient.
    is_decoupled = optimizer.kind == _ADAMW
    decay = real(0.0 if is_decoupled else optimizer.decay)
    shrink = real(1 - optimizer.rate * optimizer.decay if is_decoupled else 1.0)

    for span in range(len(spans)):
        start, end = spans[span, 0], spans[span, 1]
        values = state[VALUE][start:end]
        grads = state[GRAD][start:end]
        means = state[FIRST_MOMENT][start:end]
        squares = state[SECOND_MOMENT][start:end]
        if optimizer.kind == _SGD:
            for at in range(len(values)):
                velocity = real(beta1) * means[at] + (grads[at] + decay * values[at])
                values[at] -= real(optimizer.rate) * velocity
                grads[at] = 0
                means[at] = velocity
            continue

        for at in range(len(values)):
            grad = grads[at] + decay * values[at]
            mean = real(beta1) * means[at] + real(1 - beta1) * grad
            square = real(ADAM_BETA2) * squares[at] + real(1 - ADAM_BETA2) * grad * grad
            change = step_size * mean / (math.sqrt(square) * bias_correction + real(ADAM_EPS))
            values[at] = shrink * values[at] - change
            grads[at] = 0
            means[at] = mean
            squares[at] = square
