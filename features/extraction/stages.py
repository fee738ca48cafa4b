"""The stages of an extraction. A stage is one network with its settings."""

import hashlib
import json
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.dataset.dataset import CONCEPTS, SCENES
from privtune.features.extraction.weights import (
    CONFIG_FILE,
    ModelParts,
    Weights,
    classifier_weights,
    detector_weights,
    image_model_weights,
    with_tokenizer,
)

log = logging.getLogger("privtune")

OBJECTS = "objects"
REGIONS = "regions"
IMAGE = "image"
DEFAULT_IMAGE_MODEL = "timm:resnet101.tv_in1k"
DEFAULT_REGION_MODEL = "timm:vgg16.tv_in1k"
DEFAULT_CONCEPT_MODEL = "hf:google/siglip-base-patch16-224"
EXTRAS = ("imagenet", IMAGE, REGIONS, "pixels")
"""The values of `--with`."""
PRECISIONS = ("float32", "bfloat16", "float16", "int8")
_PREPROCESSING_VERSION = 1
"""Raise this when a change to decoding or preprocessing makes cached features stale."""


@dataclass(frozen=True)
class Stage:
    name: str
    """`objects`, or the name of the dataset's vectors that it makes."""
    weights: Weights
    settings: dict[str, Any]
    input_key: str = ""
    """The key of the stage whose output this one reads, if any."""

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the output for a photo. Users' caches are stored under it."""
        # For `concepts`, the cache holds the photo's embedding, which is what `image` gives.
        inputs = [
            _PREPROCESSING_VERSION,
            IMAGE if self.name == CONCEPTS else self.name,
            self.weights.digest,
            self.settings,
            self.input_key,
        ]
        return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]

    def provenance(self) -> dict[str, Any]:
        """Return what the dataset's manifest records about this stage."""
        return {"model": self.weights.name, "weights": self.weights.digest, **self.settings}


@dataclass(frozen=True)
class OutputSchema:
    """What a stage gives for a photo: rows of `width` floats.

    `objects` gives a row per detection: a position in `names`, a confidence, and the left, top,
    width and height of the box. `regions` gives a row of features per detection. The other stages
    give one row. If that row holds logits, `names` has the class of each column.
    """

    width: int
    names: list[str] = field(default_factory=list)


def plan_stages(
    *,
    detector: str,
    detector_size: int,
    confidence: float,
    nms: float,
    max_objects: int,
    scene_model: str,
    scene_size: int,
    extras: Collection[str],
    image_model: str,
    region_model: str,
    precision: str,
    has_concepts: bool,
    has_concept_model: bool,
) -> list[Stage]:
    """Check the settings, and then find or download the weights. `concept_stage` adds its own."""
    _check_range("--detector-size", detector_size, 32, 4096)
    _check_range("--scene-size", scene_size, 32, 4096)
    _check_range("--confidence", confidence, 0, 1)
    _check_range("--nms", nms, 0, 1)
    _check_range("--max-objects", max_objects, 1, 10_000)
    for extra in extras:
        _check_choice("--with", extra, EXTRAS)
    _check_choice("--precision", precision, PRECISIONS)

    has_detector = detector.lower() != "none"
    has_scene_model = scene_model.lower() != "none"
    has_extra_network = has_concepts or any(extra != "pixels" for extra in extras)
    if REGIONS in extras and not has_detector:
        raise InputError("--with regions needs a detector.")
    if not (has_detector or has_scene_model or has_extra_network):
        raise InputError("With no detector and no scene model there is nothing to extract.")
    has_image_stage = "imagenet" in extras or IMAGE in extras
    image_model_scores_concepts = has_concepts and not has_concept_model
    if image_model != DEFAULT_IMAGE_MODEL and not (has_image_stage or image_model_scores_concepts):
        raise InputError("--image-model would not be used. Add --with image for its embedding.")
    if region_model != DEFAULT_REGION_MODEL and REGIONS not in extras:
        raise InputError("--region-model would not be used. Add --with regions for its features.")

    stages: dict[str, Stage] = {}

    def add_stage(name: str, weights: Weights, input_key: str = "", **settings: Any) -> None:
        stages[name] = Stage(name, weights, settings | {"precision": precision}, input_key)

    if has_detector:
        weights = detector_weights(detector)
        # The thresholds are made floats, because 1 and 1.0 would give different keys.
        limits: dict[str, Any] = {"confidence": float(confidence), "max_objects": max_objects}
        if weights.library == "ultralytics":
            limits["nms"] = float(nms)
        add_stage(OBJECTS, weights, size=detector_size, **limits)
    if has_scene_model:
        add_stage(SCENES, classifier_weights(scene_model, "--scene-model"), size=scene_size)
    if has_image_stage:
        weights = image_model_weights(image_model, "--image-model")
        if "imagenet" in extras:
            _check_has_classifier(weights)
        for name, size in (("imagenet", 224), (IMAGE, 448)):
            if name in extras and weights.library == "hf":
                stages[name] = _transformers_stage(name, weights, precision)
            elif name in extras:
                add_stage(name, weights, size=size)
    if REGIONS in extras:
        weights = classifier_weights(region_model, "--region-model")
        add_stage(REGIONS, weights, input_key=stages[OBJECTS].key, size=224)
    return list(stages.values())


def concept_stage(model: str, flag: str, precision: str) -> Stage:
    """Return the stage that embeds photos for concepts. `model` came from the option `flag`."""
    weights = image_model_weights(model, flag) if model.startswith("hf:") else None
    if weights is None or not ModelParts.read(weights.files[CONFIG_FILE]).has_text_side:
        raise InputError(
            f"{flag} {model}: has no text side, so it cannot score concepts. Name an image-text "
            f"model for them, as in --concept-model {DEFAULT_CONCEPT_MODEL}."
        )
    # This refuses a model without a tokenizer before any work is done.
    with_tokenizer(weights)
    return _transformers_stage(CONCEPTS, weights, precision)


def _transformers_stage(name: str, weights: Weights, precision: str) -> Stage:
    """Return a stage without a size, because the size is part of the model's own files."""
    if precision == "int8":
        log.warning(
            "--precision int8 does not apply to %s. It gives %s in float32.", weights.name, name
        )
        precision = "float32"
    return Stage(name, weights, {"precision": precision})


def _check_has_classifier(weights: Weights) -> None:
    if weights.library == "hf" and not ModelParts.read(weights.files[CONFIG_FILE]).has_classifier:
        raise InputError(
            f"--with imagenet: {weights.name} has no classifier, so it gives no logits. Use "
            f"--with image for its embedding, or a classifier such as {DEFAULT_IMAGE_MODEL}."
        )


def _check_range(flag: str, value: float, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{flag} {value}: it should be from {low} to {high:,}.")


def _check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} {value}: unknown. {suggest(value, choices)}")
