"""The operations that a graph network is made of, as the kernels read them.

An image's tensors lie end to end in one flat array, `values`, and their gradients lie at the same
positions of `grads`. Both start at zero for each image. An operation adds its result to `out`, and
its backward pass adds to the gradients of its operands.
"""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.stacked.stack import LANES

WIDE = 2 * LANES
"""The elements of a wide vector. Each tensor has room for a whole number of those."""

LINEAR = 0
"""`out += x @ parameter`"""
BIAS = 1
"""`out += parameter`, in each row."""
PROJECT = 2
"""`out[node] += x[node] @ parameter`, for a parameter that is one vector."""
SCALE = 3
"""`out += parameter * x`, for a parameter that is one number."""
ADD = 4
"""`out += factor * x`"""
MULTIPLY = 5
"""`out += x * other`"""
COPY = 6
"""`out[:, :columns] += x[:, :columns]`, where the rows of the two differ in length."""
ACTIVATE = 7
"""The network's activation of `out`, in place."""
SQUASH = 8
"""In place, the sigmoid of `out` if `factor` is 1, and its tanh if `factor` is 2."""
SUM_MESSAGES = 9
"""`out[receiver] += other[edge] * x[sender]`, for each edge."""
MAX_MESSAGES = 10
"""`out[receiver]` becomes the largest of those messages, and must not change afterwards."""
ATTEND = 11
"""`out[edge]` becomes GAT's attention, from the scores `x[sender]` and `other[receiver]`."""


class Operation(NamedTuple):
    """One operation. `out`, `x` and `other` are the positions of tensors in `values`."""

    kind: int
    out: int
    rows: int
    size: int
    """The padded length of a row of `out`."""
    x: int = 0
    columns: int = 0
    """The length of a row of `x` without its padding."""
    x_size: int = 0
    other: int = 0
    parameter: int = 0
    """A position in `Stack.state`."""
    parameter_size: int = 0
    first_receiver: int = 0
    """The receiver in `Edges` that row 0 of `out` stands for."""
    factor: float = 1.0
    """For `ATTEND` it is the slope below 0."""
    needs_grad: bool = True
    """False if the `x` of `LINEAR`, or the `other` of messages, depends on no parameter."""


RECORD = np.dtype(list(Operation.__annotations__.items()), align=True)
"""An `Operation` as an element of an array, which is how the kernels get it."""


class Edges(NamedTuple):
    """A graph's edges, sorted by their receiver."""

    starts: Array
    """Where each receiver's edges start, and then where the last one's end."""
    senders: Array
