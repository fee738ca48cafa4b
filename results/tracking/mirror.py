"""What MLflow shows of a search folder.

A search has a run for each configuration, with that configuration's seeds nested under it, and one
run called `summary` with the report, the tables and the model. The runs of earlier specs stay, and
a tag tells them from those of the current one.
"""

import csv
import hashlib
import math
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mlflow.entities import Metric

from privtune.inference.card import CARD_FILE, ModelCard
from privtune.results.store.folder import SearchFolder
from privtune.results.store.means import ConfigurationResults
from privtune.results.store.records import Record
from privtune.results.tracking.experiments import (
    experiment_of,
    fit_views,
    open_client,
    search_title,
)
from privtune.results.tracking.local_store import local_path
from privtune.results.tracking.logged_model import find_model, log_model, register
from privtune.results.tracking.privacy import (
    private_content,
    without_image_names,
    without_photo_paths,
)
from privtune.results.tracking.run_writer import (
    Label,
    RunWriter,
    as_metrics,
    digest_of,
    milliseconds,
)
from privtune.results.tracking.saved_views import Configurations
from privtune.results.tracking.settings import is_default_store

CURVE_POINTS = 16
"""The most points that are logged of a curve, because points are most of MLflow's work."""

_SUMMARY = "summary"
"""The id, the kind and the name of the summary run."""
_STATISTIC_COLUMNS = re.compile(
    r".*_(ci|boot)_(low|high)|.*within_noise|.*_fold_std|p_value|pareto|rank"
)
_MOMENT_COLUMNS = re.compile(r"(?!.*_fold_std).*_(mean|std)")
_SHARE_COLUMNS = re.compile(r"importance_.*|seed_variance_share")
_MLFLOW_STATUS = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "skipped": "KILLED",
}


