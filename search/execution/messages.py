"""What the driver and a worker send each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from privtune.cluster.worker_size import WorkerSize
from privtune.models.config import Run
from privtune.models.fast_forms import Backend
from privtune.models.training.results import Result
from privtune.results.store.live import Points


@dataclass(frozen=True, repr=False, eq=False)
class PackTask:
    """A pack to train: the config of one Ray Tune trial.

    It is a class because Tune would walk through a bare dict, and print all of it.
    """

    runs: list[Run]
    size: WorkerSize
    prune_below: dict[Run, float]
    """The validation score that each run must reach, or else be pruned once it stalls."""
    checkpoints: dict[Run, bytes]
    """For all the runs, if they go on from an earlier attempt, and otherwise for none."""
    checkpoint_seconds: float
    """How often the worker sends new checkpoints."""
    backend: Backend | None = None
    """The one that the user has forced, if any."""


@dataclass(repr=False)
class PackReport:
    """What happened in a pack since its last report."""

    started_at: float
    environment: dict[str, str]
    """The worker's device and versions."""
    node_id: str | None = None
    """Ray's id of the worker's node."""
    ended: list[Result] = field(default_factory=list)
    weights: dict[Run, bytes] = field(default_factory=dict)
    """The weights of the runs in `ended` that finished."""
    tracebacks: dict[Run, str] = field(default_factory=dict)
    """The tracebacks of the runs in `ended` that failed with one."""
    running: dict[Run, tuple[int, int]] = field(default_factory=dict)
    """For each other run, the epochs done and the fewest still to come."""
    curves: dict[Run, Points] = field(default_factory=dict)
    """Some points of the first of those runs, every few seconds. The first report has no points."""
    checkpoints: dict[Run, bytes] = field(default_factory=dict)
    notice: str | None = None
    """A sentence for the user, if the pack trains more slowly than its device would allow."""
    error: str | None = None
    """What the pack raised. The runs that had not ended by then are given up by the worker."""
    traceback: str | None = None
    """The traceback of `error`."""
    fatal: bool = False
    """Whether the error is no configuration's fault, such as a photo that has changed."""
    is_last: bool = False
    """Whether the worker is done with the pack."""


@dataclass(frozen=True)
class WorkerLost:
    """The process that had a pack is gone."""

    cause: str
    details: str
    """All that Ray says about it."""


Event = tuple[PackTask, PackReport | WorkerLost]


class Workers(Protocol):
    """The driver's side of the workers: tasks go in, and reports come out."""

    def set_limits(self, limits: Mapping[WorkerSize, int]) -> None:
        """Say how many workers of each size there may be. No worker that has a pack is ended."""

    def tasks_waiting(self, size: WorkerSize) -> int:
        """Return how many submitted tasks a further one of this size would wait behind."""

    def submit(self, task: PackTask) -> None: ...

    def next_event(self) -> Event | None:
        """Return the next news of a task, or None if a moment passes without any."""

    def stop(self) -> list[PackReport]:
        """End the workers, and return the reports that were still on their way."""
