"""The operations that a graph model is made of, as the kernels read them.

The tensors of a pass lie end to end in one flat array, `values`, and their gradients lie at the
same positions of `grads`. Both start at zero. An operation adds its result to `out`, and its
backward pass adds to the gradients of its operands.

A tensor has a row for each node. If a node's state is wide enough to fill a vector, a pass takes
one image, and a row holds its units. Otherwise a pass takes `TILE` images, and a row holds a *tile*
for each unit, which has that unit of every image. Only the linear layers need to know which it is.
"""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.stacked.stack import LANES

TILE = 2 * LANES
"""The elements of a wide vector. Each tensor has room for a whole number of those."""
NOWHERE = -1
"""The position of something that is not there."""

LINEAR = 0
"""`out += x @ parameter`"""
BIAS = 1
"""`out += parameter`, in each row."""
TILE_LINEAR = 2
"""`out += x @ parameter + bias`, for rows of tiles."""
PROJECT = 3
"""`out[node] += x[node] @ parameter`, for a parameter that is one vector."""
SCALE = 4
"""`out += parameter * x`, for a parameter that is one number."""
ADD = 5
"""`out += x`"""
MULTIPLY = 6
"""`out += x * other`"""
LERP = 7
"""`out` becomes `x + share * (other - x)`."""
COPY = 8
"""`out[:, :columns] += x[:, :columns]`, where the rows of the two differ in length."""
ACTIVATE = 9
"""The network's activation of `out`, in place."""
SQUASH = 10
"""In place, the sigmoid of `out` if `factor` is 1, and its tanh if `factor` is 2."""
SUM_MESSAGES = 11
"""`out[receiver] += weight[edge] * x[sender]`, for each edge. `out` may have longer rows than `x`.
The weights are in `other`, if there is one, and else they are the graph's own."""
MAX_MESSAGES = 12
"""`out[receiver]` becomes the largest of those messages, and must not change afterwards."""
ATTEND = 13
"""`out[edge]` becomes GAT's attention, from the scores `x[sender]` and `other[receiver]`. The
edges are those of the first graph."""
IDENTIFY = 14
"""`out[node] += x[node, 0] * parameter[node]`, for an `x` that needs no gradient."""


class Operation(NamedTuple):
    """One operation. `out`, `x`, `other` and `share` are the positions of tensors in `values`."""

    kind: int
    out: int
    rows: int
    size: int
    """The padded length of a row of `out`."""
    x: int = NOWHERE
    columns: int = 0
    """The length of a row of `x` without its padding."""
    x_size: int = 0
    needs_grad: bool = True
    """False if `x` depends on no parameter."""
    other: int = NOWHERE
    share: int = NOWHERE
    parameter: int = NOWHERE
    """A position in `Stack.state`, as is `bias`."""
    parameter_size: int = 0
    bias: int = NOWHERE
    first_receiver: int = 0
    """The receiver in `Edges` that row 0 of `out` stands for."""
    factor: float = 1.0
    """For `ATTEND` it is the slope below 0."""


RECORD = np.dtype(list(Operation.__annotations__.items()), align=True)
"""An `Operation` as an element of an array, which is how the kernels get it."""


class Edges(NamedTuple):
    """The edges of some graphs, one graph after the other, and sorted by their receiver."""

    starts: Array
    """Where each receiver's edges start, and then where the last one's end."""
    senders: Array
    weights: Array


class Program(NamedTuple):
    """One member's forward pass. Its positions are those of a pass's first image."""

    operations: Array
    edges: Edges
    images: int
    """How many images a pass takes. It is also the step from one unit of an image to the next."""
    length: int
    """How much of `values` it uses."""
    empty_features: Array
    """What `values` starts with: the node features of images that hold no entity."""
    node_starts: Array
    """Where each node's inputs go among those features, or `NOWHERE`."""
    privacy: int
    """Where the inputs of the privacy nodes go."""
    mask_starts: Array
    """Where the dropout mask of each unit goes."""
    unit_keys: Array
    logits: int
