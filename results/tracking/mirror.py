"""What MLflow shows of a search folder.

A search has a run for each configuration, with that configuration's seeds nested under it, and one
run called `summary` with the report, the tables and the model. The runs of earlier specs stay, and
a tag tells them from those of the current one.
"""

import csv
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping

from mlflow.entities import Metric

from privtune.inference.card import CARD_FILE, ModelCard
from privtune.results.report.text import with_unit
from privtune.results.store.folder import SearchFolder
from privtune.results.store.live import LiveRun, LiveSearch, Points, thinned
from privtune.results.store.means import ConfigurationResults
from privtune.results.store.records import Record
from privtune.results.tracking.experiments import experiment_of, fit_views, open_client
from privtune.results.tracking.logged_model import (
    find_model,
    link_model,
    log_model,
    mark_current,
    model_uri,
    register,
)
from privtune.results.tracking.privacy import private_content, without_photo_paths
from privtune.results.tracking.ranking import Ranking, Standing
from privtune.results.tracking.run_writer import (
    Label,
    RunWriter,
    as_metrics,
    digest_of,
    milliseconds,
)
from privtune.results.tracking.saved_views import AVERAGE, DEVIATION, ranking_metrics
from privtune.results.tracking.settings import is_default_store
from privtune.results.tracking.summary_run import SHARE_COLUMNS, SummaryRun
from privtune.results.tracking.tags import ORDER_TAG, STATUS_TAG, TRAINING

_STATISTIC_COLUMNS = re.compile(
    r".*_(ci|boot)_(low|high)|.*within_noise|.*_fold_std|gap(_low|_high)?|p_value|pareto|rank"
)
_MOMENT_COLUMNS = re.compile(rf"(?!.*_fold_std).*_(mean|std)|{DEVIATION}")
_MLFLOW_STATUS = {
    "finished": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "skipped": "KILLED",
}


