"""Whether this process can really compute on its GPU.

Ray counts the GPUs that the driver software lists. Torch may still be unable to use them, and it
would then leave a worker on its CPU without a word.
"""

import re
import shutil
import socket
import subprocess
import warnings
from contextlib import suppress

import torch

from privtune.core.errors import PrivtuneError

_OLDEST_DRIVER_FOR_CUDA = {13: 580, 12: 525}
"""By the major version of the CUDA that torch was built for."""
_NO_GPU_NEEDED = "To use the CPUs instead, ask for 0 GPUs."


def probe_device(*, has_gpu: bool) -> str:
    """Return the name of what a worker computes on, or raise as `probe_gpu` does."""
    return probe_gpu() if has_gpu else f"CPU ({torch.backends.cpu.get_cpu_capability()})"


def probe_gpu() -> str:
    """Run a matrix product on the GPU, and return the GPU's name.

    Raises:
        PrivtuneError: with the node, the cause and the fix.
    """
    # Where torch finds no usable driver, it only says why in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            ones = torch.ones(8, 8, device="cuda")
            total = (ones @ ones).sum().item()
            if total != 8**3:
                raise RuntimeError(f"a product of matrices gave {total}, not {8**3}")
            return str(torch.cuda.get_device_name())
        except (RuntimeError, AssertionError) as error:
            cause = _first_sentence(str(error))
            details = " ".join([str(error), *(str(warning.message) for warning in caught)])

    fix = advise(details, torch.version.cuda, _driver_version())
    raise PrivtuneError(
        f"Node {socket.gethostname()} has a GPU that torch {torch.__version__} cannot use: "
        f"{cause}. {fix} {_NO_GPU_NEEDED}"
    )


def advise(error: str, torch_cuda: str | None, driver: str | None) -> str:
    """Return the fix for an error of torch's.

    Args:
        torch_cuda: the CUDA version that torch was built for, such as `13.0`.
        driver: the version of the NVIDIA driver, such as `550.54.15`, if one answers.
    """
    if torch_cuda is None:
        return "This torch was built without CUDA. Install a CUDA build of torch on that node."
    if driver is None:
        return (
            "`nvidia-smi` finds no NVIDIA driver there. Install one or, in a container, start it "
            "with the NVIDIA runtime."
        )

    driver_major = int(driver.partition(".")[0])
    needed = _OLDEST_DRIVER_FOR_CUDA.get(int(torch_cuda.partition(".")[0]), 0)
    if driver_major < needed:
        fix = f"Its driver is {driver}, and torch's CUDA {torch_cuda} needs {needed} or later."
        if driver_major >= _OLDEST_DRIVER_FOR_CUDA[12]:
            return f"{fix} Update the driver, or install torch's build for CUDA 12.6 (cu126)."
        return f"{fix} Update the driver."
    if "no kernel image" in error or "is not compatible" in error:
        return (
            "This build of torch has no kernels for that card. For a card before Turing, install "
            "torch's build for CUDA 12.6 (cu126), and for a very new one the latest build."
        )
    if "out of memory" in error or "busy or unavailable" in error:
        return "Another process holds the GPU. `nvidia-smi` on that node shows which."
    return "Check `nvidia-smi` on that node, and take the node out of the cluster if it fails."


def _driver_version() -> str | None:
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    command = [program, "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        version = re.match(r"\d+(\.\d+)+", answer.stdout)
        return version[0] if version else None
    return None


def _first_sentence(text: str) -> str:
    return re.split(r"\.\s|\n", text.strip())[0].rstrip(".")
