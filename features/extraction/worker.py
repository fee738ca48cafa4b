"""The Ray actor that holds the networks and turns photos into features."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from privtune.core.errors import InputError
from privtune.features.dataset import SCENES
from privtune.features.extraction.decoding import UnreadableError, decode
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.classifiers import (
    ImageClassifier,
    LoadedClassifier,
    RegionClassifier,
    load_classifier,
)
from privtune.features.extraction.networks.detectors import HuggingFaceDetector, UltralyticsDetector
from privtune.features.extraction.stages import OBJECTS, REGIONS, Output, Stage
from privtune.features.extraction.tasks import Outcome, Task

_OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "ULTRALYTICS_SAFE_LOAD": "true",  # weights only: a checkpoint is never run as a pickle
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class Worker:
    """It is given two batches at a time: while one is in the networks, the other is decoded."""

    def __init__(self, decoders: int) -> None:
        os.environ.update(_OFFLINE)
        torch.set_num_threads(1)
        # TF32 would round convolutions to 10 bits, though float32 was asked for.
        torch.backends.cudnn.allow_tf32 = False
        # A worker that was given no GPU still sees them all.
        has_gpu = ray.get_gpu_ids() and torch.cuda.is_available()
        self._device = torch.device("cuda" if has_gpu else "cpu")
        self._decoders = ThreadPoolExecutor(decoders)
        self._inference = threading.Lock()
        self._networks: dict[str, Network] = {}
        self._backbones: dict[str, LoadedClassifier] = {}

    def load(
        self, stages: Sequence[Stage], files: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Output]:
        """Load each network from `files`: by the weights' digest, references to their bytes."""
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch, torch.no_grad():
            os.environ["YOLO_CONFIG_DIR"] = scratch  # so that the user's settings stay as they are
            for stage in stages:
                folder = Path(scratch, stage.weights.digest)
                if not folder.exists():
                    folder.mkdir()
                    for name, reference in files[stage.weights.digest].items():
                        ray.get(reference).tofile(folder / name)
                try:
                    self._networks[stage.name] = self._load(stage, folder)
                except InputError:
                    raise
                except Exception as error:  # each library has its own for a bad file
                    cause = _first_line(error).replace(f"{folder}/", "").rstrip(".")
                    raise InputError(f"{stage.weights.name}: cannot be loaded: {cause}.") from None
        return {name: network.output for name, network in self._networks.items()}

    def extract(self, tasks: Sequence[Task]) -> list[Outcome]:
        prepared = list(self._decoders.map(self._prepare, tasks))
        sound = [pair for pair in zip(tasks, prepared, strict=True) if isinstance(pair[1], dict)]
        with self._inference, torch.inference_mode():
            inferred = iter(self._infer_or_isolate(sound))
        return [next(inferred) if isinstance(inputs, dict) else inputs for inputs in prepared]

    def _load(self, stage: Stage, folder: Path) -> Network:
        weights, settings = stage.weights, stage.settings
        if stage.name == OBJECTS:
            detector = HuggingFaceDetector if weights.library == "hf" else UltralyticsDetector
            return detector(folder, settings, self._device)
        where = settings["precision"], self._device
        if weights.digest not in self._backbones:
            self._backbones[weights.digest] = load_classifier(weights.library, folder, *where)
        logits = stage.name in (SCENES, "imagenet")
        classifier = ImageClassifier(
            self._backbones[weights.digest], logits, settings["size"], *where
        )
        return RegionClassifier(classifier) if stage.name == REGIONS else classifier

    def _prepare(self, task: Task) -> dict[str, Any] | Outcome:
        """Decode a photo, once, and return the input of each stage or why there is none."""
        try:
            image = decode(task.data)
            return {name: self._networks[name].prepare(image) for name in task.stages}
        except UnreadableError as error:
            return Outcome(failure=str(error), unreadable=True)
        except Exception as error:
            return Outcome(failure=f"cannot be resized for the models: {_first_line(error)}")

    def _infer_or_isolate(self, batch: Sequence[tuple[Task, Any]]) -> list[Outcome]:
        """Where a batch fails, try its photos one by one, so that only the culprit is lost."""
        try:
            return self._infer(batch)
        except Exception as error:
            if len(batch) == 1:
                return [Outcome(failure=f"a model failed on it: {_first_line(error)}")]
        return [self._infer_or_isolate([pair])[0] for pair in batch]

    def _infer(self, batch: Sequence[tuple[Task, Any]]) -> list[Outcome]:
        outcomes = [Outcome() for _ in batch]
        for name, network in self._networks.items():
            todo = [(*pair, o) for pair, o in zip(batch, outcomes, strict=True) if name in pair[1]]
            inputs = [
                (prepared[name], outcome.features.get(OBJECTS, task.objects))
                if name == REGIONS
                else prepared[name]
                for task, prepared, outcome in todo
            ]
            for (*_, outcome), rows in zip(
                todo, network.infer(inputs) if todo else [], strict=True
            ):
                if not np.isfinite(rows).all():
                    raise ArithmeticError(f"its {name} are not finite")
                outcome.features[name] = rows
        return outcomes


def _first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0][:200]
