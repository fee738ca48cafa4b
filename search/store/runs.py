"""Storing what the workers report: records, the weights worth keeping, and checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from privtune.models.config import Run
from privtune.models.training.checkpoint import epoch_of, is_whole
from privtune.search.execution.messages import PackReport
from privtune.search.spec.loading import Spec
from privtune.search.spec.space import config_id
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record, Status, run_id
from privtune.search.store.scores import Scores
from privtune.search.store.weights import WeightStore, weights_file


class RunStore:
    """The runs that have ended, on disk and as `scores`."""

    def __init__(self, spec: Spec, folder: SearchFolder, on_record: Callable[[Record], None]):
        self._spec, self._folder, self._on_record = spec, folder, on_record
        self.scores = Scores(spec)
        self._shelf = WeightStore(folder, spec, self.scores)
        for record in folder.records():
            if (weights := weights_file(folder, record)).exists() and not is_whole(weights):
                continue  # the run is trained again
            self.scores.add(record)
            self._shelf.note(record)

    def status(self, run: Run) -> Status | None:
        return self.scores.statuses.get(_id(run))

    def reopen(self, run: Run) -> None:
        """Count a run that was skipped as one still to do."""
        self.scores.statuses.pop(_id(run), None)

    def checkpoint(self, run: Run) -> Path:
        return self._folder.checkpoints / f"{_id(run)}.safetensors"

    def epochs_saved(self, run: Run) -> int:
        return epoch_of(file) if (file := self.checkpoint(run)).exists() else 0

    def take(self, report: PackReport) -> None:
        for result in report.ended:
            self.store(
                result.run,
                "failed" if result.error else "pruned" if result.pruned else "finished",
                result.curves,
                result.correct,
                report.weights.get(result.run),
                started_at=report.started_at,
                environment=report.environment,
                error=result.error,
                epochs=result.epochs,
                best_epoch=result.best_epoch,
                parameters=result.parameters,
                val=result.val,
                test=result.test,
                cut=result.logit_threshold if result.val else None,
                chosen=result.chosen,
            )
        for run, data in report.checkpoints.items():
            self._folder.write(self.checkpoint(run), data)

    def store(
        self,
        run: Run,
        status: Status,
        curves: dict[str, list[float]] | None = None,
        right: bytes = b"",
        weights: bytes | None = None,
        **outcome: Any,
    ) -> None:
        record = Record(
            config_id=config_id(run.config),
            name=self._spec.space.name_of(run.config),
            config=run.config.values(),
            seed=run.seed,
            fold=run.fold,
            repeat=run.repeat,
            status=status,
            finished_at=time.time(),
            started_at=outcome.pop("started_at", time.time()),
            **outcome,
        )
        if weights:  # first, so that a kill never leaves the best record without them
            self._shelf.offer(record, weights)
        self._folder.add(record, curves or {}, right)
        self.scores.add(record)
        self._shelf.note(record)
        self._folder.delete(self.checkpoint(run))
        self._on_record(record)


def _id(run: Run) -> str:
    return run_id(config_id(run.config), run.seed, run.fold, run.repeat)
