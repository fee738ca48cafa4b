"""Products and transposes of contiguous matrices whose rows are a multiple of `LANES` long.

Numba compiles a function anew for each constant integer that it is called with. The kernels
therefore pass `np.int64(0)` where a plain 0 would do, and are compiled once.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from privtune.models.compiled import simd
from privtune.models.compiled.linking import KernelCompiler
from privtune.models.stacked.stack import LANES

Array = NDArray[Any]
Int = int | np.int64
_F = TypeVar("_F", bound=Callable[..., Any])
_SOURCE = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))


def kernel(function: _F) -> _F:
    """Compile a function that only compiled ones call. It counts no references, so it cannot
    allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(function, error_model="numpy", pipeline_class=KernelCompiler, **options)
    return cast(_F, compiled)


def entry_point(function: _F) -> _F:
    """Compile a function that Python calls, and keep the code on disk."""
    # Numba would notice a change in the function's own file, but not in what it calls.
    function.__qualname__ += hashlib.sha256(_SOURCE).hexdigest()[:8]
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "nogil": True}
    try:
        return cast(_F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder can be written
        return cast(_F, numba.njit(function, **options))


def _strip_product(width: int) -> Callable[..., int]:
    """Return a kernel that keeps the sums of `width` columns in registers."""

    @kernel
    def strips(out: Array, a: Array, b: Array, rows: int, depth: int, size: int, first: int) -> int:
        """Add to the columns from `first`, `width` at a time, and return the first one left."""
        while first + width <= size:
            for start in range(0, depth, 64):  # so much of `b` stays in the nearest cache
                for row in range(rows):
                    at = row * depth + start
                    bits = 0  # one for each element of this part of `a` that is not zero
                    for part in range(0, min(64, depth - start), LANES):
                        bits |= simd.nonzero(a, at + part) << part
                    total = simd.load(out, row * size + first, width)
                    while bits:
                        k = simd.lowest_bit(bits)
                        total = simd.add_scaled(total, a, at + k, b, (start + k) * size + first)
                        bits &= bits - 1  # clears the lowest bit
                    simd.store(out, row * size + first, total)
            first += width
        return first

    return strips


_strips_of_64 = _strip_product(64)
_strips_of_32 = _strip_product(32)
_strips_of_16 = _strip_product(16)
_strips_of_8 = _strip_product(LANES)


@kernel
def add_product(out: Array, a: Array, b: Array, rows: int, depth: int, size: int) -> None:
    """Add `a[rows, depth] @ b[depth, size]` to `out`. The zeros of `a` cost nothing."""
    first = _strips_of_64(out, a, b, rows, depth, size, np.int64(0))
    first = _strips_of_32(out, a, b, rows, depth, size, first)
    first = _strips_of_16(out, a, b, rows, depth, size, first)
    _strips_of_8(out, a, b, rows, depth, size, first)


@kernel
def transpose(out: Array, a: Array, rows: int, size: int) -> None:
    """Write the transpose of `a[rows, size]` to `out[size, rows]`."""
    for row in range(0, rows, LANES):
        for at in range(0, size, LANES):
            simd.transpose_tile(out, at * rows + row, rows, a, row * size + at, size)
