"""The run `summary`, which holds a search's progress, its report and tables, and its model."""

import hashlib
import re
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from privtune.core.words import counted
from privtune.results.store.folder import SearchFolder
from privtune.results.store.live import LiveSearch
from privtune.results.tracking.description import describe, description
from privtune.results.tracking.experiments import Experiment, search_title
from privtune.results.tracking.local_store import local_path
from privtune.results.tracking.privacy import without_image_names
from privtune.results.tracking.run_writer import (
    Label,
    RunWriter,
    as_metrics,
    digest_of,
    milliseconds,
)
from privtune.results.tracking.settings import is_default_store

SUMMARY = "summary"
"""The id, the kind and the name of the summary run."""
SHARE_COLUMNS = re.compile(r"importance_.*|seed_variance_share")


class SummaryRun:
    def __init__(
        self, client: MlflowClient, experiment: Experiment, writer: RunWriter, folder: SearchFolder
    ) -> None:
        self._client = client
        self._experiment = experiment
        self._writer = writer
        self._folder = folder
        self._title = search_title(folder.manifest())
        self._read = Path.read_bytes if is_default_store() else without_image_names
        self._report_written_at: int | None = None
        self._figures: dict[str, float] = {}

    @property
    def mlflow_id(self) -> str:
        name = SUMMARY if self._experiment.is_own else f"{SUMMARY} of {self._title}"
        self._writer.start(SUMMARY, SUMMARY, Label(name), time.time(), {})
        return self._writer.mlflow_id(SUMMARY)

    def show(self, live: LiveSearch, best: str | None) -> None:
        """Log how far the running search is, and its report if that is new."""
        run_id = self.mlflow_id
        report = self._folder.report_file
        if report.exists() and report.stat().st_mtime_ns != self._report_written_at:
            self._report_written_at = report.stat().st_mtime_ns
            self._log_files(run_id, {report.name: self._read(report)})

        now = time.time()
        metrics = [
            Metric(f"progress/{name}", value, milliseconds(now), 0)
            for name, value in live.figures.items()
            if live.figures != self._figures
        ]
        self._figures = live.figures
        self._writer.update(SUMMARY, "in training", {}, metrics, "RUNNING", now)
        self._describe(live.progress, best, ["training", "ranking", "chart"])

    def drop_other_models(self, model_id: str | None) -> None:
        """Begin the run anew if it has another model, because MLflow cannot take one off a run."""
        outputs = self._client.get_run(self.mlflow_id).outputs
        if outputs and any(output.model_id != model_id for output in outputs.model_outputs):
            self._writer.discard(SUMMARY)

    def complete(self, variance_shares: Mapping[str, float]) -> None:
        views = [*self._folder.views, self._folder.spec_file]
        files = {file.name: self._read(file) for file in views if file.exists()}
        digest = digest_of([hashlib.sha256(content).hexdigest() for content in files.values()])
        if self._writer.logged_digest(SUMMARY) == digest and not self._lacks(files):
            return

        self._log_files(self.mlflow_id, files)
        now = time.time()
        # The last progress that was logged is from before the end.
        blanks = self._writer.blanks(SUMMARY, re.compile(f"{SHARE_COLUMNS.pattern}|progress/.*"))
        metrics = as_metrics({**blanks, **variance_shares}, now)
        self._writer.update(SUMMARY, digest, {}, metrics, "FINISHED", now)

    def describe_end(self, runs: int, best: str | None, model_id: str | None) -> None:
        progress = f"{counted(runs, 'run')}, none in training."
        self._describe(progress, best, ["ranking", "chart", "seeds"], model_id)

    def _describe(
        self, progress: str, best: str | None, views: Sequence[str], model_id: str | None = None
    ) -> None:
        if not self._experiment.is_own:
            progress = f"{self._title}: {progress}"
        run_id = self.mlflow_id if self._folder.report_file.exists() else None
        line = description(self._experiment, progress, best, views, run_id, model_id)
        self._writer.set_tags(SUMMARY, {MLFLOW_RUN_NOTE: line})
        describe(self._client, self._experiment, line, run_id)

    def _log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
                self._client.log_artifact(run_id, str(Path(scratch, name)))

    def _lacks(self, names: Iterable[str]) -> bool:
        """Say whether a local store has lost one of the run's files."""
        folder = local_path(self._client.get_run(self.mlflow_id).info.artifact_uri)
        return folder is not None and not all((folder / name).exists() for name in names)
