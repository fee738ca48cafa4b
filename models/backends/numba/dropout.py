"""Dropout with the masks of `randomness.dropout_mask`, so that every form drops the same units."""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.randomness import HASH_FACTORS, HASH_SHIFT

_FIRST_FACTOR, _SECOND_FACTOR = HASH_FACTORS


class Dropout(NamedTuple):
    """One member's dropout for an epoch. The defaults drop nothing."""

    image_keys: Array = np.empty(0, np.int32)
    """A key for each position in the epoch's order."""
    input_keys: Array = np.empty(0, np.int32)
    hidden_keys: Array = np.empty((0, 0), np.int32)
    """`[hidden layers, padded width]`"""
    threshold: int = -(2**31)
    scale: float = 1.0


@kernel
def keeps(image_key: np.int32, unit_key: np.int32, threshold: int) -> bool:
    mixed = np.int32((image_key ^ unit_key) * _FIRST_FACTOR)
    return bool(np.int32((mixed ^ (mixed >> HASH_SHIFT)) * _SECOND_FACTOR) >= threshold)


@kernel
def drop_hidden(dropout: Dropout, layer: int, x: Array, start: int, slots: int) -> None:
    """Mask a hidden layer's outputs, or their gradients, for the batch at `start`.

    With dropout no images share a slot, so slot 1 is the first image, and so on.
    """
    if not len(dropout.image_keys):
        return
    unit_keys = dropout.hidden_keys[layer]
    scale, zero = x.dtype.type(dropout.scale), x.dtype.type(0)
    for slot in range(1, slots):
        image_key = dropout.image_keys[start + slot - 1]
        units = x[slot * len(unit_keys) :]
        for unit in range(len(unit_keys)):
            units[unit] *= scale if keeps(image_key, unit_keys[unit], dropout.threshold) else zero
