"""Writing the MLflow runs of one search, so that an interrupted attempt can be repeated."""

import hashlib
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, Metric, Run, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from privtune.core.sqlite_uri import sqlite_file
from privtune.core.words import counted
from privtune.results.store.folder import Manifest
from privtune.results.tracking import limits
from privtune.results.tracking.experiments import Experiment, search_title
from privtune.results.tracking.limits import fit, fit_values
from privtune.results.tracking.settings import tracking_uri
from privtune.results.tracking.tags import (
    IN_SPACE_TAG,
    KIND_TAG,
    SEARCH_NAME_TAG,
    SEARCH_TAG,
    STATUS_TAG,
    TRAINING,
)
from privtune.results.tracking.writing.changes import BatchWriter, RunChange
from privtune.results.tracking.writing.client import ClientWriter
from privtune.results.tracking.writing.sqlite import SqliteWriter, has_known_schema

_ID_TAG = "privtune.id"
_CONTENT_DIGEST_TAG = "privtune.state"
_STATISTICS_DIGEST_TAG = "privtune.statistics"
_LABEL_DIGEST_TAG = "privtune.label"
_MAX_BATCH = 500
"""The most runs in a batch. A local store is locked against its other writers for one batch."""
_THREADS = 8
"""How many runs are sent to a server at a time. Fewer leave some of its workers idle."""


@dataclass(frozen=True)
class Label:
    """What the current spec decides of a run. It is all that can change of one that has ended."""

    name: str
    in_space: bool = True
    added_params: Mapping[str, Any] = field(default_factory=dict)
    """The keys that are younger than the run. MLflow can add a param, but never change one."""

    @cached_property
    def digest(self) -> str:
        return digest_of([self.name, self.in_space, self.added_params])

    @property
    def tags(self) -> dict[str, str]:
        return {IN_SPACE_TAG: str(self.in_space).lower(), _LABEL_DIGEST_TAG: self.digest}


