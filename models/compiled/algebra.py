"""Products and transposes of contiguous matrices whose rows are a multiple of `LANES` long."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from privtune.models.compiled import simd
from privtune.models.compiled.simd import LANES

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_SOURCE = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))


def inner(function: _F) -> _F:
    """Compile a function that only compiled ones call. It counts no references, so it cannot
    allocate."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(_F, numba.njit(function, error_model="numpy", **options))


def entry(function: _F) -> _F:
    """Compile a function that Python calls, and keep the code on disk."""
    # Numba would notice a change in the function's own file, but not in what it calls.
    function.__qualname__ += hashlib.sha256(_SOURCE).hexdigest()[:8]
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, "nogil": True}
    try:
        return cast(_F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder can be written
        return cast(_F, numba.njit(function, **options))


def _strips(width: int) -> Callable[..., int]:
    @inner
    def strips(out: Array, a: Array, b: Array, rows: int, depth: int, size: int, first: int) -> int:
        """Add to the columns from `first`, `width` at a time, and return the first one left."""
        while first + width <= size:
            for start in range(0, depth, 64):  # so much of `b` stays in the nearest cache
                for row in range(rows):
                    at, bits = row * depth + start, 0
                    for part in range(0, min(64, depth - start), LANES):
                        bits |= simd.nonzero(a, at + part) << part
                    total = simd.load(out, row * size + first, width)
                    while bits:
                        k = simd.lowest_bit(bits)
                        total = simd.add_scaled(total, a, at + k, b, (start + k) * size + first)
                        bits &= bits - 1
                    simd.store(out, row * size + first, total)
            first += width
        return first

    return strips


_widest, _wide, _narrow, _narrowest = map(_strips, (64, 32, 16, LANES))


@inner
def add_product(out: Array, a: Array, b: Array, rows: int, depth: int, size: int) -> None:
    """Add `a[rows, depth] @ b[depth, size]` to `out`. The zeros of `a` cost nothing."""
    first = _widest(out, a, b, rows, depth, size, size - size)
    first = _wide(out, a, b, rows, depth, size, first)
    first = _narrow(out, a, b, rows, depth, size, first)
    _narrowest(out, a, b, rows, depth, size, first)


@inner
def transpose(out: Array, a: Array, rows: int, size: int) -> None:
    for row in range(0, rows, LANES):
        for at in range(0, size, LANES):
            simd.transpose_tile(out, at * rows + row, rows, a, row * size + at, size)
