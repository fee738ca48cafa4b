"""What a search was asked to do, as its folder's spec.yaml has it."""

from dataclasses import dataclass, field
from typing import Any, Self

import yaml
from pydantic import TypeAdapter, ValidationError

from privtune.results.store.folder import SearchFolder

Block = dict[str, Any]
"""For each key a value, a list of choices, or a range as a dictionary."""


@dataclass(frozen=True)
class Settings:
    """The part of a spec that the manifest lacks.

    `load_spec` would import the user's own models, and making a report runs no code of a folder.
    """

    seeds: list[int]
    space: Block | list[Block]
    repeats: int = 1
    trials: int | None = None
    time: str | None = None
    """The budget, such as `480s`."""
    ablate: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: SearchFolder) -> Self | None:
        """Return None if spec.yaml is no longer as the search wrote it."""
        try:
            return TypeAdapter(cls).validate_python(yaml.safe_load(folder.spec_file.read_bytes()))
        except (FileNotFoundError, yaml.YAMLError, ValidationError):
            return None

    @property
    def runs_per_fold(self) -> int:
        """Of a configuration that gets all the seeds."""
        return len(self.seeds) + self.repeats - 1

    @property
    def blocks(self) -> list[Block]:
        return self.space if isinstance(self.space, list) else [self.space]


def choices(written: Any) -> list[Any]:
    """Return the values of a block's key that is no range."""
    return written if isinstance(written, list) else [written]