class Mirror:
    """Brings a search's experiment up to date, from any state that an earlier attempt left.

    Args:
        runs_per_config: after how many runs all of a configuration's means are logged. Until then,
            and always with 0, it has those of the ranking, and the rest wait for `finish`.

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
        self._summary = SummaryRun(self._client, self.experiment, self._writer, folder)
        self._records: dict[str, Record] = {}
        self._records_by_config: dict[str, dict[str, Record]] = defaultdict(dict)
        self._left_out_by_config: dict[str, list[Record]] = defaultdict(list)
        self._changed_configs: set[str] = set()
        self._ranking = Ranking(self._manifest.objective)
        self._in_training: dict[str, LiveRun] = {}
        """One run of each configuration that is in training."""
        self._live_epochs: dict[str, set[int]] = {}
        """The epochs that have been logged of each run in training."""
        self._key_sets: set[frozenset[str]] = set()
        self._summary_written_at: int | None = None
        self._summary_rows: dict[str, dict[str, str]] = {}
        if self.experiment.artifact_location.startswith("s3:"):
            _apply_checksum_defaults()

    @property
    def notice(self) -> str | None:
        return self._writer.notice

    def add(self, record: Record) -> None:
        self._records[record.id] = record
        self._log_seed_run(record)
        if self._scope.holds(record):
            self._records_by_config[record.config_id][record.id] = record
            self._changed_configs.add(record.config_id)
        else:
            self._left_out_by_config[record.config_id].append(record)

    def flush(self) -> None:
        """Write the runs that `add` has held back for a batch, and their configurations' means."""
        for config_id in sorted(self._changed_configs):
            records = list(self._records_by_config.get(config_id, {}).values())
            is_whole = 0 < self._runs_per_config <= len(records)
            if records:
                self._log_configuration_run(records, is_whole)
            elif run := self._in_training.get(config_id):
                self._writer.relabel(config_id, self._label(run.name, run))
                self._writer.update(config_id, TRAINING, run.config, [], "RUNNING", time.time())
        self._changed_configs.clear()
        self._writer.flush()

    def show(self, live: LiveSearch) -> None:
        """Log a running search's progress, its runs in training, and its latest verdicts."""
        runs = [run for run in live.runs if not self._has_ended(run)]
        for run in runs:
            self._log_live_run(run)
        in_training = {run.config_id: run for run in runs}
        self._changed_configs |= in_training.keys() ^ self._in_training.keys()
        self._in_training = in_training
        self.flush()

        file = self._folder.summary_file
        if file.exists() and file.stat().st_mtime_ns != self._summary_written_at:
            self._summary_written_at = file.stat().st_mtime_ns
            self._summary_rows = self._read_summary()
        self._log_verdicts()
        self._summary.show(live, self._best_in_words())
        self._writer.flush()
        self._fit_views()

    def finish(self, registered_name: str) -> str | None:
        """Log what is known only at the end of a search, and return the model's URI, if any.

        That is all means of the configurations that lack seeds, the statistics, the summary run
        and the model. A model with private content goes to a shared store only to be registered.

        Args:
            registered_name: the model's name in the registry, or "" to leave it out of that.
        """
        self._in_training = {}
        for our_id in list(self._live_epochs):
            del self._live_epochs[our_id]
            self._writer.discard(our_id)
            if earlier := self._records.get(our_id):
                self._log_seed_run(earlier)

        rows = self._summary_rows = self._read_summary()
        for config_id, records_by_id in self._records_by_config.items():
            self._log_configuration_run(list(records_by_id.values()), is_whole=True)
            self._log_statistics(config_id, rows.get(config_id, {}))
        for config_id, records in self._left_out_by_config.items():
            if config_id not in self._records_by_config:
                self._log_configuration_run(records, is_whole=True)
                self._log_statistics(config_id, {})
        self._log_verdicts()

        has_model = self._has_current_model()
        found = find_model(self._client, self.experiment, self._folder.model) if has_model else None
        self._summary.drop_other_models(found)
        # Every row holds the same shares of the variance.
        self._summary.complete(_numeric_cells(next(iter(rows.values()), {}), SHARE_COLUMNS))

        # The folder has nothing of these, as of a configuration whose first run was interrupted.
        for our_id in sorted(self._writer.running):
            self._writer.discard(our_id)
        self._writer.flush()
        self._fit_views()

        model_id = found or (self._send_model(bool(registered_name)) if has_model else None)
        mark_current(self._client, self.experiment, model_id)
        runs = sum(map(len, self._records_by_config.values()))
        self._summary.describe_end(runs, self._best_in_words(), model_id)
        self._writer.flush()
        if model_id is None:
            return None

        link_model(self._client, self._summary.mlflow_id, model_id, self._folder.model)
        if registered_name:
            return register(self._client, model_id, self._source_of_model(), registered_name)
        return model_uri(model_id)

    def _send_model(self, is_registered: bool) -> str | None:
        """Log the folder's model and return its id, unless it has to be kept back."""
        private = private_content(ModelCard.read(self._folder.model))
        if private and self._is_shared and not is_registered:
            self.kept_back = private
            return None
        return log_model(self._client, self.experiment, self._source_of_model(), self._folder.model)

    def _source_of_model(self) -> str:
        """Return MLflow's id for the run that trained the model, or else for the summary run."""
        run = ModelCard.read(self._folder.model).run
        return self._writer.mlflow_id(run) if run in self._records else self._summary.mlflow_id

    def _has_current_model(self) -> bool:
        """Say whether the folder has a model, and that is not left from an earlier space."""
        if not (self._folder.model / CARD_FILE).exists():
            return False
        record = self._records.get(ModelCard.read(self._folder.model).run)
        return record is None or not self._scope.is_outside(record)

    def _best_in_words(self) -> str | None:
        leader = self._ranking.leader(self._summary_rows)
        if leader is None:
            return None
        objective = self._manifest.objective
        return f"Best {objective}: {with_unit(leader.mean, objective)}, {leader.name}"

    def _fit_views(self) -> None:
        firsts = [next(iter(records.values())) for records in self._records_by_config.values()]
        runs: list[Record | LiveRun] = [*firsts, *self._in_training.values()]
        key_sets = {
            frozenset([*run.config, *self._scope.added_keys.get(run.config_id, ())]) for run in runs
        }
        if not key_sets <= self._key_sets:
            self._key_sets |= key_sets
            fit_views(self._client, self.experiment, self._manifest, self._key_sets)

    def _label(self, name: str, run: Record | LiveRun) -> Label:
        in_space = isinstance(run, LiveRun) or self._scope.holds(run)
        return Label(name, in_space, self._scope.added_keys.get(run.config_id, {}))

    def _log_statistics(self, config_id: str, row: Mapping[str, str]) -> None:
        blanks = self._writer.blanks(config_id, _STATISTIC_COLUMNS)
        self._writer.add_statistics(config_id, _numeric_cells(row, _STATISTIC_COLUMNS), blanks)
        self._writer.set_tags(config_id, {"to_settle": row.get("to_settle", "")})
        if not row:
            self._writer.set_tags(config_id, {"verdict": ""})

    def _log_verdicts(self) -> None:
        """Log the verdicts that still hold, and put the rows that tie into the summary's order."""
        standings = self._ranking.orders_and_verdicts(self._summary_rows)
        for config_id, (order, verdict) in standings.items():
            self._writer.set_tags(config_id, {ORDER_TAG: order, "verdict": verdict})

    def _has_ended(self, run: LiveRun) -> bool:
        return run.id in self._records and self._records[run.id].finished_at >= run.started_at

    def _log_live_run(self, run: LiveRun) -> None:
        now = time.time()
        if run.id not in self._live_epochs:
            if run.id in self._records:  # It is being trained again.
                self._writer.discard(run.id)
            self._start_configuration_run(run)
            label = self._label(self._seed_run_name(run), run)
            self._writer.start(run.id, "seed", label, run.started_at, {STATUS_TAG: TRAINING})
            self._writer.nest(run.id, run.config_id)
            self._writer.update(run.id, TRAINING, _params_of(run), [], "RUNNING", now)
            self._live_epochs[run.id] = set()

        logged = self._live_epochs[run.id]
        last = max(logged, default=0)
        new_points = {epoch: values for epoch, values in run.points.items() if epoch > last}
        self._writer.add_metrics(run.id, _as_curves(new_points, now))
        logged.update(new_points)

    def _log_seed_run(self, record: Record) -> None:
        label = self._label(self._seed_run_name(record), record)
        digest = digest_of(record.finished_at)
        logged_digest = self._writer.logged_digest(record.id)
        live_epochs = self._live_epochs.pop(record.id, None)
        self._start_configuration_run(record)
        if logged_digest == digest:
            self._writer.nest(record.id, record.config_id)
            self._writer.relabel(record.id, label)
            # A measure may have been named since the run was logged.
            named = self._manifest.measures
            scores = record.score_measures.items()
            if added := {name: value for name, value in scores if name.partition("_")[2] in named}:
                self._writer.add_statistics(record.id, added, {})
            return
        if logged_digest and live_epochs is None:
            # The run was trained again. Logging into the old one would double its curves.
            self._writer.discard(record.id)

        tags = {
            STATUS_TAG: record.status,
            "collapsed": str(record.collapsed).lower(),
            **record.environment,
            **{f"chosen.{name}": str(value) for name, value in record.chosen.items()},
        }
        if record.error:
            tags["error"] = self._shown_error(record.error)
        self._writer.start(record.id, "seed", label, record.started_at, tags)
        if live_epochs is not None:
            self._writer.set_tags(record.id, tags)
        self._writer.nest(record.id, record.config_id)
        self._writer.relabel(record.id, label)
        if record.status == "failed":
            self._log_traceback(record)

        values = {
            **record.measures(),
            "epochs": record.epochs,
            "best_epoch": record.best_epoch,
            "parameters": record.parameters,
            "threshold": record.threshold,
        }
        points = thinned(self._folder.curves(record), record.best_epoch)
        for epoch in live_epochs or ():
            points.pop(epoch, None)
        ended_at = record.finished_at
        metrics = [*as_metrics(values, ended_at), *_as_curves(points, ended_at)]
        status = _MLFLOW_STATUS[record.status]
        self._writer.update(record.id, digest, _params_of(record), metrics, status, ended_at)

    def _log_traceback(self, record: Record) -> None:
        file = self._folder.traceback_file(record)
        if file.exists():
            run_id = self._writer.mlflow_id(record.id)
            traceback = self._shown_error(file.read_text(encoding="utf-8"))
            self._client.log_text(run_id, traceback, "traceback.txt")

    def _shown_error(self, error: str) -> str:
        return without_photo_paths(error) if self._is_shared else error

    def _seed_run_name(self, run: Record | LiveRun) -> str:
        name = f"{run.name} seed={run.seed}"
        if self._manifest.folds > 1:
            name += f" fold={run.fold}"
        if run.repeat:
            name += f" repeat={run.repeat}"
        return name

    def _start_configuration_run(self, run: Record | LiveRun) -> None:
        label = self._label(run.name, run)
        self._writer.start(run.config_id, "configuration", label, time.time(), {})

    def _log_configuration_run(self, records: list[Record], is_whole: bool) -> None:
        """Log the counts and the means of one configuration's runs.

        Args:
            is_whole: whether no more runs are expected. If some are, only the ranking's means go.
        """
        records = sorted(records, key=lambda record: (record.repeat, record.seed, record.fold))
        first = records[0]
        config_id = first.config_id
        self._start_configuration_run(first)
        self._writer.relabel(config_id, self._label(first.name, first))

        objective = self._manifest.objective
        results = ConfigurationResults(records)
        mean, deviation = float(results.mean([objective])[0]), float(results.std([objective])[0])
        sizes = (record.parameters for record in records if record.parameters is not None)
        parameters = next(sizes, None)
        if self._scope.holds(first):
            self._ranking.put(config_id, Standing(first.name, results.finished, mean, parameters))

        is_training = config_id in self._in_training
        content = [objective, *sorted((record.id, record.finished_at) for record in records)]
        content += self._manifest.measures
        whole_digest = digest_of(content)
        digest = whole_digest if is_whole and not is_training else digest_of([content, is_training])
        logged_digest = self._writer.logged_digest(config_id)
        if logged_digest == digest or (logged_digest == whole_digest and not is_training):
            return

        self._writer.set_tags(config_id, {ORDER_TAG: self._ranking.order_of(config_id)})
        moments = results.moments(self._manifest.measures) | {DEVIATION: deviation}
        if not is_whole:
            shown = ranking_metrics(objective)
            moments = {name: value for name, value in moments.items() if name in shown}
        values = {
            AVERAGE: mean,
            **self._writer.blanks(config_id, _MOMENT_COLUMNS),
            **results.counts(),
            "parameters": parameters,
            **{name: value for name, value in moments.items() if not math.isnan(value)},
        }
        ended_as = _MLFLOW_STATUS["finished" if results.finished else first.status]
        status = "RUNNING" if is_training else ended_as

        now = time.time()
        self._writer.update(config_id, digest, first.config, as_metrics(values, now), status, now)

    def _read_summary(self) -> dict[str, dict[str, str]]:
        """Return the rows of summary.csv by the configuration's id, each with its `rank`."""
        if not self._folder.summary_file.exists():
            return {}
        ids = {
            next(iter(records.values())).name: config_id
            for config_id, records in self._records_by_config.items()
        }
        with self._folder.summary_file.open(encoding="utf-8", newline="") as file:
            return {
                ids[row["configuration"]]: row | {"rank": str(rank)}
                for rank, row in enumerate(csv.DictReader(file), 1)
                if row["configuration"] in ids
            }


def _params_of(run: Record | LiveRun) -> dict[str, object]:
    return run.config | {"seed": run.seed, "fold": run.fold, "repeat": run.repeat}


def _as_curves(points: Points, logged_at: float) -> list[Metric]:
    timestamp = milliseconds(logged_at)
    return [
        Metric(f"curves/{name}", value, timestamp, epoch)
        for epoch, values in points.items()
        for name, value in values.items()
    ]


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
