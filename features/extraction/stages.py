"""What is to be extracted: a stage is one network with its settings."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.features.dataset import SCENES
from privtune.features.extraction.weights import Weights, classifier_weights, detector_weights

OBJECTS, REGIONS = "objects", "regions"
EXTRAS = ("imagenet", "image", REGIONS, "pixels")
PRECISIONS = ("float32", "bfloat16", "float16", "int8")
_METHOD = 1
"""Raise it when a change to decoding or preprocessing makes cached features stale."""


@dataclass(frozen=True)
class Stage:
    name: str
    """`objects`, or the name of the dataset's vectors that it makes."""
    weights: Weights
    settings: dict[str, Any]
    after: str = ""
    """The key of the stage whose output it reads."""

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the output for a photo."""
        what = [_METHOD, self.name, self.weights.digest, self.settings, self.after]
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:16]

    def provenance(self) -> dict[str, Any]:
        return {"model": self.weights.name, "weights": self.weights.digest, **self.settings}


@dataclass(frozen=True)
class Output:
    """What a stage gives for a photo: rows of `width` floats.

    A row of `objects` is a position in `names`, a confidence, and left, top, width and height.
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
    for flag, value, low, high in (
        ("--detector-size", detector_size, 32, 4096),
        ("--scene-size", scene_size, 32, 4096),
        ("--confidence", confidence, 0, 1),
        ("--nms", nms, 0, 1),
        ("--max-objects", max_objects, 1, 10_000),
    ):
        if not low <= value <= high:
            raise InputError(f"{flag} {value}: it should be from {low} to {high:,}.")
    for flag, words, known in (
        ("--with", extras, EXTRAS),
        ("--precision", [precision], PRECISIONS),
    ):
        for word in set(words) - set(known):
            raise InputError(f"{flag} {word}: unknown. {suggest(word, known)}")
    detects, sees_scenes = detector.lower() != "none", scene_model.lower() != "none"
    if REGIONS in extras and not detects:
        raise InputError("--with regions needs a detector.")
    if not (detects or sees_scenes or set(extras) - {"pixels"}):
        raise InputError("With no detector and no scene model there is nothing to extract.")

    stages = []

    def add(name: str, weights: Weights, after: str = "", **settings: Any) -> None:
        stages.append(Stage(name, weights, settings | {"precision": precision}, after))

    if detects:
        weights = detector_weights(detector)
        limits = {"confidence": float(confidence), "max_objects": max_objects}
        limits |= {"nms": float(nms)} if weights.library == "ultralytics" else {}
        add(OBJECTS, weights, "", size=detector_size, **limits)
    if sees_scenes:
        add(SCENES, classifier_weights(scene_model, "--scene-model"), size=scene_size)
    if wanted := [
        (name, size) for name, size in (("imagenet", 224), ("image", 448)) if name in extras
    ]:
        weights = classifier_weights(image_model, "--image-model")
        for name, size in wanted:
            add(name, weights, size=size)
    if REGIONS in extras:
        add(REGIONS, classifier_weights(region_model, "--region-model"), stages[0].key, size=224)
    return stages