class Mirror:
    """Brings a search's experiment up to date, from any state that an earlier attempt left.

    Args:
        runs_per_config: after how many runs a configuration's means are logged. With 0, they wait
            for `finish`.

    Attributes:
        kept_back: the private content for which `finish` has not sent the model, if any.
    """

    def __init__(self, folder: SearchFolder, runs_per_config: int) -> None:
        self._folder = folder
        self._manifest = folder.manifest()
        self._scope = self._manifest.history.scope
        self._runs_per_config = runs_per_config
        self._is_shared = not is_default_store()
        self.kept_back: str | None = None
        self._client = open_client()
        self.experiment = experiment_of(self._client, self._manifest)
        self._writer = RunWriter(self._client, self.experiment, self._manifest)
        self._records_by_config: dict[str, dict[str, Record]] = defaultdict(dict)
        self._left_out_by_config: dict[str, list[Record]] = defaultdict(list)
        if self.experiment.artifact_location.startswith("s3:"):
            _apply_checksum_defaults()

    @property
    def notice(self) -> str | None:
        return self._writer.notice

    def add(self, record: Record) -> None:
        """Log a run and, if it is the last of its configuration, their means."""
        self._log_seed_run(record)
        if not self._scope.holds(record):
            self._left_out_by_config[record.config_id].append(record)
            return

        records = self._records_by_config[record.config_id]
        records[record.id] = record
        if self._runs_per_config and len(records) >= self._runs_per_config:
            self._log_configuration_run(list(records.values()))

    def flush(self) -> None:
        """Write the runs that `add` has held back for a batch."""
        self._writer.flush()

    def finish(self, registered_name: str) -> str | None:
        """Log what is known only at the end of a search, and return the model's URI, if any.

        That is the means of the configurations that lack seeds, the statistics, the summary run
        and the model. A model with private content goes to a shared store only to be registered.

        Args:
            registered_name: the model's name in the registry, or "" to leave it out of that.
        """
        summary_rows = self._read_summary()
        for config_id, records_by_id in self._records_by_config.items():
            records = list(records_by_id.values())
            self._log_configuration_run(records)
            self._log_statistics(config_id, summary_rows.get(records[0].name, {}))
        for config_id, records in self._left_out_by_config.items():
            if config_id not in self._records_by_config:
                self._log_configuration_run(records)
                self._log_statistics(config_id, {})

        # Every row holds the same shares of the variance.
        first_row = next(iter(summary_rows.values()), {})
        self._log_summary_run(_numeric_cells(first_row, _SHARE_COLUMNS))
        self.flush()
        fit_views(self._client, self.experiment, self._manifest, self._configurations())

        if not self._has_current_model():
            return None
        run_id = self._writer.mlflow_id(_SUMMARY)
        private = private_content(ModelCard.read(self._folder.model))
        if private and self._is_shared and not registered_name:
            # An earlier command may have sent it, when the user registered it.
            earlier = find_model(self._client, self.experiment, run_id, self._folder.model)
            self.kept_back = None if earlier else private
            return earlier

        uri = log_model(self._client, self.experiment, run_id, self._folder.model)
        if registered_name:
            return register(self._client, uri, run_id, registered_name)
        return uri

    def _configurations(self) -> Configurations:
        firsts = (next(iter(records.values())) for records in self._records_by_config.values())
        return {
            record.name: {*record.config, *self._label(record.name, record).added_params}
            for record in firsts
        }

    def _has_current_model(self) -> bool:
        """Say whether the folder has a model, and that is not left from an earlier space."""
        if not (self._folder.model / CARD_FILE).exists():
            return False
        run = ModelCard.read(self._folder.model).run
        left_out = (record for records in self._left_out_by_config.values() for record in records)
        return not any(record.id == run and self._scope.is_outside(record) for record in left_out)

    def _label(self, name: str, record: Record) -> Label:
        added_keys = self._scope.added_keys.get(record.config_id, {})
        return Label(name, self._scope.holds(record), added_keys)

    def _log_statistics(self, config_id: str, row: Mapping[str, str]) -> None:
        blanks = self._writer.blanks(config_id, _STATISTIC_COLUMNS)
        self._writer.add_statistics(config_id, _numeric_cells(row, _STATISTIC_COLUMNS), blanks)

    def _log_seed_run(self, record: Record) -> None:
        label = self._label(self._seed_run_name(record), record)
        digest = digest_of(record.finished_at)
        logged_digest = self._writer.logged_digest(record.id)
        self._start_configuration_run(record)
        if logged_digest == digest:
            self._writer.nest(record.id, record.config_id)
            self._writer.relabel(record.id, label)
            return
        if logged_digest:
            # The run was trained again. Logging into the old one would double its curves.
            self._writer.discard(record.id)

        tags = {
            "status": record.status,
            "collapsed": str(record.collapsed).lower(),
            **record.environment,
            **{f"chosen.{name}": str(value) for name, value in record.chosen.items()},
        }
        if record.error:
            tags["error"] = self._shown_error(record.error)
        self._writer.start(record.id, "seed", label, record.started_at, tags)
        self._writer.nest(record.id, record.config_id)
        self._writer.relabel(record.id, label)
        if record.status == "failed":
            self._log_traceback(record)

        params = record.config | {"seed": record.seed, "fold": record.fold, "repeat": record.repeat}
        values = {
            **record.measures(),
            "epochs": record.epochs,
            "best_epoch": record.best_epoch,
            "parameters": record.parameters,
            "threshold": record.threshold,
        }
        metrics = [*as_metrics(values, record.finished_at), *self._curve_points(record)]
        status = _MLFLOW_STATUS[record.status]
        self._writer.complete(record.id, digest, params, metrics, status, record.finished_at)

    def _log_traceback(self, record: Record) -> None:
        file = self._folder.traceback_file(record)
        if file.exists():
            run_id = self._writer.mlflow_id(record.id)
            traceback = self._shown_error(file.read_text(encoding="utf-8"))
            self._client.log_text(run_id, traceback, "traceback.txt")

    def _shown_error(self, error: str) -> str:
        return without_photo_paths(error) if self._is_shared else error

    def _seed_run_name(self, record: Record) -> str:
        name = f"{record.name} seed={record.seed}"
        if self._manifest.folds > 1:
            name += f" fold={record.fold}"
        if record.repeat:
            name += f" repeat={record.repeat}"
        return name

    def _curve_points(self, record: Record) -> Iterator[Metric]:
        """Yield each curve at the best epoch, and at even steps from the first to the last."""
        timestamp = milliseconds(record.finished_at)
        steps = CURVE_POINTS - 2
        for name, values in self._folder.curves(record).items():
            if not values:
                continue
            epochs = {1 + (len(values) - 1) * step // steps for step in range(steps + 1)}
            epochs.add(record.best_epoch or 1)
            for epoch in sorted(epochs):
                yield Metric(f"curves/{name}", values[epoch - 1], timestamp, epoch)

    def _start_configuration_run(self, record: Record) -> None:
        label = self._label(record.name, record)
        self._writer.start(record.config_id, "configuration", label, time.time(), {})

    def _log_configuration_run(self, records: list[Record]) -> None:
        """Log the counts and the means of one configuration's runs."""
        first = records[0]
        self._start_configuration_run(first)
        self._writer.relabel(first.config_id, self._label(first.name, first))
        digest = digest_of(sorted((record.id, record.finished_at) for record in records))
        if self._writer.logged_digest(first.config_id) == digest:
            return

        results = ConfigurationResults(records)
        moments = results.moments()
        known_moments = {name: value for name, value in moments.items() if not math.isnan(value)}
        blanks = self._writer.blanks(first.config_id, _MOMENT_COLUMNS)
        values = {**blanks, **results.counts(), "parameters": first.parameters, **known_moments}
        status = _MLFLOW_STATUS["finished" if results.finished else first.status]

        now = time.time()
        metrics = as_metrics(values, now)
        self._writer.complete(first.config_id, digest, first.config, metrics, status, now)

    def _log_summary_run(self, variance_shares: Mapping[str, float]) -> None:
        folder = self._folder
        views = [*folder.views, folder.spec_file]
        read = without_image_names if self._is_shared else Path.read_bytes
        files = {file.name: read(file) for file in views if file.exists()}
        digest = digest_of([hashlib.sha256(content).hexdigest() for content in files.values()])
        if self._writer.logged_digest(_SUMMARY) == digest and not self._summary_lacks(files):
            return

        name = _SUMMARY
        if not self.experiment.is_own:
            name += f" of {search_title(self._manifest)}"
        self._writer.start(_SUMMARY, _SUMMARY, Label(name), time.time(), {})
        run_id = self._writer.mlflow_id(_SUMMARY)
        self._log_files(run_id, files)
        now = time.time()
        blanks = self._writer.blanks(_SUMMARY, _SHARE_COLUMNS)
        metrics = as_metrics({**blanks, **variance_shares}, now)
        self._writer.complete(_SUMMARY, digest, {}, metrics, "FINISHED", now)

    def _log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
                self._client.log_artifact(run_id, str(Path(scratch, name)))

    def _summary_lacks(self, names: Iterable[str]) -> bool:
        """Say whether a local store has lost one of the summary run's files."""
        run = self._client.get_run(self._writer.mlflow_id(_SUMMARY))
        folder = local_path(run.info.artifact_uri)
        return folder is not None and not all((folder / name).exists() for name in names)

    def _read_summary(self) -> dict[str, dict[str, str]]:
        """Return the rows of summary.csv by name, with their `rank`. A killed search has none."""
        if not self._folder.summary_file.exists():
            return {}
        with self._folder.summary_file.open(encoding="utf-8", newline="") as file:
            ranked = enumerate(csv.DictReader(file), 1)
            return {row["configuration"]: row | {"rank": str(rank)} for rank, row in ranked}


def _apply_checksum_defaults() -> None:
    """Give our defaults to the boto3 client that MLflow makes, which only variables can reach."""
    from privtune.core.s3 import checksum_defaults  # boto3 is slow to import.

    os.environ.update({f"AWS_{name.upper()}": value for name, value in checksum_defaults().items()})


def _numeric_cells(row: Mapping[str, str], columns: re.Pattern[str]) -> dict[str, float]:
    """Return a row's filled cells in the matching columns, with 1 and 0 for true and false."""
    booleans = {"True": 1.0, "False": 0.0}
    return {
        column: booleans[cell] if cell in booleans else float(cell)
        for column, cell in row.items()
        if cell and columns.fullmatch(column)
    }
