"""From the files of a batch of photos to their features. This needs no Ray."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from privtune.cluster.gpu_probe import probe_gpu
from privtune.dataset.dataset import Floats
from privtune.dataset.decoding import UnreadableError, decode
from privtune.features.extraction.faults import first_line, is_device_fault, is_out_of_memory
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.stages import OBJECTS, REGIONS
from privtune.features.extraction.tasks import DeviceFault, PhotoResult, PhotoTask

BATCHES_AT_ONCE = 2
"""One batch is decoded while the networks run another."""


class _DecodedPhoto(NamedTuple):
    inputs: dict[str, Any]
    """The network's input for each stage that the photo needs."""
    cached_objects: Floats | None


class Pipeline:
    """Call `extract` from `BATCHES_AT_ONCE` threads, and decoding runs ahead of the networks.

    Args:
        networks: by the name of their stage, in the order of the stages.
        decoders: the number of threads that decode and resize photos.
    """

    def __init__(
        self, networks: Mapping[str, Network], device: torch.device, decoders: int
    ) -> None:
        self._networks = networks
        self._device = device
        self._decoders = ThreadPoolExecutor(decoders)
        self._inference_lock = threading.Lock()

    def extract(self, tasks: Sequence[PhotoTask]) -> list[PhotoResult] | DeviceFault:
        """Return the result of each task, in the same order, unless the device fails."""
        try:
            return self._extract(tasks)
        except Exception as error:
            # An error that a photo causes has become its result, and does not get here.
            return DeviceFault(first_line(error).rstrip("."), is_out_of_memory(error))

    def _extract(self, tasks: Sequence[PhotoTask]) -> list[PhotoResult]:
        decoded_or_failed = list(self._decoders.map(self._decode, tasks))
        decoded = [photo for photo in decoded_or_failed if isinstance(photo, _DecodedPhoto)]
        with self._inference_lock, torch.inference_mode():
            inferred = iter(self._infer_isolating_failures(decoded))
        return [
            next(inferred) if isinstance(photo, _DecodedPhoto) else photo
            for photo in decoded_or_failed
        ]

    def _decode(self, task: PhotoTask) -> _DecodedPhoto | PhotoResult:
        """Decode a photo once and prepare the input of each stage, or return the failure."""
        try:
            image = decode(task.data)
            inputs = {name: self._networks[name].prepare(image) for name in task.stages}
        except Exception as error:
            if is_device_fault(error):
                raise
            if isinstance(error, UnreadableError):
                return PhotoResult(failure=str(error), unreadable=True)
            return PhotoResult(failure=f"cannot be resized for the models: {first_line(error)}")
        return _DecodedPhoto(inputs, task.cached_objects)

    def _infer_isolating_failures(self, batch: Sequence[_DecodedPhoto]) -> list[PhotoResult]:
        """If a batch fails, try its photos one by one, so that only the faulty one is lost."""
        try:
            return self._infer(batch)
        except Exception as error:
            if is_device_fault(error):
                raise
            if len(batch) == 1:
                if self._device.type == "cuda":
                    # A failing GPU can also show as wrong numbers, or as any other error.
                    probe_gpu()
                return [PhotoResult(failure=f"a model failed on it: {first_line(error)}")]
        return [self._infer_isolating_failures([photo])[0] for photo in batch]

    def _infer(self, batch: Sequence[_DecodedPhoto]) -> list[PhotoResult]:
        results = [PhotoResult() for _ in batch]
        # The networks are in the order of the stages, so the detector runs before `regions`.
        for name, network in self._networks.items():
            positions = [position for position, photo in enumerate(batch) if name in photo.inputs]
            if not positions:
                continue
            inputs = [
                _stage_input(name, batch[position], results[position]) for position in positions
            ]
            for position, rows in zip(positions, network.infer(inputs), strict=True):
                if not np.isfinite(rows).all():
                    raise ArithmeticError(f"its {name} are not finite")
                results[position].features[name] = rows
        return results


def _stage_input(stage_name: str, photo: _DecodedPhoto, result_so_far: PhotoResult) -> Any:
    """Return what a network takes for one photo. `regions` also takes the photo's detections."""
    if stage_name != REGIONS:
        return photo.inputs[stage_name]
    objects = result_so_far.features.get(OBJECTS, photo.cached_objects)
    return photo.inputs[REGIONS], objects
