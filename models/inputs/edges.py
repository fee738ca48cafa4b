"""The edges among the objects of each photo."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privtune.models.inputs.examples import Floats, Indices

NEIGHBOURS = 3
"""With `edges: nearest`, an object hears from so many others."""
_PAIRS_AT_ONCE = 2_000_000


class Links(NamedTuple):
    """Edges between nodes that are numbered through all images, sorted by their target."""

    source: NDArray[np.integer]
    target: NDArray[np.integer]
    kind: Indices | None = None
    weight: Floats | None = None


def runs_from(starts: Indices, lengths: Indices) -> Indices:
    """Return the positions of some stretches of an array, one stretch after the other."""
    shifts: Indices = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


def among_objects(edges: str, image: Indices, boxes: Floats | None) -> Links:
    """Return the edges `full`, `overlap`, `nearest` or `none`, for objects sorted by `image`."""
    counts = np.bincount(image)
    first_of_image, partners = (np.cumsum(counts) - counts)[image], counts[image]
    block_of = np.cumsum(partners) // _PAIRS_AT_ONCE
    blocks = np.split(np.arange(len(image)), np.flatnonzero(np.diff(block_of)) + 1)

    found = [np.empty((2, 0), np.int32)]
    for targets in blocks if edges != "none" else ():
        source = runs_from(first_of_image[targets], partners[targets])
        pairs = np.stack([source, np.repeat(targets, partners[targets])]).astype(np.int32)
        pairs = pairs[:, pairs[0] != pairs[1]]
        if edges != "full":
            assert boxes is not None, "`lacking` and the model's card rule this out"
            choose = _overlapping if edges == "overlap" else _nearest
            pairs = pairs[:, choose(boxes[pairs[0]], boxes[pairs[1]], pairs[1])]
        found.append(pairs)
    return Links(*np.concatenate(found, axis=1))


def both_ways(subject: Indices, object_: Indices, kind: Indices, weight: Floats | None) -> Links:
    """Return an edge along each relation, of the kind 2k, and one against it, of the kind 2k + 1.

    If the table has a relation in both directions, neither gets a second edge.
    """
    source, target = np.concatenate([subject, object_]), np.concatenate([object_, subject])
    kinds = np.concatenate([2 * kind, 2 * kind + 1])
    keys = np.stack([kinds // 2, source, target])
    order = np.lexsort(keys)
    first = order[np.diff(keys[:, order], prepend=-1).any(axis=0)]
    weights = None if weight is None else np.tile(weight, 2)[first]
    return Links(source[first], target[first], kinds[first], weights)


def _overlapping(one: Floats, other: Floats, target: NDArray[np.int32]) -> Indices:
    """Return the pairs of boxes that share some area."""
    starts = np.maximum(one[:, :2], other[:, :2])
    ends = np.minimum(one[:, :2] + one[:, 2:], other[:, :2] + other[:, 2:])
    # Boxes that only touch must not overlap by rounding.
    return np.flatnonzero((ends - starts > 1e-6).all(axis=1))


def _nearest(one: Floats, other: Floats, target: NDArray[np.int32]) -> Indices:
    """Return, for each target, the pairs in which the centres of the boxes are nearest."""
    offsets = one[:, :2] + one[:, 2:] / 2 - other[:, :2] - other[:, 2:] / 2
    order = np.lexsort((np.square(offsets).sum(axis=1), target))
    rank = np.arange(len(target)) - np.searchsorted(target, target)
    return order[rank < NEIGHBOURS]
