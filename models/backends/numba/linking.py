"""Compile the kernels that only other kernels call as part of their entry point, and not before.

Numba optimises each function together with all that it calls, and makes machine code of the lot.
A kernel four calls deep goes through that five times, though only the entry point's copy ever runs.
Leaving out the other four saves about a quarter of the time that a first search spends compiling.

This overrides methods that are private to Numba. A version without them compiles as usual.
"""

from typing import Any

from numba.core import codegen, compiler


class _LinkedOnly(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that callers copy into their own, and that never runs by itself."""

    def _optimize_final_module(self) -> None:
        # Callers link this copy. With this linkage, they drop a function once it is inlined.
        self._shared_module = self._final_module.clone()
        for function in _definitions(self._shared_module):
            if function.linkage.name == "external":
                function.linkage = "linkonce_odr"

        # LLVM makes no machine code for a function with this linkage.
        for function in _definitions(self._final_module):
            function.linkage = "available_externally"

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """A `pipeline_class` for `numba.njit`, for a function that Python never calls."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


def _definitions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]
