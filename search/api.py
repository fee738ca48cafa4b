"""The functions behind `privtune run`, `reproduce` and `report`."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from privtune.core.errors import InputError
from privtune.core.files import locked
from privtune.features import Dataset, open_dataset
from privtune.search.driver import Driver
from privtune.search.folder import SearchFolder
from privtune.search.preflight import check_this_machine, examples_for, largest_need
from privtune.search.progress import Progress
from privtune.search.recipes import recipe_path
from privtune.search.reporting.page import write_report
from privtune.search.resume import begin, continued
from privtune.search.spec import load_spec
from privtune.search.tables import runs_table, summary_table, write_tables
from privtune.search.tracking.tracker import Tracker


@dataclass(frozen=True, eq=False)
class SearchResult:
    """A search as its folder holds it."""

    out: Path
    runs: pd.DataFrame
    """As in runs.parquet."""
    summary: pd.DataFrame
    """As in summary.csv."""
    objective: str
    synthetic: bool
    trained: int
    """How many runs this call trained. The others were stored already."""
    experiment: str | None
    """The name in MLflow, or None where MLflow could not be brought up to date."""
    tracking_error: str | None


def run(
    spec: str | Path | Mapping[str, Any],
    *,
    data: str | Path | Dataset,
    out: str | Path | None = None,
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Run a search, or the part of it that `out` still lacks.

    Args:
        spec: a YAML file, or its content.
        data: a dataset, its folder, or `demo`.
        out: the search folder, by default `runs/NAME`.
        seeds: a count or a list, in place of the spec's.
        overrides: values for keys of the space, as `--set` gives them.
        workers: the most packs at a time. By default one per GPU, or else one per core.
        on_progress: called about twice a second for each worker.

    Raises:
        InputError: before anything is started or written.
        PrivtuneError: a worker failed. Like `KeyboardInterrupt`, it leaves the folder ready
            to resume.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: it should be at least 1.")
    checked, dataset = load_spec(spec, seeds, overrides), open_dataset(data)
    examples = examples_for(checked, dataset)
    check_this_machine(largest_need(checked, examples))
    folder = SearchFolder(out or Path("runs", re.sub(r"^\.|[^\w.-]+", "_", checked.name)))
    continued(folder, checked, dataset)

    with locked(folder.path, "search"):
        checked = begin(folder, checked, dataset)
        with Tracker(folder, len(checked.draws)) as tracker:
            driver = Driver(checked, examples, folder, tracker.add, on_progress or (lambda _: None))
            try:
                driver.run(workers)
            finally:
                tables = _write_views(folder)
    return _result(folder, tables, driver.trained, tracker)


def reproduce(
    recipe: str,
    *,
    data: str | Path | Dataset,
    out: str | Path | None = None,
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Run a built-in spec, such as `mlp-grid`. The other arguments are those of `run`."""
    return run(
        recipe_path(recipe),
        data=data,
        out=out,
        seeds=seeds,
        overrides=overrides,
        workers=workers,
        on_progress=on_progress,
    )


def report(out: str | Path) -> SearchResult:
    """Rebuild a search's tables and report from its records, and bring MLflow up to date."""
    folder = SearchFolder(out)
    folder.manifest()
    draws = len(load_spec(folder.spec_file).draws)
    with locked(folder.path, "search"), Tracker(folder, draws) as tracker:
        tables = _write_views(folder)
    return _result(folder, tables, 0, tracker)


def _write_views(folder: SearchFolder) -> tuple[pd.DataFrame, pd.DataFrame]:
    manifest, records = folder.manifest(), list(folder.records().values())
    runs = runs_table(manifest, records)
    summary = summary_table(manifest, runs)
    write_tables(folder, runs, summary)
    write_report(folder, records, runs, summary)
    return runs, summary


def _result(
    folder: SearchFolder, tables: tuple[pd.DataFrame, pd.DataFrame], trained: int, tracker: Tracker
) -> SearchResult:
    manifest = folder.manifest()
    synthetic = manifest.dataset["synthetic"]
    return SearchResult(
        folder.path,
        *tables,
        manifest.objective,
        synthetic,
        trained,
        tracker.experiment,
        tracker.error,
    )
