"""The settings of torch under which a run has the same numbers on every try."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Make torch compute in full float32, and give the same bits, for the length of the block.

    With one thread, no sum depends on the number of cores. A GPU adds in a fixed order. Denormal
    numbers count as zero, because they are slow and Adam's moments of a dead unit decay into them.
    """
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, False)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        if device.type == "cuda" and not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        with _exact_products():
            yield


@contextmanager
def _exact_products() -> Iterator[None]:
    """Turn off TF32 and bfloat16, which cuDNN uses by default and a caller may have turned on.

    torch has an older and a newer switch for each, and reading the older raises if they disagree.
    """
    backends: Any = torch.backends
    newer = (backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    with ExitStack() as stack:
        for backend in newer:
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)

        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for backend in newer:
            backend.fp32_precision = "ieee"
        yield
