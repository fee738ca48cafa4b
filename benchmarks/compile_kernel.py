"""Compile the GPU's kernel for cards that need not be here, and print what it takes of them.

    python benchmarks/compile_kernel.py [CAPABILITY ...]

Depths, widths and every other key are data to the kernel, so it has just two variants. It exits
with 1 if one spills registers, needs more shared memory than any card has, or would use TF32.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from privtune.models.backends.triton import kernel
from privtune.models.backends.triton.pack import TritonPack
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.mlp import MLP
from privtune.models.inputs.features import prepare
from privtune.models.kernel_check import made_up_examples
from privtune.models.training.pack import initial_module

VARIANTS = {"mlp and s2p": MLP(), "ga-mlp": GAMLP()}
CAPABILITIES = (75, 80, 86, 90)
THREADS_IN_A_WARP = 32
LEAST_SHARED_BYTES = 48 * 1024


class Resources(NamedTuple):
    registers: int
    """For each thread."""
    shared_bytes: int
    spilled_bytes: int
    """For each thread."""
    uses_tensor_cores: bool
    """In float32, they would round to TF32."""


def compile_for(variant, capability):
    """Compile the kernel as the launch of a pack would, for a card such as 90."""
    run = Run(VARIANTS[variant], seed=0)
    inputs = prepare(run.config.features(), made_up_examples(100))
    pack = TritonPack({run: initial_module(run, inputs)}, inputs, torch.empty(0))
    *tensors, has_nodes = pack.arguments(pack.scoring_job(inputs.val.rows))

    function = kernel.visit_images
    types = [*(mangle_type(argument) for argument in tensors), "constexpr"]
    # A launch tells the compiler that torch's tensors start on whole vectors.
    places = [
        place
        for at, argument in enumerate(tensors)
        for place in ([(at, n) for n in range(len(argument))] if at else [(at,)])
    ]
    source = ASTSource(
        function,
        signature=dict(zip(function.arg_names, types, strict=True)),
        constexprs={"has_nodes": has_nodes},
        attrs={place: [["tt.divisibility", 16]] for place in places},
    )
    target = GPUTarget("cuda", capability, THREADS_IN_A_WARP)
    compiled = triton.compile(source, target, kernel.OPTIONS)

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"([A-Z]+):(\d+)", subprocess.check_output(command, text=True)))
    return Resources(
        registers=int(usage["REG"]),
        shared_bytes=compiled.metadata.shared,
        spilled_bytes=int(usage["STACK"]) + int(usage["LOCAL"]),
        uses_tensor_cores=bool(re.search(r"\b(wg)?mma\.", compiled.asm["ptx"])),
    )


def main():
    jobs = list(product(VARIANTS, map(int, sys.argv[1:] or CAPABILITIES)))
    print(f"{'kernel':12} {'card':6} {'registers':>9} {'shared bytes':>13} {'spilled bytes':>14}")
    is_sound = True
    with ProcessPoolExecutor() as pool:
        compiled = pool.map(compile_for, *zip(*jobs, strict=True))
        for (variant, capability), (registers, shared, spilled, tf32) in zip(
            jobs, compiled, strict=True
        ):
            row = f"{variant:12} sm_{capability:<3} {registers:9} {shared:13,} {spilled:14,}"
            print(row + " uses TF32" * tf32, flush=True)
            is_sound &= not (spilled or tf32 or shared > LEAST_SHARED_BYTES)
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