class RunWriter:
    """Creates each MLflow run once, and knows which runs are complete.

    A run is addressed by our own id for it, which it carries as a tag. Once all of it is logged,
    it also carries a digest of its content. A caller compares digests, and logs a run again only
    if that is incomplete or out of date. The other runs of the experiment are left alone.

    Changes are held back and written in batches, so the caller must end with `flush`.

    Attributes:
        running: our ids of the runs that MLflow shows as RUNNING.
    """

    def __init__(self, client: MlflowClient, experiment: Experiment, manifest: Manifest) -> None:
        self._client = client
        self._experiment = experiment
        self._fingerprint = manifest.dataset["fingerprint"]
        self._batch_writer, self._slowness = _batch_writer(client, experiment, manifest)
        self._changes: dict[str, RunChange] = {}
        self._parents: dict[str, str] = {}
        self._search_tags = {
            SEARCH_TAG: manifest.id,
            SEARCH_NAME_TAG: search_title(manifest),
            "synthetic": str(manifest.dataset["synthetic"]).lower(),
        }
        self._mlflow_ids: dict[str, str] = {}
        self._content_digests: dict[str, str | None] = {}
        self._statistics_digests: dict[str, str | None] = {}
        self._label_digests: dict[str, str | None] = {}
        self._metric_names: dict[str, set[str]] = {}
        self._logged_parents: dict[str, str | None] = {}
        self._param_names: dict[str, set[str]] = {}
        self._tags: dict[str, dict[str, str]] = {}
        self.running: set[str] = set()

        # A request that was sent twice leaves two runs with one id. A run that an earlier process
        # left in training has curves that may not be those of its next attempt. Both kinds are
        # deleted only after the listing, because a deletion would shift the pages.
        unwanted = []
        for run in self._existing_runs(ViewType.ACTIVE_ONLY):
            tags = run.data.tags
            our_id = tags.get(_ID_TAG)
            if our_id in self._mlflow_ids or (our_id and tags.get(STATUS_TAG) == TRAINING):
                unwanted.append(run.info.run_id)
            elif our_id:
                self._mlflow_ids[our_id] = run.info.run_id
                self._statistics_digests[our_id] = tags.get(_STATISTICS_DIGEST_TAG)
                self._label_digests[our_id] = tags.get(_LABEL_DIGEST_TAG)
                self._logged_parents[our_id] = tags.get(MLFLOW_PARENT_RUN_ID)
                if tags.get(KIND_TAG) != "seed":
                    self._metric_names[our_id] = set(run.data.metrics)
                    self._param_names[our_id] = set(run.data.params)
                    self._tags[our_id] = tags
                if run.info.status == "RUNNING":
                    self.running.add(our_id)
                else:
                    self._content_digests[our_id] = tags.get(_CONTENT_DIGEST_TAG)
        for mlflow_id in unwanted:
            self._delete(mlflow_id)

        deleted = {run.data.tags.get(_ID_TAG) for run in self._existing_runs(ViewType.DELETED_ONLY)}
        self._deleted = deleted - self._mlflow_ids.keys()

    @property
    def notice(self) -> str | None:
        """What the user should know of how the runs were written, if anything."""
        notices = [self._slowness] if self._slowness else []
        if again := len(self._deleted & self._mlflow_ids.keys()):
            notices.append(
                f"{counted(again, 'run')} that had been deleted in MLflow came back, because it "
                "shows all that the search folder has. To take a configuration out of the ranking, "
                "take it out of the spec."
            )
        return " ".join(notices) or None

    def mlflow_id(self, our_id: str) -> str:
        """Return MLflow's id for a run that was started, which is written first if need be."""
        if our_id not in self._mlflow_ids:
            self.flush()
        return self._mlflow_ids[our_id]

    def logged_digest(self, our_id: str) -> str | None:
        """Return the digest of a run's content, or None if not all of that has been logged."""
        return self._content_digests.get(our_id)

    def start(
        self,
        our_id: str,
        kind: str,
        label: Label,
        started_at: float,
        tags: Mapping[str, str],
    ) -> None:
        """Create a run unless it exists."""
        if our_id in self._mlflow_ids or our_id in self._changes:
            return
        all_tags = {**tags, **label.tags, **self._search_tags, _ID_TAG: our_id, KIND_TAG: kind}
        change = self._change_of(our_id)
        change.name = fit(label.name, limits.MAX_RUN_NAME)
        change.started_at = milliseconds(started_at)
        change.first_tags = fit_values(all_tags, limits.MAX_TAG_VALUE)
        self._label_digests[our_id] = label.digest

    def nest(self, our_id: str, parent: str) -> None:
        """Put a run under another, unless it is there. Both were started.

        A parent that was deleted in the UI is created anew, so its children have to follow it.
        """
        parent_id = self._mlflow_ids.get(parent)
        if parent_id is None or self._logged_parents.get(our_id) != parent_id:
            self._change_of(our_id)
            self._parents[our_id] = parent

    def relabel(self, our_id: str, label: Label) -> None:
        """Give a run that was started a label, unless it has that one."""
        if self._label_digests.get(our_id) == label.digest:
            return
        change = self._change_of(our_id)
        change.name = fit(label.name, limits.MAX_RUN_NAME)
        change.params |= fit_values(label.added_params, limits.MAX_PARAM_VALUE)
        change.last_tags |= label.tags
        self._label_digests[our_id] = label.digest

    def set_tags(self, our_id: str, tags: Mapping[str, str]) -> None:
        """Give a run that was started those of the tags that it lacks. An empty one is not made."""
        logged = self._tags.setdefault(our_id, {})
        for key, value in fit_values(tags, limits.MAX_TAG_VALUE).items():
            if logged.get(key, "") != value:
                self._change_of(our_id).last_tags[key] = logged[key] = value

    def add_metrics(self, our_id: str, metrics: list[Metric]) -> None:
        if metrics:
            self._change_of(our_id).metrics += metrics

    def blanks(self, our_id: str, names: re.Pattern[str]) -> dict[str, float]:
        """Return NaN for each matching metric that an earlier call has logged.

        MLflow cannot delete a metric, so one that no longer has a value is overwritten with this.
        """
        logged = sorted(self._metric_names.get(our_id, ()))
        return {name: math.nan for name in logged if names.fullmatch(name)}

    def update(
        self,
        our_id: str,
        digest: str,
        params: Mapping[str, Any],
        metrics: list[Metric],
        status: str,
        since: float,
    ) -> None:
        """Log the content of a run that was started, and give it a status."""
        change = self._change_of(our_id)
        params = {**params, "dataset_fingerprint": self._fingerprint}
        # MLflow refuses to change a param, which an earlier release may have spelled otherwise.
        logged = self._param_names.get(our_id, ())
        fitted = fit_values(params, limits.MAX_PARAM_VALUE)
        change.params |= {name: value for name, value in fitted.items() if name not in logged}
        change.metrics += metrics
        change.last_tags[_CONTENT_DIGEST_TAG] = digest
        change.end = (status, milliseconds(since))
        self._content_digests[our_id] = digest
        if status == "RUNNING":
            self.running.add(our_id)
            self._metric_names.setdefault(our_id, set()).update(metric.key for metric in metrics)
        else:
            self.running.discard(our_id)

    def add_statistics(
        self, our_id: str, statistics: Mapping[str, float], blanks: Mapping[str, float]
    ) -> None:
        """Add metrics to a complete run, unless it has these very values.

        They have a digest of their own, because they change when other configurations get runs.
        """
        digest = digest_of(statistics)
        if self._statistics_digests.get(our_id) != digest:
            change = self._change_of(our_id)
            change.metrics += as_metrics({**blanks, **statistics}, time.time())
            change.last_tags[_STATISTICS_DIGEST_TAG] = digest

    def discard(self, our_id: str) -> None:
        """Delete a run, so that `start` creates it anew."""
        self.flush()
        self._delete(self._mlflow_ids.pop(our_id))
        self.running.discard(our_id)
        for known in (
            self._logged_parents,
            self._content_digests,
            self._metric_names,
            self._param_names,
            self._tags,
        ):
            known.pop(our_id, None)

    def flush(self) -> None:
        """Write all that has been held back. After a failure, this object is of no more use."""
        # A child names its parent by MLflow's id, so the others go first.
        self._write([our_id for our_id in self._changes if our_id not in self._parents])
        for our_id, parent in self._parents.items():
            change = self._changes[our_id]
            tags = change.last_tags if change.mlflow_id else change.first_tags
            tags[MLFLOW_PARENT_RUN_ID] = self._logged_parents[our_id] = self._mlflow_ids[parent]
        self._write(list(self._parents))
        self._changes.clear()
        self._parents.clear()

    def _change_of(self, our_id: str) -> RunChange:
        if our_id not in self._changes:
            if len(self._changes) >= _MAX_BATCH:
                self.flush()
            self._changes[our_id] = RunChange(self._mlflow_ids.get(our_id))
        return self._changes[our_id]

    def _write(self, our_ids: list[str]) -> None:
        changes = [self._changes[our_id] for our_id in our_ids]
        if changes:
            self._batch_writer.write(changes)
        for our_id, change in zip(our_ids, changes, strict=True):
            assert change.mlflow_id is not None, "writing a change creates its run"
            self._mlflow_ids[our_id] = change.mlflow_id

    def _delete(self, mlflow_id: str) -> None:
        self._client.set_terminated(mlflow_id, "KILLED")
        # Without its id, the run is not taken for one that a user has deleted.
        self._client.set_tag(mlflow_id, _ID_TAG, "")
        self._client.delete_run(mlflow_id)

    def _existing_runs(self, stage: int) -> Iterator[Run]:
        experiment = self._experiment
        # A named experiment may be large, so the server picks this search's runs from it.
        filter_ = "" if experiment.is_own else f"tags.`{SEARCH_TAG}` = '{experiment.search_id}'"
        token = None
        while True:
            page = self._client.search_runs([experiment.id], filter_, stage, page_token=token)
            yield from (run for run in page if experiment.belongs_to_search(run.data.tags))
            token = page.token
            if not token:
                return


