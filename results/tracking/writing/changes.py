"""What is still to be written of one MLflow run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from mlflow.entities import Metric


@dataclass
class RunChange:
    """All texts already fit MLflow's limits. Times are in milliseconds since the epoch."""

    mlflow_id: str | None = None
    """None for a run that does not exist yet. Writing the change then sets it."""
    name: str | None = None
    """The name of a new run, or another name for one that exists."""
    started_at: int = 0
    first_tags: dict[str, str] = field(default_factory=dict)
    """The tags that a new run has from its first moment."""
    params: dict[str, str] = field(default_factory=dict)
    metrics: list[Metric] = field(default_factory=list)
    last_tags: dict[str, str] = field(default_factory=dict)
    """The tags that a run must not have before it has its params and metrics."""
    end: tuple[str, int] | None = None
    """The run's new status, and since when it has that. It then gets its dataset too."""


class BatchWriter(Protocol):
    def write(self, changes: Sequence[RunChange]) -> None:
        """Apply changes to different runs, in any order."""
