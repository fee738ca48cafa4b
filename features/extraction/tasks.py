"""What passes between the driver and a worker."""

from dataclasses import dataclass, field

from privtune.features.dataset import Floats


@dataclass(frozen=True)
class Task:
    data: bytes
    """The photo's file. Workers need no shared disk."""
    stages: tuple[str, ...]
    """The names of those that it lacks."""
    objects: Floats | None = None
    """Its objects, where only their regions are missing."""


@dataclass
class Outcome:
    features: dict[str, Floats] = field(default_factory=dict)
    """By the stage's name."""
    failure: str | None = None
    unreadable: bool = False
    """Whether the failure lies in the file, so that another try would be in vain."""
