"""The stages of an extraction. A stage is one network with its settings."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.features.dataset import SCENES
from privtune.features.extraction.weights import Weights, classifier_weights, detector_weights

OBJECTS = "objects"
REGIONS = "regions"
EXTRAS = ("imagenet", "image", REGIONS, "pixels")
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
        inputs = [
            _PREPROCESSING_VERSION,
            self.name,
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
) -> list[Stage]:
    """Check the settings, and then find or download the weights."""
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
    has_extra_network = any(extra != "pixels" for extra in extras)
    if REGIONS in extras and not has_detector:
        raise InputError("--with regions needs a detector.")
    if not (has_detector or has_scene_model or has_extra_network):
        raise InputError("With no detector and no scene model there is nothing to extract.")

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
    if "imagenet" in extras or "image" in extras:
        weights = classifier_weights(image_model, "--image-model")
        if "imagenet" in extras:
            add_stage("imagenet", weights, size=224)
        if "image" in extras:
            add_stage("image", weights, size=448)
    if REGIONS in extras:
        weights = classifier_weights(region_model, "--region-model")
        add_stage(REGIONS, weights, input_key=stages[OBJECTS].key, size=224)
    return list(stages.values())


def _check_range(flag: str, value: float, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{flag} {value}: it should be from {low} to {high:,}.")


def _check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{flag} {value}: unknown. {suggest(value, choices)}")
