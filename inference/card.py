"""model.json, which describes a stored model. docs/formats.md lists the files beside it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from privtune.core.errors import InputError
from privtune.core.files import read_manifest, validated, visible_files
from privtune.models.user_files import is_data

FORMAT_VERSION = 3
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PREPROCESSING_FILE = "preprocessing.safetensors"
SEEN_FILE = "seen.safetensors"
CODE_FOLDER = "code"

ENTITIES = "entities"
TAGS = "tags"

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
    cut: float
    """The logit threshold: an image is positive if its margin is above this."""
    threshold: float
    """The same threshold as a probability."""
    metrics: dict[str, float]
    classes: tuple[str, str]
    """The negative class and the positive class."""
    inputs: list[str]
    """What the model reads: `entities`, `confidences`, `tags`, `pixels` or vectors by name."""
    encoder: dict[str, Any]
    """The part of the preprocessing that is not arrays."""
    entities: list[str]
    scenes: list[str]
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
    concepts: list[str] = field(default_factory=list)
    """The phrase for each value of the vector `concepts`, if the model reads that."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return a model folder's card, or refuse the folder if any of its files is damaged."""
        content = read_card_content(folder)
        if "files" in content:
            _check_files(folder, content["files"])
        return validated(cls, content, folder / CARD_FILE)

    def to_json(self, files: Mapping[str, bytes]) -> str:
        """Return the text of model.json, with checksums of the model's other files and itself."""
        header = {"format": "privtune-model", "format_version": FORMAT_VERSION}
        checksums = {name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}
        # The checksum is of what a reader will get, in which every key is text.
        content = json.loads(json.dumps(header | vars(self) | {"files": checksums}))
        return json.dumps(content | {"checksum": _checksum_of(content)}, indent=1) + "\n"

    @property
    def takes_photos(self) -> bool:
        """Whether the model needs photos, because it reads more than entities, tags and scenes."""
        return not {ENTITIES, "confidences", TAGS, "scenes"}.issuperset(self.inputs)


def read_card_content(folder: Path) -> dict[str, Any]:
    """Return the content of model.json once it matches its own checksum. No other file is read."""
    content = read_manifest(folder / CARD_FILE, "model", FORMAT_VERSION)
    # Damage to the version number alone must not switch the checks off.
    is_version_1 = content["format_version"] == 1 and not content.keys() & {"files", "checksum"}
    if not is_version_1 and content.get("checksum") != _checksum_of(content):
        raise InputError(
            f"{folder / CARD_FILE}: damaged or edited: it does not match its checksum. {REMEDY}"
        )
    return content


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
