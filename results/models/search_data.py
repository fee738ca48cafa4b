"""What the models of a search need of its dataset, which the search folder keeps for them."""

import dataclasses
import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from privtune.core.errors import InputError
from privtune.core.files import read_manifest, validated
from privtune.dataset.store import stored_names
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.inference.card import CARD_FILE, FORMAT_VERSION
from privtune.inference.seen import SeenImages
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Reading
from privtune.results.models.training_data import (
    FoundData,
    current_data_path,
    find_training_data,
)
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import folds_of_search


@dataclass(frozen=True)
class Description:
    """The content of dataset.json. The fields' names are stored."""

    data: str | None
    """What `--data` named, if it can be found again."""
    classes: tuple[str, ...]
    entities: list[str]
    names: dict[str, list[str]]
    """The names of the vectors' columns. Each list is stored as a field, such as `scenes`."""
    widths: dict[str, int]
    provenance: dict[str, Any]
    seen: str
    """The SHA-256 of seen.safetensors."""
    multi_label: bool = False

    @classmethod
    def of(cls, found: FoundData, seen: bytes) -> Self:
        dataset = found.dataset
        target = dataset.target
        assert target, "a search has labels"
        return cls(
            data=found.name,
            classes=target.classes,
            multi_label=not target.is_exclusive,
            entities=list(dataset.entities),
            names={name: list(one.names) for name, one in dataset.vectors.items() if one.names},
            widths={name: vectors.width for name, vectors in dataset.vectors.items()},
            provenance=dict(dataset.provenance),
            seen=hashlib.sha256(seen).hexdigest(),
        )


class SearchData:
    """Answers from the search folder, and opens the dataset only for what that lacks.

    Args:
        offered: what may be the search's dataset. Otherwise it is looked for where it was.

    Its methods raise `InputError` with a clause that says what is not found.
    """

    def __init__(self, folder: SearchFolder, offered: str | Path | Dataset | None = None) -> None:
        self._folder = folder
        self._offered = offered

    @cached_property
    def described(self) -> tuple[Description, bytes]:
        """The dataset's description, and the digests of its training and validation images."""
        with suppress(InputError, OSError):
            description, seen = self._stored_description(), self._folder.seen_file.read_bytes()
            if hashlib.sha256(seen).hexdigest() == description.seen:
                return description, seen
        return _describe(self.found)

    @cached_property
    def found(self) -> FoundData:
        """The dataset as it was when the search ran."""
        stated = self._folder.manifest().dataset
        noted = current_data_path(self._noted_path(), stated["fingerprint"], self._folder.model)
        found = find_training_data(stated["fingerprint"], noted, self._offered)
        if found is None:
            raise InputError(
                f"it needs the search's dataset, {stated['name']}, as it was then, which is not "
                "found. Give it to `privtune export` with --data."
            )
        return found

    def examples(self, reading: Reading) -> Examples:
        """Return what a run was trained on."""
        features = reading.features
        dataset = self.found.dataset
        networks = {stage: Backbone.of(dataset, stage) for stage in features.backbones}
        backbones = {stage: network for stage, network in networks.items() if network is not None}
        fold_of = folds_of_search(self._folder, dataset, self._folder.manifest().folds)
        examples = reading.select(
            Examples.of(dataset, features.vectors, backbones, fold_of, keeps_every_region=True)
        )
        if lacking := features.lacking(examples):
            # The run has finished, so the dataset had these features once. Its photos are gone.
            raise InputError(f"{lacking}.")
        return examples

    def store(self, found: FoundData) -> None:
        """Write what `described` reads."""
        description, seen = _describe(found)
        self._folder.write(self._folder.seen_file, seen)
        content = dataclasses.asdict(description)
        names = content.pop("names")
        self._folder.write(self._folder.dataset_file, json.dumps(content | names))

    def _stored_description(self) -> Description:
        file = self._folder.dataset_file
        try:
            content = json.loads(file.read_bytes())
            names = stored_names(content, content["widths"])
            return validated(Description, content | {"names": names}, file)
        except (OSError, KeyError, TypeError, ValueError):
            raise InputError(f"{file} is missing or damaged.") from None

    def _noted_path(self) -> str | None:
        with suppress(InputError):
            return self._stored_description().data
        with suppress(InputError):
            # A damaged card will do, because the dataset is known by its fingerprint.
            card = read_manifest(self._folder.model / CARD_FILE, "model", FORMAT_VERSION)
            return card["data"] if isinstance(card.get("data"), str) else None
        return None


def _describe(found: FoundData) -> tuple[Description, bytes]:
    seen = SeenImages.of(found.dataset).to_bytes()
    return Description.of(found, seen), seen
