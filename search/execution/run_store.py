"""Storing the runs that have ended: a record for each, and the weights worth keeping."""

import dataclasses
import logging
import time
from collections import Counter
from typing import Any

from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Reading
from privtune.models.training.checkpoint import is_whole
from privtune.models.training.results import Result
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import write_margins
from privtune.results.store.named_measures import NamedMeasures
from privtune.results.store.preprocessing import Preprocessing
from privtune.results.store.records import Record, Status
from privtune.results.store.weights import weights_file
from privtune.search.execution.weight_store import WeightStore
from privtune.search.planning.scores import Scores
from privtune.search.resuming.checkpoints import CheckpointStore, id_of
from privtune.search.spec.definition import Spec
from privtune.search.spec.space import config_id

_log = logging.getLogger("privtune")


class RunStore:
    """The runs that count for a folder's current spec. Every result is written through this object.

    Args:
        retry_failed: whether to overlook the runs that failed. Their records stay in the folder
            until new ones replace them.

    Attributes:
        scores: what the planner needs to know of the stored runs.
        checkpoints: the runs that have begun and not ended.
        trained: how many results have been added since the folder was opened.
        outside: how many stored runs lie outside the spec's space or seeds.
        outdated: how many of the others cannot be reused, by their status.
    """

    def __init__(
        self, spec: Spec, examples: Examples, folder: SearchFolder, retry_failed: bool = False
    ) -> None:
        self._examples = examples
        self._preprocessing_names: dict[Reading, str] = {}
        self._spec = spec
        self._folder = folder
        self._measures = NamedMeasures(folder, spec.measures, spec.functions)
        self._failed_measures: set[str] = set()
        self.scores = Scores(spec)
        self.checkpoints = CheckpointStore(folder)
        self.trained = 0
        self.outside = 0
        self.outdated: Counter[Status] = Counter()
        self._weights = WeightStore(folder, spec.objective, self.scores)

        scope = folder.history().scope
        for record in folder.all_records():
            if scope.is_outside(record):
                self.outside += 1
            elif scope.is_outdated(record):
                self.outdated[record.status] += 1
            elif not (retry_failed and record.status == "failed"):
                weights = weights_file(folder, record)
                # A run whose weights were cut short counts as missing, and is trained again.
                if not weights.exists() or is_whole(weights):
                    self._remember(record)

    def status(self, run: Run) -> Status | None:
        """Return how a run ended, or None if the folder does not have it."""
        return self.scores.statuses.get(id_of(run))

    def reopen(self, run: Run) -> None:
        """Count a run that was skipped as one still to do."""
        self.scores.statuses.pop(id_of(run), None)

    def add_result(
        self,
        result: Result,
        weights: bytes | None,
        started_at: float,
        environment: dict[str, str],
        traceback: str | None = None,
    ) -> Record:
        """Store a run that finished, was pruned or failed.

        Args:
            weights: of a finished run, as safetensors.
            environment: the device and the versions that trained it.
            traceback: of a run that raised, or Ray's account of its worker's death.
        """
        result = self._with_named_measures(result)
        weights = None if result.error else weights
        record = self._record(
            result.run,
            _status_of(result),
            started_at=started_at,
            environment=environment,
            error=result.error,
            epochs=result.epochs,
            best_epoch=result.best_epoch,
            parameters=result.parameters,
            val=result.val,
            test=result.test,
            logit_threshold=result.logit_threshold if result.val else None,
            chosen=result.chosen,
            score_measures=result.score_measures,
            pruned_because=result.pruned_because,
            backend=result.backend,
            preprocessing=self._store_preprocessing(result.run) if weights else None,
        )
        # The weights go first, so that a kill never leaves the best record without them.
        if weights:
            self._weights.write_if_best(record, weights)
        if result.margins:
            write_margins(self._folder, record, result.margins)
        if traceback:
            self._folder.write(self._folder.traceback_file(record), traceback)
        else:
            self._folder.delete(self._folder.traceback_file(record))
        self._folder.add(record, result.curves, result.correct)
        self._remember(record)
        self.checkpoints.delete(result.run)
        self.trained += 1
        return record

    def add_skipped(self, run: Run, reason: str) -> Record:
        """Store a run that cannot be trained, because its model does not suit the dataset."""
        record = self._record(run, "skipped", started_at=time.time(), error=reason)
        self._folder.add(record, curves={}, correct=b"")
        self._remember(record)
        self.checkpoints.delete(run)
        return record

    def _with_named_measures(self, result: Result) -> Result:
        """Add the measures that the spec names. A run that gets no objective has failed."""
        values, errors = self._measures.of(result.run.fold, result.margins)
        for column, error in errors.items():
            if column in self._spec.objectives:
                return dataclasses.replace(
                    result, error=error, val=None, test=None, margins={}, score_measures={}
                )
            if column not in self._failed_measures:
                self._failed_measures.add(column)
                _log.warning("%s Such runs have no %s.", error, column)
        return dataclasses.replace(result, score_measures=result.score_measures | values)

    def _store_preprocessing(self, run: Run) -> str:
        """Fit a run's preprocessing again, which gives the worker's to the bit. Return its name."""
        reading = run.reading
        if reading not in self._preprocessing_names:
            fitted = Preprocessing.fit(reading.features, reading.select(self._examples))
            self._preprocessing_names[reading] = fitted.write(self._folder)
        return self._preprocessing_names[reading]

    def _record(self, run: Run, status: Status, **outcome: Any) -> Record:
        return Record(
            config_id=config_id(run.config),
            name=self._spec.space.name_of(run.config),
            config=run.config.values(),
            seed=run.seed,
            fold=run.fold,
            repeat=run.repeat,
            status=status,
            finished_at=time.time(),
            **outcome,
        )

    def _remember(self, record: Record) -> None:
        self.scores.add(record)
        self._weights.delete_superseded(record)


def _status_of(result: Result) -> Status:
    if result.error:
        return "failed"
    return "pruned" if result.pruned else "finished"
