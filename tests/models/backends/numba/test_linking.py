"""Kernels are compiled as part of their entry point, through private parts of Numba."""

import numba
import numpy as np

from privtune.models.backends.numba.algebra import kernel


@kernel
def total(x):
    result = 0.0
    for at in range(len(x)):
        result += x[at]
    return result


@kernel
def mean(x):
    return total(x) / len(x)


def test_a_kernel_gets_machine_code_only_in_each_function_that_python_calls():
    x = np.array([1.0, 2.0, 6.0])
    assert numba.njit(lambda x: mean(x))(x) == 3
    assert numba.njit(lambda x: mean(x) + total(x))(x) == 12

    (compiled,) = total.overloads.values()
    assert "fadd" in compiled.library.get_llvm_str()
    assert ".cfi_startproc" not in compiled.library.get_asm_str()  # it starts each function
