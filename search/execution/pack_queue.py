"""The packs of a round that wait for a worker of one size."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from privtune.models.config import Config, Run
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.training.packing import CPU_FLOATS, GPU_FLOATS, plan_packs
from privtune.search.resuming.checkpoints import CheckpointStore


class PackQueue:
    """Divides runs into packs. Packs that are tried again come before new ones."""

    def __init__(
        self, examples: Examples, checkpoints: CheckpointStore, gpus: float, backend: Backend | None
    ) -> None:
        self._examples = examples
        self._checkpoints = checkpoints
        self._max_floats = gpus * GPU_FLOATS if gpus else CPU_FLOATS
        self._device = "cuda" if gpus else "cpu"
        self._backend = backend
        self._retries: deque[list[Run]] = deque()
        self._new: deque[list[Run]] = deque()
        self._planned_for = 0

    def __len__(self) -> int:
        return len(self._retries) + len(self._new)

    def add(self, runs: Iterable[Run], workers: int) -> None:
        self._new.extend(self._packs(runs, workers))
        self._planned_for = workers

    def add_retry(self, runs: Iterable[Run]) -> None:
        self._retries.extendleft(self._packs(runs, workers=1))

    def spread_over(self, workers: int) -> None:
        """Divide the new packs again, if there are more workers than they were made for."""
        if workers > self._planned_for:
            runs = [run for pack in self._new for run in pack]
            self._new.clear()
            self.add(runs, workers)

    def pop(self, is_urgent: Callable[[Config], bool] | None = None) -> list[Run]:
        """Take out the next pack, or the first one that has an urgent configuration."""
        if is_urgent is not None:
            for packs in (self._retries, self._new):
                for position, pack in enumerate(packs):
                    if any(is_urgent(run.config) for run in pack):
                        del packs[position]
                        return pack
        return (self._retries or self._new).popleft()

    def _packs(self, runs: Iterable[Run], workers: int) -> list[list[Run]]:
        """Return packs whose members are at one epoch. The furthest on come first."""
        by_epoch = defaultdict(list)
        for run in runs:
            by_epoch[self._checkpoints.epochs_saved(run)].append(run)

        packs = []
        for epoch in sorted(by_epoch, reverse=True):
            packs += plan_packs(
                by_epoch[epoch],
                self._examples,
                workers,
                self._max_floats,
                self._device,
                self._backend,
            )
        return packs
