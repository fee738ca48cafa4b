"""A training step as a CUDA graph, so that a GPU is not left waiting for each small launch."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from privtune.models.backends.stacked.batches import Batch

_WARM_UP_STEPS = 2
TRIAL_STEPS = _WARM_UP_STEPS + 3
"""These are enough to record a graph, and to replay it on other batches."""


def uses_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("PRIVTUNE_CUDA_GRAPHS") != "0"


@dataclass
class _Capture:
    """The graph for one size of batch."""

    steps: int = 0
    parts: dict[str, Tensor] = field(default_factory=dict)
    """The graph reads its batch from these."""
    graph: torch.cuda.CUDAGraph | None = None
    margins: Tensor | None = None


class CapturedStep:
    """Does what `step` does. Each size of batch first runs as it is, and then as a graph."""

    def __init__(self, step: Callable[[Batch], Tensor]) -> None:
        self._step = step
        self._captures: dict[int, _Capture] = {}
        self._stream = torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        capture = self._captures.setdefault(batch.images, _Capture())
        for name, tensor in capture.parts.items():
            tensor.copy_(batch.part(name))

        def part(name: str) -> Tensor:
            if name not in capture.parts:
                capture.parts[name] = batch.part(name).clone()
            return capture.parts[name]

        capture.steps += 1
        if capture.steps <= _WARM_UP_STEPS:
            # Libraries set themselves up for a stream at first use, which a graph cannot record.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                margins = self._step(Batch(batch.images, part))
            torch.cuda.current_stream().wait_stream(self._stream)
            return margins.clone()

        if capture.graph is None or capture.margins is None:
            capture.graph = torch.cuda.CUDAGraph()
            with _no_collection(), torch.cuda.graph(capture.graph, stream=self._stream):
                capture.margins = self._step(Batch(batch.images, part))
        capture.graph.replay()
        return capture.margins.clone()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Keep Python's collector from freeing an older graph, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
