"""The C compiler that torch needs on a GPU.

Torch hands some products of matrices, such as those of GPA's backward pass, to Triton, which
compiles a Python extension at their first use. With `TORCH_DISABLE_NATIVE_JIT=1`, torch uses its
ready-made kernels instead.
"""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

NO_COMPILING = "TORCH_DISABLE_NATIVE_JIT"


def missing_build_tool() -> str | None:
    """Name what torch would need and not find if it compiled a kernel in this environment."""
    if os.environ.get(NO_COMPILING) == "1" or importlib.util.find_spec("triton") is None:
        return None

    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(shutil.which(compiler) for compiler in compilers):
        return "C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python.h"
    return None


def torch_variables() -> dict[str, str]:
    """Return the variables with which torch trains on this machine's GPUs as it is equipped."""
    return {NO_COMPILING: "1"} if missing_build_tool() else {}
