"""A search's runs in MLflow: one per configuration, its seeds nested under it, and a summary."""

import csv
import hashlib
import json
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag

from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import METRICS, Record
from privtune.search.tracking.experiments import experiment_of, open_client
from privtune.search.tracking.logged_model import log_model, register
from privtune.search.tracking.views import KIND_TAG
from privtune.search.winner.card import CARD

CURVE_POINTS = 16
"""The most of a curve, with its first, best and last epoch. Points are most of MLflow's work."""
_ID, _STATE, _STATISTICS = "privtune.id", "privtune.state", "privtune.statistics"
_STATISTIC = re.compile(r".*_(ci|boot)_(low|high)|.*within_noise|.*_fold_std|p_value|pareto")
_SHARE = re.compile(r"importance_.*|seed_variance_share")
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED", "skipped": "KILLED"}


class Mirror:
    """Brings an experiment up to date, from any state that an earlier attempt left it in.

    Each run carries its id and, once all of it is logged, a digest of what it shows. So a run is
    created once, and logged again only if it is incomplete or out of date.
    """

    def __init__(self, folder: SearchFolder, runs_per_config: int) -> None:
        self._folder, self._manifest = folder, folder.manifest()
        self._runs_per_config = runs_per_config
        self._client = open_client()
        self.experiment = experiment_of(self._client, self._manifest)
        self._run_ids: dict[str, str] = {}
        self._states: dict[str, str | None] = {}
        self._statistics: dict[str, str | None] = {}
        self._records: dict[str, dict[str, Record]] = defaultdict(dict)
        twins = []
        for run in self._existing():
            if (id_ := run.data.tags.get(_ID)) in self._run_ids:
                twins.append(run.info.run_id)  # from a request that was sent twice
            elif id_:
                self._run_ids[id_] = run.info.run_id
                ended = run.info.status != "RUNNING"
                self._states[id_] = run.data.tags.get(_STATE) if ended else None
                self._statistics[id_] = run.data.tags.get(_STATISTICS)
        for twin in twins:
            self._discard(twin)

    def add(self, record: Record) -> None:
        """Log a run and, if it is the last of its configuration, their means."""
        siblings = self._records[record.config_id]
        siblings[record.id] = record
        if self._states.get(record.id) != (state := _digest(record.finished_at)):
            if self._states.get(record.id):  # it was trained again, and its curves would double
                self._discard(self._run_ids.pop(record.id))
            parent = self._configuration(record)
            tags = {"mlflow.parentRunId": parent, "status": record.status}
            tags |= {"collapsed": str(record.collapsed).lower(), **record.environment}
            tags |= {f"chosen.{name}": str(value) for name, value in record.chosen.items()}
            if record.error:
                tags["error"] = record.error
            fold = f" fold={record.fold}" if self._manifest.folds > 1 else ""
            repeat = f" repeat={record.repeat}" if record.repeat else ""
            name = f"{record.name} seed={record.seed}{fold}{repeat}"
            self._open(record.id, "seed", name, record.started_at, tags)
            counted = ("epochs", "best_epoch", "parameters", "threshold")
            counts = {name: getattr(record, name) for name in counted}
            self._close(
                record.id,
                state,
                record.config | {"seed": record.seed, "fold": record.fold, "repeat": record.repeat},
                [*_points(record.metrics() | counts, record.finished_at), *self._curves(record)],
                _STATUS[record.status],
                record.finished_at,
            )
        if 0 < self._runs_per_config <= len(siblings):
            self._summarise(list(siblings.values()))

    def finish(self, registered_name: str) -> str | None:
        """Log the means of configurations that lack seeds, the statistics, the summary run and
        the model. Return the model's URI."""
        folder, rows = self._folder, {}
        if folder.summary_file.exists():
            with folder.summary_file.open(encoding="utf-8", newline="") as text:
                rows = {row["configuration"]: row for row in csv.DictReader(text)}
        for id_, siblings in self._records.items():
            self._summarise(records := list(siblings.values()))
            self._add_statistics(id_, _numbers(rows.get(records[0].name, {}), _STATISTIC))
        files = [folder.report_file, folder.summary_file, folder.runs_file, folder.spec_file]
        files = [file for file in files if file.exists()]
        state = _digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])
        if self._states.get("summary") != state:
            run_id = self._open("summary", "summary", "summary", time.time(), {})
            for file in files:
                self._client.log_artifact(run_id, str(file))
            shares = _numbers(next(iter(rows.values()), {}), _SHARE)
            self._close("summary", state, {}, _points(shares, time.time()), "FINISHED", time.time())
        if not (folder.model / CARD).exists():
            return None
        run_id = self._run_ids["summary"]
        uri = log_model(self._client, self.experiment.id, run_id, folder.model)
        return register(self._client, uri, run_id, registered_name) if registered_name else uri

    def _add_statistics(self, id_: str, values: dict[str, float]) -> None:
        if self._statistics.get(id_) != (state := _digest(values)):
            tags = [RunTag(_STATISTICS, state)]
            self._client.log_batch(self._run_ids[id_], _points(values, time.time()), tags=tags)

    def _discard(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def _configuration(self, record: Record) -> str:
        return self._open(record.config_id, "configuration", record.name, time.time(), {})

    def _summarise(self, records: list[Record]) -> None:
        first = records[0]
        state = _digest(sorted((record.id, record.finished_at) for record in records))
        if self._states.get(first.config_id) == state:
            return
        records = [record for record in records if not record.repeat]
        finished = [record.metrics() for record in records if record.status == "finished"]
        values: dict[str, float | None] = {
            "n": len(finished),
            "pruned": sum(record.status == "pruned" for record in records),
            "failed": sum(record.status == "failed" for record in records),
            "collapsed": sum(record.collapsed for record in records),
            "parameters": first.parameters,
        }
        for metric in METRICS if finished else ():
            scores = [metrics[metric] for metrics in finished]
            values[f"{metric}_mean"] = statistics.fmean(scores)
            values[f"{metric}_std"] = statistics.stdev(scores) if len(scores) > 1 else None
        self._configuration(first)
        status = _STATUS["finished" if finished else first.status]
        now = time.time()
        self._close(first.config_id, state, first.config, _points(values, now), status, now)

    def _open(self, id_: str, kind: str, name: str, start: float, tags: dict[str, str]) -> str:
        """Return MLflow's id of a run, which is created if it is not there."""
        if id_ not in self._run_ids:
            dataset = self._manifest.dataset
            tags = tags | {_ID: id_, KIND_TAG: kind, "synthetic": str(dataset["synthetic"]).lower()}
            run = self._client.create_run(self.experiment.id, int(start * 1000), tags, name)
            self._run_ids[id_] = run.info.run_id
        return self._run_ids[id_]

    def _close(
        self,
        id_: str,
        state: str,
        params: Mapping[str, Any],
        metrics: Iterable[Metric],
        status: str,
        end: float,
    ) -> None:
        run_id, dataset = self._run_ids[id_], self._manifest.dataset
        source = Dataset(
            dataset["name"], dataset["fingerprint"], "local", json.dumps({"uri": dataset["name"]})
        )
        self._client.log_inputs(run_id, [DatasetInput(source)])
        params = {**params, "dataset_fingerprint": dataset["fingerprint"]}
        texts = [Param(name, str(value)) for name, value in params.items()]
        self._client.log_batch(run_id, list(metrics), texts, [RunTag(_STATE, state)])  # tags last
        self._client.set_terminated(run_id, status, int(end * 1000))
        self._states[id_] = state

    def _curves(self, record: Record) -> Iterator[Metric]:
        for name, values in self._folder.curves(record).items():
            spaced = {
                1 + (len(values) - 1) * n // (CURVE_POINTS - 2) for n in range(CURVE_POINTS - 1)
            }
            for epoch in sorted(spaced | {record.best_epoch or 1}) if values else ():
                at = int(record.finished_at * 1000)
                yield Metric(f"curves/{name}", values[epoch - 1], at, epoch)

    def _existing(self) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs([self.experiment.id], page_token=token)
            yield from page
            if not (token := page.token):
                return


def _points(values: Mapping[str, float | None], at: float) -> list[Metric]:
    return [Metric(k, value, int(at * 1000), 0) for k, value in values.items() if value is not None]


def _numbers(row: Mapping[str, str], columns: re.Pattern[str]) -> dict[str, float]:
    """Return some cells of summary.csv, with 1 and 0 for true and false."""
    cells = {name: cell for name, cell in row.items() if cell and columns.fullmatch(name)}
    return {name: float({"True": 1, "False": 0}.get(cell, cell)) for name, cell in cells.items()}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
