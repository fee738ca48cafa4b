"""Loading the networks of an extraction's stages."""

from pathlib import Path

import torch

from privtune.dataset.dataset import SCENES
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.classifiers import (
    ImageClassifier,
    LoadedClassifier,
    RegionClassifier,
    load_classifier,
)
from privtune.features.extraction.networks.detectors import HuggingFaceDetector, UltralyticsDetector
from privtune.features.extraction.networks.embedders import HuggingFaceImageModel
from privtune.features.extraction.stages import OBJECTS, REGIONS, Stage

OFFLINE_VARIABLES = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    # With this, Ultralytics loads only the weights of a checkpoint and never runs it as a pickle.
    "ULTRALYTICS_SAFE_LOAD": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
"""These must be in the environment before the first network is loaded."""


class NetworkLoader:
    """Loads networks onto one device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._classifiers_by_digest: dict[str, LoadedClassifier] = {}

    def load(self, stage: Stage, folder: Path) -> Network:
        """Return the network of a stage, whose weights are the files in `folder`."""
        weights = stage.weights
        if stage.name == OBJECTS:
            detector = HuggingFaceDetector if weights.library == "hf" else UltralyticsDetector
            return detector(folder, stage.settings, self._device)

        precision = stage.settings["precision"]
        gives_logits = stage.name in (SCENES, "imagenet")
        if weights.library == "hf":
            return HuggingFaceImageModel(folder, gives_logits, precision, self._device)

        # Stages with the same weights, such as `imagenet` and `image`, share one loaded model.
        if weights.digest not in self._classifiers_by_digest:
            loaded = load_classifier(weights.library, folder, precision, self._device)
            self._classifiers_by_digest[weights.digest] = loaded
        classifier = ImageClassifier(
            self._classifiers_by_digest[weights.digest],
            gives_logits=gives_logits,
            size=stage.settings["size"],
            precision=precision,
            device=self._device,
        )
        return RegionClassifier(classifier) if stage.name == REGIONS else classifier