def _batch_writer(
    client: MlflowClient, experiment: Experiment, manifest: Manifest
) -> tuple[BatchWriter, str | None]:
    """Return the fastest way to write to the store, and a notice if a faster one is ruled out."""
    dataset = as_dataset(manifest.dataset["name"], manifest.dataset["fingerprint"])
    database = sqlite_file(tracking_uri())
    if database is None:
        return ClientWriter(client, experiment.id, dataset, _THREADS), None
    if has_known_schema(database):
        return SqliteWriter(database, experiment.id, dataset), None
    return ClientWriter(client, experiment.id, dataset, threads=1), (
        f"{database} has a schema that this privtune does not know, so its runs were logged one by "
        "one through MLflow's client. That gives the same result, more slowly."
    )


def as_dataset(name: str, fingerprint: str) -> Dataset:
    name = fit(name, limits.MAX_DATASET_NAME)
    return Dataset(name, fingerprint, "local", json.dumps({"uri": name}))


def as_metrics(values: Mapping[str, float | None], logged_at: float) -> list[Metric]:
    """Return a metric at step 0 for each value that is not None."""
    timestamp = milliseconds(logged_at)
    return [
        Metric(fit(name, limits.MAX_KEY), value, timestamp, 0)
        for name, value in values.items()
        if value is not None
    ]


def digest_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
