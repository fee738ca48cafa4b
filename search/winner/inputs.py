"""What a model can be applied to: a dataset, or photos that are extracted as its own were."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features import Dataset, ExtractionProgress, open_dataset
from privtune.features.extraction.api import extract
from privtune.features.extraction.selection import UNLABELLED
from privtune.features.extraction.stages import OBJECTS
from privtune.features.sources import NAMES
from privtune.features.store import MANIFEST
from privtune.search.winner.card import Card

_log = logging.getLogger("privtune")


@contextmanager
def dataset_for(
    card: Card,
    source: str | Path | Dataset,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> Iterator[Dataset]:
    """Yield the dataset that `source` names, or that its photos make."""
    if isinstance(source, Dataset) or s3_address(source) or Path(source, MANIFEST).is_file():
        yield open_dataset(source)
    elif not Path(source).exists():
        if not (isinstance(source, str) and source.casefold() in NAMES):
            raise InputError(f"{source}: no such dataset, folder of photos or photo.")
        yield open_dataset(source)
    else:
        settings = _settings(card, Path(source))
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            photos = Path(source)
            if not photos.is_dir():
                (photos := Path(scratch, "photos")).mkdir()
                (photos / Path(source).name).symlink_to(Path(source).resolve())
            out = Path(scratch, "dataset", Path(source).resolve().name or "photos")
            made = extract(photos, out=out, labels=UNLABELLED, on_progress=on_progress, **settings)
            for image, reason in made.skipped:
                _log.warning("%s is skipped: %s.", image, reason)
            yield made.dataset


def _settings(card: Card, source: Path) -> dict[str, Any]:
    """Return the arguments of `extract` for the stages that the model reads."""
    made, reads = card.provenance, set(card.inputs)
    if made.get("source") not in ("extract", "fetch"):
        origin = "is synthetic" if card.synthetic else "was imported from tables"
        raise InputError(
            f"{source}: not a dataset. The model's training data, {card.dataset}, {origin}, so "
            "photos cannot be extracted in the same way. Give a dataset with the same features."
        )
    settings: dict[str, Any] = {"extras": reads & {"pixels", "imagenet", "image", "regions"}}
    stages = {OBJECTS} if "entities" in reads else set()
    stages |= card.widths.keys()
    if made["source"] == "fetch":
        _log.warning(
            "The model knows the published features. The paper's settings only come close."
        )
    else:
        # A model of pixels alone reads no stage, but a dataset needs one.
        stages = stages or {next(name for name in made if isinstance(made[name], dict))}
        settings["extras"] |= stages - {OBJECTS, "scenes"}
        for stage in stages:
            names = _ARGUMENTS[stage] | {"precision": "precision"}
            settings |= {names[name]: value for name, value in made[stage].items() if name in names}
    unused = {OBJECTS: "detector", "scenes": "scene_model"}
    return settings | {unused[stage]: "none" for stage in unused if stage not in stages}


_ARGUMENTS = {
    OBJECTS: {"model": "detector", "size": "detector_size"}
    | {name: name for name in ("confidence", "nms", "max_objects")},
    "scenes": {"model": "scene_model", "size": "scene_size"},
    "imagenet": {"model": "image_model"},
    "image": {"model": "image_model"},
    "regions": {"model": "region_model"},
}
