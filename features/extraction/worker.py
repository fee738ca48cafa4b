"""The Ray actor that holds the networks and turns photos into features."""

import os
import re
import socket
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from privtune.cluster.gpu_probe import probe_device, probe_gpu
from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import InputError, PrivtuneError
from privtune.dataset.dataset import Floats
from privtune.dataset.decoding import UnreadableError, decode
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.loading import OFFLINE_VARIABLES, NetworkLoader
from privtune.features.extraction.stages import OBJECTS, REGIONS, OutputSchema, Stage
from privtune.features.extraction.tasks import (
    MEMORY_ADVICE,
    Device,
    DeviceFault,
    PhotoResult,
    PhotoTask,
)

# Torch raises a plain RuntimeError for many of these, so only the text tells them apart.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC\w*_FAILED|bad_alloc", re.I)
_GPU_ERROR = re.compile(r"CUDA (driver )?error|CUBLAS_STATUS|CUDNN_STATUS|cuDNN")


class _DecodedPhoto(NamedTuple):
    inputs: dict[str, Any]
    """The network's input for each stage that the photo needs."""
    cached_objects: Floats | None


class Worker:
    """A worker is given two batches at a time. It decodes one while its networks run the other."""

    def __init__(self, size: WorkerSize) -> None:
        os.environ.update(OFFLINE_VARIABLES, HF_HUB_OFFLINE="1")
        torch.set_num_threads(1)
        # TF32 would round convolutions to 10 bits, though float32 was asked for.
        torch.backends.cudnn.allow_tf32 = False
        # A worker that was given no GPU still sees them all.
        self._device = torch.device("cuda" if size.gpus else "cpu")
        self._decoders = ThreadPoolExecutor(int(size.cpus))
        self._inference_lock = threading.Lock()
        self._networks: dict[str, Network] = {}
        self._loader = NetworkLoader(self._device)

    def check_device(self) -> Device:
        """Return what this worker computes on.

        Raises:
            PrivtuneError: it was given a GPU that torch cannot use.
        """
        return Device(
            name=probe_device(has_gpu=self._device.type == "cuda"),
            host=socket.gethostname(),
            node_id=ray.get_runtime_context().get_node_id(),
            gpu_ids=tuple(map(str, ray.get_gpu_ids())),
        )

    def load(
        self, stages: Sequence[Stage], weight_files: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, OutputSchema]:
        """Load each stage's network, and return what each stage gives.

        Args:
            weight_files: by the digest of the weights and then by file name, a Ray reference to
                the file's bytes.
        """
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch, torch.no_grad():
            # Ultralytics writes a settings file, which must not replace the user's own.
            os.environ["YOLO_CONFIG_DIR"] = scratch
            for stage in stages:
                folder = Path(scratch, stage.weights.digest)
                if not folder.exists():
                    folder.mkdir()
                    for name, reference in weight_files[stage.weights.digest].items():
                        ray.get(reference).tofile(folder / name)

                try:
                    self._networks[stage.name] = self._loader.load(stage, folder)
                except InputError:
                    raise
                except Exception as error:
                    raise _loading_error(error, stage, folder) from None
        return {name: network.schema for name, network in self._networks.items()}

    def extract(self, tasks: Sequence[PhotoTask]) -> list[PhotoResult] | DeviceFault:
        """Return the result of each task, in the same order, unless the device fails."""
        try:
            return self._extract(tasks)
        except Exception as error:
            # An error that a photo causes has become its result, and does not get here.
            return DeviceFault(_first_line(error).rstrip("."), _is_out_of_memory(error))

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
            # Ultralytics already uses the GPU when it prepares a photo.
            if _is_device_fault(error):
                raise
            if isinstance(error, UnreadableError):
                return PhotoResult(failure=str(error), unreadable=True)
            return PhotoResult(failure=f"cannot be resized for the models: {_first_line(error)}")
        return _DecodedPhoto(inputs, task.cached_objects)

    def _infer_isolating_failures(self, batch: Sequence[_DecodedPhoto]) -> list[PhotoResult]:
        """If a batch fails, try its photos one by one, so that only the faulty one is lost."""
        try:
            return self._infer(batch)
        except Exception as error:
            if _is_device_fault(error):
                raise
            if len(batch) == 1:
                if self._device.type == "cuda":
                    # A failing GPU can also show as wrong numbers, or as any other error.
                    probe_gpu()
                return [PhotoResult(failure=f"a model failed on it: {_first_line(error)}")]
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


def _is_out_of_memory(error: Exception) -> bool:
    has_the_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_the_type or bool(_OUT_OF_MEMORY.search(str(error)))


def _is_device_fault(error: Exception) -> bool:
    is_gpu_error = isinstance(error, torch.AcceleratorError) or bool(_GPU_ERROR.search(str(error)))
    return is_gpu_error or _is_out_of_memory(error)


def _loading_error(error: Exception, stage: Stage, folder: Path) -> PrivtuneError:
    name = stage.weights.name
    cause = _first_line(error).replace(f"{folder}/", "").rstrip(".")
    if not _is_device_fault(error):
        # Each library raises its own types of error for a bad file.
        return InputError(f"{name}: cannot be loaded: {cause}.")

    advice = MEMORY_ADVICE if _is_out_of_memory(error) else "Check `nvidia-smi` on that node."
    return PrivtuneError(f"Node {socket.gethostname()} cannot load {name}: {cause}. {advice}")


def _first_line(error: Exception) -> str:
    message = str(error).strip() or repr(error)
    return message.splitlines()[0][:200]
