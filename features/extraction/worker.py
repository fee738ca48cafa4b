"""The Ray actor that holds the networks and turns photos into features."""

import os
import socket
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
import torch

from privtune.cluster.gpu_probe import probe_device
from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import InputError, PrivtuneError
from privtune.features.extraction.conversion.store import move_to_onnx_runtime
from privtune.features.extraction.faults import first_line, is_device_fault, is_out_of_memory
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.loading import OFFLINE_VARIABLES, NetworkLoader
from privtune.features.extraction.pipeline import Pipeline
from privtune.features.extraction.stages import Stage
from privtune.features.extraction.tasks import (
    MEMORY_ADVICE,
    Device,
    DeviceFault,
    Loaded,
    PhotoResult,
    PhotoTask,
)


class Worker:
    """A worker is given two batches at a time. It decodes one while its networks run the other."""

    def __init__(self, size: WorkerSize) -> None:
        os.environ.update(OFFLINE_VARIABLES, HF_HUB_OFFLINE="1")
        torch.set_num_threads(1)
        # TF32 would round convolutions to 10 bits, though float32 was asked for.
        torch.backends.cudnn.allow_tf32 = False
        # A worker that was given no GPU still sees them all.
        self._device = torch.device("cuda" if size.gpus else "cpu")
        self._networks: dict[str, Network] = {}
        self._pipeline = Pipeline(self._networks, self._device, decoders=int(size.cpus))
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
    ) -> Loaded:
        """Load each stage's network.

        Args:
            weight_files: by the digest of the weights and then by file name, a Ray reference to
                the file's bytes.
        """
        left_in_torch = {}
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
                    if reason := self._convert(stage):
                        left_in_torch[stage.weights.name] = reason
                except InputError:
                    raise
                except Exception as error:
                    raise _loading_error(error, stage, folder) from None
        schemas = {name: network.schema for name, network in self._networks.items()}
        return Loaded(schemas, left_in_torch)

    def _convert(self, stage: Stage) -> str | None:
        """Return the reason, if the stage should run in ONNX Runtime and cannot."""
        if self._device.type != "cpu" or stage.settings["precision"] != "float32":
            return None
        return move_to_onnx_runtime(self._networks[stage.name].forward, stage)

    def extract(self, tasks: Sequence[PhotoTask]) -> list[PhotoResult] | DeviceFault:
        """Return the result of each task, in the same order, unless the device fails."""
        return self._pipeline.extract(tasks)


def _loading_error(error: Exception, stage: Stage, folder: Path) -> PrivtuneError:
    name = stage.weights.name
    cause = first_line(error).replace(f"{folder}/", "").rstrip(".")
    if not is_device_fault(error):
        # Each library raises its own types of error for a bad file.
        return InputError(f"{name}: cannot be loaded: {cause}.")

    advice = MEMORY_ADVICE if is_out_of_memory(error) else "Check `nvidia-smi` on that node."
    return PrivtuneError(f"Node {socket.gethostname()} cannot load {name}: {cause}. {advice}")
