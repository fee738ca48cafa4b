"""What a model can be applied to: a dataset, or photos that are extracted as its own were."""

import dataclasses
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.dataset.dataset import CONCEPTS, TAGS
from privtune.dataset.store import MANIFEST
from privtune.features import Dataset, ExtractionProgress, open_dataset
from privtune.features.extraction.api import extract
from privtune.features.extraction.concepts.phrases import TrainedPhrases
from privtune.features.extraction.selection import UNLABELLED
from privtune.features.extraction.stages import OBJECTS
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tags import read_tags
from privtune.features.opening import NAMES
from privtune.inference.card import ModelCard

if TYPE_CHECKING:
    import pandas as pd

_EXTRACT_ARGUMENTS = {
    OBJECTS: {
        "model": "detector",
        "size": "detector_size",
        "confidence": "confidence",
        "nms": "nms",
        "max_objects": "max_objects",
    },
    "scenes": {"model": "scene_model", "size": "scene_size"},
    "imagenet": {"model": "image_model"},
    "image": {"model": "image_model"},
    CONCEPTS: {"model": "concept_model"},
    "regions": {"model": "region_model"},
}
"""For each stage, the argument of `extract` that each setting in a provenance came from."""
_DEFAULT_STAGES = (OBJECTS, "scenes")
"""`extract` runs these unless their model is "none". The others are asked for."""

_log = logging.getLogger("privtune")


@contextmanager
def dataset_for(
    card: ModelCard,
    source: str | Path | Dataset,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
    tags: "str | TableSource | pd.DataFrame | None" = None,
    tag_separator: str | None = None,
) -> Iterator[Dataset]:
    """Yield the dataset that `source` names, or a temporary one that is made from its photos.

    Args:
        tags: a table with the images' tags. It replaces those that a dataset has.
    """
    reads_tags = "tags" in card.inputs
    if tags is not None and not reads_tags:
        _log.warning("The model does not read tags, so --tags plays no part.")
        tags = tag_separator = None

    if isinstance(source, Dataset) or _names_a_dataset(source):
        dataset = open_dataset(source)
        if tags is not None:
            tagging = read_tags(tags, dataset.images, separator=tag_separator)
            dataset = dataclasses.replace(dataset, words={**dataset.words, TAGS: tagging})
        yield dataset
        return

    path = Path(source)
    if not path.exists():
        raise InputError(f"{source}: no such dataset, folder of photos or photo.")
    settings = _extraction_settings(card, path)
    settings.update(tags=tags, tag_separator=tag_separator)
    if reads_tags and tags is None:
        raise InputError(
            f"{source}: the model reads tags, and photos have none. Give them with --tags FILE."
        )

    with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
        photos = path
        if not path.is_dir():
            # `extract` takes a folder, so a single photo is linked into one.
            photos = Path(scratch, "photos")
            photos.mkdir()
            (photos / path.name).symlink_to(path.resolve())

        # A dataset is named after its folder, and messages should name what the user gave.
        out = Path(scratch, "dataset", path.resolve().name or "photos")
        extracted = extract(photos, out=out, labels=UNLABELLED, on_progress=on_progress, **settings)
        for image, reason in extracted.skipped:
            _log.warning("%s is skipped: %s.", image, reason)
        yield extracted.dataset


def _names_a_dataset(source: str | Path) -> bool:
    if s3_address(source) or Path(source, MANIFEST).is_file():
        return True
    # A folder of photos that happens to be called `demo` comes before the built-in dataset.
    is_built_in = isinstance(source, str) and source.casefold() in NAMES
    return is_built_in and not Path(source).exists()


def _extraction_settings(card: ModelCard, source: Path) -> dict[str, Any]:
    """Return the arguments with which `extract` repeats the stages that the model reads."""
    provenance = card.provenance
    if provenance.get("source") not in ("extract", "fetch"):
        origin = "is synthetic" if card.synthetic else "was imported from tables"
        raise InputError(
            f"{source}: not a dataset. The model's training data, {card.dataset}, {origin}, so "
            "photos cannot be extracted in the same way. Give a dataset with the same features."
        )

    stages = set(card.widths)
    if "entities" in card.inputs:
        stages.add(OBJECTS)
    extras = set(card.inputs) & {"pixels", "imagenet", "image", "regions"}

    settings: dict[str, Any] = {}
    if provenance["source"] == "fetch":
        _log.warning(
            "The model knows the published features. The paper's settings only come close."
        )
    else:
        if not stages:
            # A model of pixels alone reads no stage, but a dataset needs one.
            recorded = [name for name, value in provenance.items() if isinstance(value, dict)]
            stages.add(recorded[0])
        extras |= stages.difference(_DEFAULT_STAGES, [CONCEPTS])
        if CONCEPTS in stages:
            # A model that does not read the stage has no phrases, and any one will do for it.
            settings["concepts"] = TrainedPhrases(card.names.get(CONCEPTS) or ["a photo"])
        for stage in stages:
            argument_of = _EXTRACT_ARGUMENTS[stage]
            for name, value in provenance[stage].items():
                if name in argument_of:
                    settings[argument_of[name]] = value
            # Beside stages in int8, one that cannot be quantised records float32.
            if provenance[stage]["precision"] != "float32":
                settings["precision"] = provenance[stage]["precision"]

    for stage in _DEFAULT_STAGES:
        if stage not in stages:
            settings[_EXTRACT_ARGUMENTS[stage]["model"]] = "none"
    return settings | {"extras": extras}
