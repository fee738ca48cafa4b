"""The product of a dropout mask with a matrix, by the method of the Four Russians.

An absent entity is not 0 once it is normalised, so with dropout each image sums its own half or so
of the first layer's rows. Four rows have only 16 subsets. Their sums are worked out once for a
batch, and an image then looks up one sum where it would have added several rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.simd import KEYS_AT_ONCE
from privtune.models.backends.stacked.stack import LANES

_GROUP = 4
_SUBSETS = 2**_GROUP
_STRIP = 32
"""The most columns that are summed at a time, so that the sums stay in the nearest cache."""


class Side(NamedTuple):
    """The images of a batch, or the inputs of a layer: one of the two axes of a mask."""

    rows: Array
    """The row that each has in its matrix."""
    factors: Array
    keys: Array
    """Their dropout keys, followed by `KEYS_AT_ONCE` more of any value."""


class MaskedProduct(NamedTuple):
    """One member's two sides, and room to work."""

    images: Side
    inputs: Side
    threshold: int
    bits: Array
    """Room for an integer for each row of the longer side."""
    sums: Array
    """`[groups, subsets, strip]`, flat. It starts as zeros, which the empty subsets keep."""

    @classmethod
    def of(
        cls, slots: int, inputs: Array, values: Array, keys: Array, threshold: int
    ) -> "MaskedProduct":
        """Take the inputs that are not 0 in the empty image, with their values and their keys.

        The images have the slots from 1 on. Their keys are to be filled in for each batch.
        """
        image_keys = np.zeros(slots + KEYS_AT_ONCE, np.int32)
        sums = torch.from_numpy(values).new_zeros(KEYS_AT_ONCE // _GROUP * _SUBSETS * _STRIP)
        return cls(
            images=Side(np.arange(1, slots), np.ones(slots, values.dtype), image_keys),
            inputs=Side(inputs, values, np.pad(keys, (0, KEYS_AT_ONCE))),
            threshold=threshold,
            bits=np.zeros(max(slots, len(inputs)), np.int64),
            sums=sums.numpy(),  # torch's arrays start on a cache line
        )


@kernel
def add_masked_product(
    product: MaskedProduct,
    out: Array,
    targets: Side,
    target_count: int,
    x: Array,
    sources: Side,
    source_count: int,
    size: int,
) -> None:
    """Add to each target's row of `out` the rows of `x` of the sources that dropout keeps for it.

    Each term is multiplied by the factors of both. The hash of two keys does not depend on their
    order, so the backward pass is the same call with the sides exchanged.
    """
    for start in range(0, source_count, KEYS_AT_ONCE):
        count = min(KEYS_AT_ONCE, source_count - start)
        in_use = (1 << count) - 1
        for target in range(target_count):
            kept = simd.kept_bits(targets.keys[target], sources.keys, start, product.threshold)
            product.bits[target] = kept & in_use

        block = Side(sources.rows[start : start + count], sources.factors[start:], sources.keys)
        bits = product.bits[:target_count]
        first = _wide_strips(out, targets, bits, x, block, product.sums, size, np.int64(0))
        _narrow_strips(out, targets, bits, x, block, product.sums, size, first)


def _strip_product(width: int) -> Callable[..., int]:
    """Return a kernel that keeps the sums of `width` columns in registers."""

    @kernel
    def strips(
        out: Array,
        targets: Side,
        bits: Array,
        x: Array,
        sources: Side,
        sums: Array,
        size: int,
        first: int,
    ) -> int:
        """Add to the columns from `first`, `width` at a time, and return the first one left."""
        while first + width <= size:
            # The subsets that end with a source are those of the sources before it, plus its row.
            for source in range(len(sources.rows)):
                group = source // _GROUP * _SUBSETS
                earlier = 1 << (source % _GROUP)
                row = sources.rows[source] * size + first
                for subset in range(group, group + earlier):
                    total = simd.load(sums, subset * _STRIP, width)
                    total = simd.add_scaled(total, sources.factors, source, x, row)
                    simd.store(sums, (subset + earlier) * _STRIP, total)

            for target in range(len(bits)):
                kept = bits[target]
                total = simd.load(sums, kept % _SUBSETS * _STRIP, width)
                for group in range(1, KEYS_AT_ONCE // _GROUP):
                    # With constant bounds and this exit, LLVM still unrolls the loop.
                    if group * _GROUP >= len(sources.rows):
                        break
                    subset = group * _SUBSETS + (kept >> group * _GROUP) % _SUBSETS
                    total = simd.add(total, sums, subset * _STRIP)
                row = targets.rows[target] * size + first
                simd.add_to(out, row, simd.scaled(total, targets.factors, target))
            first += width
        return first

    return strips


_wide_strips = _strip_product(_STRIP)
_narrow_strips = _strip_product(LANES)
