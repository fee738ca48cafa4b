"""Products and transposes of contiguous matrices whose rows are a multiple of `LANES` long.

Numba compiles a function anew for each constant integer that it is called with. The kernels
therefore pass `np.int64(0)` where a plain 0 would do, and are compiled once.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.cache import keep_on_disk
from privtune.models.backends.numba.linking import KernelCompiler
from privtune.models.backends.stacked.stack import LANES

Array = NDArray[Any]
Int = int | np.int64
_F = TypeVar("_F", bound=Callable[..., Any])
_HAS_ROOM_FOR_128 = torch.backends.cpu.get_cpu_capability() == "AVX512"
"""Whether the registers hold the sums of 128 columns."""
_BLOCK = 64
"""So many rows of a product's right matrix stay in the nearest cache."""


def kernel(function: _F) -> _F:
    """Compile a function that only compiled ones call. It cannot allocate, because it counts no
    references, which would slow the graph models by about a fifth."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(function, error_model="numpy", pipeline_class=KernelCompiler, **options)
    return cast(_F, compiled)


def entry_point(function: _F) -> _F:
    """Compile a function that Python calls, and keep the code on disk."""
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "nogil": True}
    compiled = numba.njit(function, **options)
    keep_on_disk(compiled)
    return cast(_F, compiled)


def _sparse_strip_product(width: int) -> Callable[..., int]:
    """Return a kernel that keeps the sums of `width` columns in registers, and skips zeros."""

    @kernel
    def strips(out: Array, a: Array, b: Array, rows: int, depth: int, size: int, first: int) -> int:
        """Add to the columns from `first`, `width` at a time, and return the first one left."""
        while first + width <= size:
            for start in range(0, depth, _BLOCK):
                in_row = -1 if depth - start >= _BLOCK else (1 << (depth - start)) - 1
                for row in range(rows):
                    at = row * depth + start
                    bits = simd.nonzero(simd.load(a, at, _BLOCK)) & in_row
                    total = simd.load(out, row * size + first, width)
                    while bits:
                        k = simd.lowest_bit(bits)
                        total = simd.add_scaled(total, a, at + k, b, (start + k) * size + first)
                        bits &= bits - 1  # clears the lowest bit
                    simd.store(out, row * size + first, total)
            first += width
        return first

    return strips


def _dense_strip_product(width: int) -> Callable[..., int]:
    """Return a kernel like that of `_sparse_strip_product`, which multiplies the zeros too.

    In a narrow strip, each term of a sum waits for the one before. Four rows at once fill the wait.
    """

    @kernel
    def strips(out: Array, a: Array, b: Array, rows: int, depth: int, size: int, first: int) -> int:
        last = rows - 1
        while first + width <= size:
            for row0 in range(0, rows, 4):
                # Past the end, the last row is worked out again, to the same result.
                row1, row2, row3 = min(row0 + 1, last), min(row0 + 2, last), min(row0 + 3, last)
                total0 = simd.load(out, row0 * size + first, width)
                total1 = simd.load(out, row1 * size + first, width)
                total2 = simd.load(out, row2 * size + first, width)
                total3 = simd.load(out, row3 * size + first, width)
                for k in range(depth):
                    at = k * size + first
                    total0 = simd.add_scaled(total0, a, row0 * depth + k, b, at)
                    total1 = simd.add_scaled(total1, a, row1 * depth + k, b, at)
                    total2 = simd.add_scaled(total2, a, row2 * depth + k, b, at)
                    total3 = simd.add_scaled(total3, a, row3 * depth + k, b, at)
                simd.store(out, row0 * size + first, total0)
                simd.store(out, row1 * size + first, total1)
                simd.store(out, row2 * size + first, total2)
                simd.store(out, row3 * size + first, total3)
            first += width
        return first

    return strips


_strips_of_128 = _sparse_strip_product(128)
_strips_of_64 = _sparse_strip_product(64)
_strips_of_16 = _dense_strip_product(16)
_strips_of_8 = _dense_strip_product(LANES)


@kernel
def add_product(out: Array, a: Array, b: Array, rows: int, depth: int, size: int) -> None:
    """Add `a[rows, depth] @ b[depth, size]` to `out`. It reads up to `_BLOCK` elements past `a`.

    The zeros of `a` are skipped only where that pays, so even the padding of `b` must be finite.
    Each element is summed in the order of `depth`, whichever strip it is in.
    """
    first: Int = np.int64(0)
    if _HAS_ROOM_FOR_128:
        first = _strips_of_128(out, a, b, rows, depth, size, first)
    first = _strips_of_64(out, a, b, rows, depth, size, first)
    first = _strips_of_16(out, a, b, rows, depth, size, first)
    _strips_of_8(out, a, b, rows, depth, size, first)


@kernel
def transpose(out: Array, a: Array, rows: int, size: int) -> None:
    """Write the transpose of `a[rows, size]` to `out[size, rows]`."""
    # Two tiles, one above the other, fill whole cache lines of `out`.
    for top in range(0, rows, 2 * LANES):
        for at in range(0, size, LANES):
            for row in range(top, min(top + 2 * LANES, rows), LANES):
                simd.transpose_tile(out, at * rows + row, rows, a, row * size + at, size)
