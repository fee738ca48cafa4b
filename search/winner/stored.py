"""A model's files, in memory and in their folder."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from privtune.core.errors import InputError
from privtune.core.files import write_bytes
from privtune.models.training.checkpoint import is_whole
from privtune.search.winner.card import (
    CARD_FILE,
    PREPROCESSING_FILE,
    REMEDY,
    WEIGHTS_FILE,
    ModelCard,
    model_files,
    read_card_content,
)


@dataclass(frozen=True)
class StoredModel:
    """All that a model folder holds."""

    card: ModelCard
    files: Mapping[str, bytes] = field(repr=False)
    """The files beside the card, by their relative paths."""
    origin: str = field(compare=False)
    """Where the model came from, for messages."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a model folder, or refuse it with the name of the file that is damaged."""
        card = ModelCard.read(folder)

        # Format version 1 has no checksums, so only files that are gone or cut short show.
        names = read_card_content(folder).get("files") or model_files(folder)
        for name in (PREPROCESSING_FILE, WEIGHTS_FILE):
            if not is_whole(folder / name):
                raise InputError(f"{folder / name}: missing or damaged. {REMEDY}")
        return cls(card, {name: (folder / name).read_bytes() for name in names}, str(folder))

    def write(self, folder: Path) -> None:
        """Write the model to `folder`, in place of any model there."""
        # The card moves first. If a kill then leaves files of two models, its checksums show that.
        contents = {CARD_FILE: self.card.to_json(self.files).encode(), **self.files}
        scratch = folder / f".{uuid.uuid4().hex}.part"
        try:
            # The old model stays whole until the disk has taken all of the new one.
            for name, content in contents.items():
                write_bytes(scratch / name, content)
            for name in contents:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(folder / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

        for name in set(model_files(folder)) - set(contents):
            (folder / name).unlink()
