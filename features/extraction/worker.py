"""The Ray actor that holds the networks and turns photos into features."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from privtune.core.errors import InputError
from privtune.features.dataset import SCENES, Floats
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.classifiers import (
    ImageClassifier,
    LoadedClassifier,
    RegionClassifier,
    load_classifier,
)
from privtune.features.extraction.networks.detectors import HuggingFaceDetector, UltralyticsDetector
from privtune.features.extraction.stages import OBJECTS, REGIONS, OutputSchema, Stage
from privtune.features.extraction.tasks import PhotoResult, PhotoTask
from privtune.features.photos.decoding import UnreadableError, decode

_OFFLINE_VARIABLES = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    # With this, Ultralytics loads only the weights of a checkpoint and never runs it as a pickle.
    "ULTRALYTICS_SAFE_LOAD": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class _DecodedPhoto(NamedTuple):
    inputs: dict[str, Any]
    """The network's input for each stage that the photo needs."""
    cached_objects: Floats | None


class Worker:
    """A worker is given two batches at a time. It decodes one while its networks run the other."""

    def __init__(self, decoder_threads: int) -> None:
        os.environ.update(_OFFLINE_VARIABLES)
        torch.set_num_threads(1)
        # TF32 would round convolutions to 10 bits, though float32 was asked for.
        torch.backends.cudnn.allow_tf32 = False
        # A worker that was given no GPU still sees them all.
        has_gpu = ray.get_gpu_ids() and torch.cuda.is_available()
        self._device = torch.device("cuda" if has_gpu else "cpu")
        self._decoders = ThreadPoolExecutor(decoder_threads)
        self._inference_lock = threading.Lock()
        self._networks: dict[str, Network] = {}
        self._classifiers_by_digest: dict[str, LoadedClassifier] = {}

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
                    self._networks[stage.name] = self._load_network(stage, folder)
                except InputError:
                    raise
                except Exception as error:
                    # Each library raises its own types of error for a bad file.
                    cause = _first_line(error).replace(f"{folder}/", "").rstrip(".")
                    raise InputError(f"{stage.weights.name}: cannot be loaded: {cause}.") from None
        return {name: network.schema for name, network in self._networks.items()}

    def extract(self, tasks: Sequence[PhotoTask]) -> list[PhotoResult]:
        """Return the result of each task, in the same order."""
        decoded_or_failed = list(self._decoders.map(self._decode, tasks))
        decoded = [photo for photo in decoded_or_failed if isinstance(photo, _DecodedPhoto)]
        with self._inference_lock, torch.inference_mode():
            inferred = iter(self._infer_isolating_failures(decoded))
        return [
            next(inferred) if isinstance(photo, _DecodedPhoto) else photo
            for photo in decoded_or_failed
        ]

    def _load_network(self, stage: Stage, folder: Path) -> Network:
        weights = stage.weights
        if stage.name == OBJECTS:
            detector = HuggingFaceDetector if weights.library == "hf" else UltralyticsDetector
            return detector(folder, stage.settings, self._device)

        # Stages with the same weights, such as `imagenet` and `image`, share one loaded model.
        precision = stage.settings["precision"]
        if weights.digest not in self._classifiers_by_digest:
            loaded = load_classifier(weights.library, folder, precision, self._device)
            self._classifiers_by_digest[weights.digest] = loaded
        classifier = ImageClassifier(
            self._classifiers_by_digest[weights.digest],
            gives_logits=stage.name in (SCENES, "imagenet"),
            size=stage.settings["size"],
            precision=precision,
            device=self._device,
        )
        return RegionClassifier(classifier) if stage.name == REGIONS else classifier

    def _decode(self, task: PhotoTask) -> _DecodedPhoto | PhotoResult:
        """Decode a photo once and prepare the input of each stage, or return the failure."""
        try:
            image = decode(task.data)
            inputs = {name: self._networks[name].prepare(image) for name in task.stages}
        except UnreadableError as error:
            return PhotoResult(failure=str(error), unreadable=True)
        except Exception as error:
            return PhotoResult(failure=f"cannot be resized for the models: {_first_line(error)}")
        return _DecodedPhoto(inputs, task.cached_objects)

    def _infer_isolating_failures(self, batch: Sequence[_DecodedPhoto]) -> list[PhotoResult]:
        """If a batch fails, try its photos one by one, so that only the faulty one is lost."""
        try:
            return self._infer(batch)
        except Exception as error:
            if len(batch) == 1:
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


def _first_line(error: Exception) -> str:
    message = str(error).strip() or repr(error)
    return message.splitlines()[0][:200]
