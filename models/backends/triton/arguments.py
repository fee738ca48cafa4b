"""What the kernel is told. The host fills these tuples with numbers, and a program loads them.

A member owns one stretch of the pack's memory, and every *place* below counts floats from its
start. Matrices are stored row by row, and their rows are padded with zeros to `ALIGNMENT`.
"""

from typing import Any, NamedTuple

ALIGNMENT = 16
"""Places and padded widths are multiples of this, which is the least that `tl.dot` takes."""

Number = Any
"""An integer on the host, and a scalar in a program."""
Pointer = Any
"""A tensor on the host, and the address of its first number in a program."""

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "silu", "tanh")
"""The kernel knows each by its position here."""


class Layer(NamedTuple):
    """A linear layer. All but the last go on through any norm, the activation and any dropout."""

    inputs: Number
    outputs: Number
    """Both are padded."""
    weight: Number
    """The place of `[inputs, outputs]`."""
    bias: Number
    x: Number
    """The place of the input, `[rows, inputs]`."""
    z: Number
    """The place of the linear layer's output, `[rows, outputs]`."""
    y: Number
    """The place of the layer's output. Backwards, it takes the gradient before the activation."""
    x_grad: Number
    z_grad: Number
    y_grad: Number
    norm: Number
    """The place of six vectors of `channels`, in the order of `WEIGHT` and the names after it."""
    channels: Number
    """The padded number of the norm's units or nodes, or 0 if there is no norm."""
    units: Number
    """The outputs that are not padding."""
    unit_keys: Number
    """Where the dropout keys of the outputs start in `Tables.unit_keys`."""


WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, SUM, SQUARES = range(6)
"""A norm's vectors. The last two are a batch's sum, and that of its squared deviations."""


class Member(NamedTuple):
    """A run. Its memory holds its state, that state's gradient and two moments, and its batch."""

    start: Number
    """Where its memory starts, in units of `ALIGNMENT` floats."""
    size: Number
    """The floats of its state, which are the parameters and then the `norm`s."""
    parameters: Number
    """How many of those come before the `norm`s."""
    first_layer: Number
    """Its first row in `Tables.layers`."""
    layers: Number
    batch_size: Number
    activation: Number
    drops: Number
    """1 if it has dropout."""
    dropout_threshold: Number
    input_keys: Number
    """Where the dropout keys of its inputs start in `Tables.unit_keys`."""
    loss_table: Number
    """Where its images' rows start in `Tables.targets` and `Tables.image_weights`."""
    has_labels: Number
    """1 if each logit is a label of its own, and 0 if they are classes."""
    node_layers: Number
    """How many layers work on nodes, before the pooling. The rest of the fields are GA-MLP's."""
    block: Number
    """If the first layer transforms each feature on its own, the outputs for each, and else 0."""
    most_rows: Number
    """The padded number of rows of nodes that a batch can have."""
    membership: Number
    """The place of `[images, most_rows]`: each row's weight in each image's pooling."""
    row_counts: Number
    """The place of `[most_rows]`: how many of the batch's images each row stands for."""
    row_nodes: Number
    """The place of `[most_rows]`: each row's node."""
    row_sums: Number
    """The place of a vector of `[most_rows]` to work in."""


class Factors(NamedTuple):
    """The numbers of a member that are no integers."""

    dropout: Number
    """What a kept unit is multiplied by."""
    pooling: Number
    """A node's weight in its image's sum."""


class Shape(NamedTuple):
    """The sizes of a `SparseTable`."""

    width: Number
    dense_width: Number
    most_entries: Number
    """The most exceptions of any row. It is 0 if every column is dense."""
    features: Number
    """The columns that belong to one node."""


class Rows(NamedTuple):
    """The inputs: the arrays of a `SparseTable`, and its `Shape`."""

    shape: Pointer
    empty: Pointer
    starts: Pointer
    columns: Pointer
    exceptions: Pointer
    """The table's `values`, a name that Triton's tuples have taken."""
    dense_columns: Pointer
    dense: Pointer


class Tables(NamedTuple):
    """What stays the same from one epoch to the next."""

    members: Pointer
    factors: Pointer
    layers: Pointer
    unit_keys: Pointer
    targets: Pointer
    """`[images, sums]`, which `loss_sums.py` describes."""
    image_weights: Pointer
    """A batch's loss is divided by the sum of these."""


class Share(NamedTuple):
    """One program's part of a `Job`."""

    member: Number
    start: Number
    """Where its images start in `Job.order` and `Job.image_keys`."""
    images: Number
    first_step: Number
    """Its first row in `Job.coefficients`."""
    is_training: Number


class Job(NamedTuple):
    """One launch, which takes each member over some images."""

    shares: Pointer
    order: Pointer
    """Positions in `rows`, in the order in which they are visited."""
    rows: Pointer
    """Each image's row in `Rows`."""
    image_keys: Pointer
    """A dropout key for each place in `order`."""
    coefficients: Pointer
    """The optimiser's `Coefficients` for each step of each member."""
    results: Pointer
    """In training, each program's sum of its batches' losses. Else `[programs, images, classes]`
    logits."""
