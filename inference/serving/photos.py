"""Extracting a request's photos in the serving process, one at a time."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from privtune.core.environment import environment
from privtune.core.errors import InputError
from privtune.dataset.dataset import CONCEPTS, Detections, Floats, Photos
from privtune.dataset.decoding import UnreadableError, decode
from privtune.features.extraction.concepts.scores import Concepts
from privtune.features.extraction.networks.base import Network
from privtune.features.extraction.networks.loading import OFFLINE_VARIABLES, NetworkLoader
from privtune.features.extraction.stages import IMAGE, OBJECTS, REGIONS, Stage
from privtune.features.extraction.weights import detector_weights, image_model_weights
from privtune.inference.card import ModelCard
from privtune.inference.serving.single_image import examples_of_one_image
from privtune.models.inputs.examples import Examples


class PhotoExtractor:
    """Holds the networks that made a model's training data, with the same settings.

    `extract` would start Ray and load the networks for every request, and on a GPU it would round
    a photo's features differently from one batch to the next.
    """

    def __init__(self, card: ModelCard) -> None:
        if card.provenance.get("source") != "extract":
            raise InputError(
                f"The model needs photos, but its training data, {card.dataset}, was not "
                "extracted from photos. There are no settings to repeat, so it cannot be served."
            )
        # The detector comes first, because `regions` reads its boxes.
        names = [OBJECTS, *card.widths] if "entities" in card.inputs else list(card.widths)
        stages = {name: _stage(name, card.provenance[name]) for name in names}

        self._concepts = None
        if CONCEPTS in stages:
            self._concepts = Concepts.embed(card.names[CONCEPTS], stages[CONCEPTS].weights)
            # If both come from one model, it is loaded and run once.
            if IMAGE in stages and stages[IMAGE].weights.digest == stages[CONCEPTS].weights.digest:
                del stages[CONCEPTS]
        self._networks = _load_networks(list(stages.values()))

    def examples(self, photo: bytes) -> Examples:
        """Return what the model reads of a photo, given the content of its file.

        Raises:
            UnreadableError: with the reason why the photo has no features.
        """
        image = decode(photo)
        features = self._features(image)
        if self._concepts:
            embedding = features[CONCEPTS if CONCEPTS in features else IMAGE]
            features[CONCEPTS] = self._concepts.scores(embedding)

        entities: list[str] = []
        detections = Detections.ordered([], [])
        if OBJECTS in features:
            rows = features.pop(OBJECTS)
            entities = self._networks[OBJECTS].schema.names
            detections = Detections.ordered([0] * len(rows), rows[:, 0], rows[:, 1], rows[:, 2:])

        examples = examples_of_one_image(entities, detections, features)
        return dataclasses.replace(examples, photos=_DecodedPhoto("", [], [], image))

    @torch.inference_mode()
    def _features(self, image: Image.Image) -> dict[str, Floats]:
        features: dict[str, Floats] = {}
        for stage, network in self._networks.items():
            try:
                prepared = network.prepare(image)
                if stage == REGIONS:
                    prepared = prepared, features[OBJECTS]
                (features[stage],) = network.infer([prepared])
            except Exception as error:  # The libraries' errors have no common base.
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                raise UnreadableError(f"a model failed on it: {cause}") from None
            if not np.isfinite(features[stage]).all():
                raise UnreadableError(f"a model failed on it: its {stage} are not finite")
        return features


@dataclasses.dataclass(frozen=True)
class _DecodedPhoto(Photos):
    """A single image that is in memory, and has no file."""

    photo: Image.Image

    def decoded(self, image: int) -> Image.Image:
        return self.photo


def _stage(name: str, made: Mapping[str, Any]) -> Stage:
    """Return the stage that `made`, its provenance, describes. This may download its weights."""
    if name == OBJECTS:
        weights = detector_weights(made["model"])
    else:
        weights = image_model_weights(made["model"], f"The model of the {name},")
    if weights.digest != made["weights"]:
        raise InputError(f"{weights.name}: not the weights that the training data was made with.")
    return Stage(name, weights, dict(made))


@torch.no_grad()
def _load_networks(stages: Sequence[Stage]) -> dict[str, Network]:
    loader = NetworkLoader(torch.device("cpu"))
    networks = {}
    with (
        tempfile.TemporaryDirectory(prefix="privtune-") as scratch,
        # Ultralytics writes a settings file, which must not replace the user's own.
        environment(**OFFLINE_VARIABLES, YOLO_CONFIG_DIR=scratch),
    ):
        for stage in stages:
            with stage.weights.in_one_folder() as folder:
                networks[stage.name] = loader.load(stage, folder)
    return networks
