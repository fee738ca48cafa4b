"""One member's pass over its images, a tile at a time, so that the work stays in the cache."""

import math

import numpy as np

from privtune.models.backends.numba.algebra import Array, entry_point, kernel
from privtune.models.backends.numba.gpa.playback import Workspace, place, play, play_backwards
from privtune.models.backends.numba.gpa.program import LEFT_OUT, Ports
from privtune.models.backends.numba.gpa.tape import Tape
from privtune.models.backends.numba.gpa.tiles import TILE, constant, spread, store
from privtune.models.backends.numba.optimizers import optimizer_step
from privtune.models.backends.numba.pack import Job
from privtune.models.backends.numba.sparse_rows import SparseRows
from privtune.models.backends.stacked.stack import GRAD, VALUE


@kernel
def _load_images(
    values: Array, ports: Ports, table: SparseRows, privacy: Array, rows: Array
) -> None:
    """Put up to `TILE` rows into the lanes. The other lanes repeat the last row."""
    for unit in range(ports.nodes.units):
        for node in range(ports.nodes.nodes):
            usual = spread(ports.usual, unit * ports.nodes.nodes + node)
            store(values, place(ports.nodes, unit, node), usual)

    for lane in range(TILE):
        row = rows[min(lane, len(rows) - 1)]
        for entry in range(table.starts[row], table.starts[row + 1]):
            node = ports.positions[table.nodes[entry]]
            for feature in range(0 if node == LEFT_OUT else table.values.shape[1]):
                at = place(ports.nodes, ports.first_feature + feature, node)
                values[TILE * at + lane] = table.values[entry, feature]
        for unit in range(ports.privacy.units):
            at = ports.privacy.start + unit * ports.privacy.unit_step
            values[np.uint64(TILE * at + lane)] = privacy[row, unit]


@kernel
def _cross_entropy(margin: float, negative: float, positive: float) -> tuple[float, float]:
    """Return an image's loss and its slope, from the weights of the two classes in its target."""
    odds = math.exp(-abs(margin))
    loss = (negative + positive) * math.log1p(odds) + margin * (
        negative if margin > 0 else -positive
    )
    # `odds` is at most 1, so neither form of the sigmoid can overflow.
    return loss, (negative + positive) * (1 if margin > 0 else odds) / (1 + odds) - positive


@entry_point
def run_job(
    job: Job,
    table: SparseRows,
    privacy: Array,
    state: Array,
    spans: Array,
    tape: Tape,
    ports: Ports,
    workspace: Workspace,
) -> float:
    """Do a member's job, and return the sum of its batches' losses.

    `privacy` is `[rows, inputs]`: what each row has for `Ports.privacy`.
    """
    values, grads, dropout = workspace.values, workspace.grads, job.dropout
    negatives = TILE * ports.logits.start
    positives = negatives + TILE
    loss = 0.0
    step = job.optimizer.steps
    for batch in range(0, len(job.rows), job.batch_size):
        end = min(batch + job.batch_size, len(job.rows))
        batch_weight = 0.0
        for label in job.labels[batch:end]:
            batch_weight += job.class_weights[label]

        for start in range(batch, end, TILE):
            images = min(TILE, end - start)
            _load_images(values, ports, table, privacy, job.rows[start : start + images])
            for lane in range(images if len(dropout.image_keys) else 0):
                workspace.image_keys[lane] = dropout.image_keys[start + lane]
            play(tape, workspace, state[VALUE], job.activation, dropout.threshold, dropout.scale)
            if not len(job.labels):
                for lane in range(images):
                    job.margins[start + lane] = values[positives + lane] - values[negatives + lane]
                continue

            # The spare lanes keep a gradient of 0, so they add nothing to that of a weight.
            for at in range(tape.tiles):
                store(grads, at, constant(grads, 0.0))
            for lane in range(images):
                label = job.labels[start + lane]
                image_loss, slope = _cross_entropy(
                    values[positives + lane] - values[negatives + lane],
                    job.targets[label, 0] / batch_weight,
                    job.targets[label, 1] / batch_weight,
                )
                loss += image_loss
                grads[positives + lane], grads[negatives + lane] = slope, -slope
            play_backwards(tape, workspace, state[VALUE], state[GRAD], job.activation)

        if len(job.labels):
            step += 1
            optimizer_step(state, spans, job.optimizer, step)
    return loss
