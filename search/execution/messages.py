"""What the driver and a worker send each other."""

from dataclasses import dataclass, field

from privtune.models.config import Run
from privtune.models.training.results import Result


@dataclass(frozen=True, repr=False)
class PackTask:
    """A trial's config. Tune would walk through a bare dict and print all of it."""

    runs: list[Run]
    bars: dict[Run, float]
    checkpoints: dict[Run, bytes]


@dataclass(repr=False)
class PackReport:
    """What happened in a pack since its last report."""

    started_at: float
    environment: dict[str, str]
    ended: list[Result] = field(default_factory=list)
    weights: dict[Run, bytes] = field(default_factory=dict)
    """Of the runs that finished."""
    running: dict[Run, tuple[int, int]] = field(default_factory=dict)
    """The epochs done, and the fewest still to come."""
    checkpoints: dict[Run, bytes] = field(default_factory=dict)
    error: str | None = None
    """What the pack raised. Its other runs did not end."""
    fatal: bool = False
    """Whether the error is no configuration's fault, such as a photo that has changed."""
