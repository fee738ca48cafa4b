"""model.json, which describes a stored model. docs/formats.md lists the files beside it."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from privtune.core.errors import InputError
from privtune.core.files import read_manifest, validated, visible_files
from privtune.dataset.dataset import ENTITIES
from privtune.dataset.sources import SOURCES, Source
from privtune.dataset.sources.base import Trained
from privtune.dataset.store import stored_names
from privtune.dataset.target import Target, Threshold
from privtune.inference.unsure import UnsureRange
from privtune.models.user_files import is_data

FORMAT_VERSION = 3
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PREPROCESSING_FILE = "preprocessing.safetensors"
SEEN_FILE = "seen.safetensors"
CODE_FOLDER = "code"

GRAPH_INPUTS = ("boxes", "relations", "relation_weights", "relation_kinds")
"""What only a graph of instances reads."""
_NO_SOURCES = ("confidences", "pixels", "regions", *GRAPH_INPUTS)
"""What a model may read besides sources."""

REMEDY = "Copy the model again, or make it anew with `privtune report OUT` or `export OUT@N`."


@dataclass(frozen=True)
class ModelCard:
    """Everything about a stored model except its arrays. The fields' names are stored."""

    configuration: str
    config: dict[str, Any]
    run: str
    """The id of the run's record."""
    seed: int
    fold: int
    cut: Threshold
    """The logit threshold, which `Target.decide` takes."""
    threshold: Threshold | None
    """The same as a probability, or one for each label. Many classes have none."""
    metrics: dict[str, float]
    classes: tuple[str, ...]
    """The classes, of two the negative one first, or the labels."""
    inputs: list[str]
    """What the model reads: sources by name, and such things as `confidences` or `pixels`."""
    encoder: dict[str, Any]
    """The part of the preprocessing that is not arrays."""
    entities: list[str]
    names: dict[str, list[str]]
    """The names of those vectors' columns. Each list is stored as a field, such as `scenes`."""
    widths: dict[str, int]
    """The length of each vector that the model reads."""
    dataset: str
    data: str | None
    """What `--data` named, if it can be found again."""
    fingerprint: str
    synthetic: bool
    provenance: dict[str, Any]
    folds: int | None = None
    """Into how many folds the search divided its images. Format version 1 does not say."""
    wanted_recall: float | None = None
    """The recall that the threshold was moved for, if it is not the run's own."""
    multi_label: bool = False
    val_confusion: tuple[tuple[int, ...], ...] | None = None
    """Among many classes, the validation images by their true and their predicted class."""
    unsure_range: UnsureRange | None = None
    """The model answers `unsure` for a probability from the first number to the second, both
    included. Among many classes that is an image's highest. Of two, `threshold` lies within it."""
    wanted_accuracy: float | None = None
    """The accuracy that `unsure_range` was chosen for."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return a model folder's card, or refuse the folder if any of its files is damaged."""
        content = read_card_content(folder)
        _check_files(folder, content.get("files", {}))
        names = stored_names(content, content.get("widths"))
        return validated(cls, content | {"names": names}, folder / CARD_FILE)

    def to_json(self, files: Mapping[str, bytes]) -> str:
        """Return the text of model.json, with checksums of the model's other files and itself."""
        header = {"format": "privtune-model", "format_version": FORMAT_VERSION}
        checksums = {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
        # The checksum is of what a reader will get, in which every key is text.
        fields = {name: value for name, value in vars(self).items() if name != "names"}
        for name in ("multi_label", "val_confusion", "unsure_range", "wanted_accuracy"):
            if not fields[name]:
                del fields[name]
        content = json.loads(json.dumps(header | fields | self.names | {"files": checksums}))
        return json.dumps(content | {"checksum": _checksum_of(content)}, indent=1) + "\n"

    def check_sources(self) -> None:
        """Refuse a model whose source came from a package that is not installed here."""
        for name in self.inputs:
            if name not in SOURCES and name not in _NO_SOURCES:
                raise InputError(
                    f"The model {self.configuration} reads the source {name}, which no installed "
                    "package adds. Install the package that it was trained with."
                )

    @property
    def sources(self) -> list[Source]:
        """The sources that the model reads."""
        self.check_sources()
        return [SOURCES[name] for name in self.inputs if name in SOURCES]

    @property
    def words(self) -> list[str]:
        """The sources of words that the model reads, such as tags. It holds their vocabulary."""
        return [name for name in self.inputs if name not in (ENTITIES, *_NO_SOURCES, *self.widths)]

    def trained(self, source: str) -> Trained:
        """Return what the model has kept of a source in its training data."""
        names = self.entities if source == ENTITIES else self.names.get(source, [])
        return Trained(names, self.widths.get(source), self.provenance.get(source))

    def names_read(self, source: str) -> list[str]:
        """Return the entities, the words or the named columns that the model has inputs for."""
        return list(self.encoder.get(source, self.trained(source).names))

    @property
    def target(self) -> Target:
        return Target.of(self.classes, self.multi_label)

    @property
    def positive(self) -> str | None:
        """The positive class, which only a model of two classes has."""
        return None if self.target.shape else self.classes[1]

    @property
    def takes_photos(self) -> bool:
        """Whether the model reads something that a request cannot hold in a photo's place."""
        if {"pixels", "regions"}.intersection(self.inputs):
            return True
        return any(source.needs_photos for source in self.sources)


def read_card_content(folder: Path) -> dict[str, Any]:
    """Return the content of model.json once it matches its own checksum. No other file is read."""
    content = read_manifest(folder / CARD_FILE, "model", FORMAT_VERSION)
    # Damage to the version number alone must not switch the checks off.
    is_version_1 = content["format_version"] == 1 and not content.keys() & {"files", "checksum"}
    if not is_version_1 and content.get("checksum") != _checksum_of(content):
        raise InputError(
            f"{folder / CARD_FILE}: damaged or edited: it does not match its checksum. {REMEDY}"
        )
    with suppress(KeyError, TypeError, AttributeError):  # `ModelCard.read` names the damage.
        _upgrade(content)
    return content


def _upgrade(content: dict[str, Any]) -> None:
    """Put the card of any format into today's terms."""
    config, encoder, widths = content["config"], content["encoder"], content["widths"]
    # A user's graph network may have an argument of that name, but it reads no scenes.
    if config.get("input") == "both" and "scenes" in widths:
        config["input"] = "entities+scenes"
        content["configuration"] = re.sub(
            r"(?<= input=)both\b", config["input"], content["configuration"]
        )
    if config.get("input") == "image_tags":
        encoder.setdefault("logit_widths", [widths["imagenet"], widths["scenes"]])


def model_files(folder: Path) -> list[str]:
    """Return the relative paths of the files that a model folder has beside its card."""
    names = (PREPROCESSING_FILE, WEIGHTS_FILE, SEEN_FILE)
    arrays = [name for name in names if (folder / name).is_file()]
    in_code = visible_files(folder / CODE_FOLDER)
    sources = [name for name in in_code if name.endswith(".py") or is_data(name)]
    return arrays + [f"{CODE_FOLDER}/{name}" for name in sorted(sources)]


def _checksum_of(content: Mapping[str, Any]) -> str:
    """Return a checksum of the values, which another indentation or line ending leaves as it is."""
    values = {name: value for name, value in content.items() if name != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _check_files(folder: Path, checksums: Mapping[str, str]) -> None:
    present = model_files(folder)
    for name, checksum in checksums.items():
        if name not in present:
            raise InputError(f"{folder / name}: missing, so the model is damaged. {REMEDY}")
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                raise InputError(
                    f"{folder / name}: damaged or edited: it does not match its checksum in "
                    f"{CARD_FILE}. {REMEDY}"
                )
