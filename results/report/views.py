"""The views of a search folder: the tables and the report, which are made from its records."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock

from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.report.findings import Findings
from privtune.results.report.tables import runs_table, summary_table, write_csv, write_tables
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record
from privtune.results.store.weights import best_run

if TYPE_CHECKING:
    from privtune.results.report.contents.gathering import Contents


@dataclass(frozen=True, eq=False)
class Views:
    runs: pd.DataFrame
    summary: pd.DataFrame
    best_run: Record | None
    """The run that becomes the search's model, or None if no run has finished."""
    tracebacks: dict[str, Path]
    """For each error that has a traceback, the file of one run that failed with it."""
    contents: "Contents"
    findings: Findings

    def write_paper(self, directory: str | Path) -> None:
        """Write the LaTeX tables, the PDF figures and the paragraph of method into a folder."""
        from privtune.results.report.latex import write_paper

        write_paper(self.contents, directory)


def load_libraries() -> None:
    """Import what `write_views` will need. A search calls this while it waits for its workers."""
    for module in ("report.page", "analysis.columns"):
        importlib.import_module(f"privtune.results.{module}")


def write_views(folder: SearchFolder) -> Views:
    """Write runs.parquet, summary.csv and report.html."""
    # A running search and `privtune report` take turns, so that older views never replace newer.
    with FileLock(folder.path / ".views.lock"):
        return _write_views(folder)


def _write_views(folder: SearchFolder) -> Views:
    # Matplotlib and SciPy are slow to import, and the start of a search should not wait for them.
    from privtune.results.analysis.columns import with_statistics
    from privtune.results.report.contents.answer import findings_of
    from privtune.results.report.contents.gathering import gather
    from privtune.results.report.page import write_report

    manifest = folder.manifest()
    records = list(folder.records())
    configurations = group_by_configuration(records)

    runs = runs_table(manifest, records)
    summary = summary_table(manifest, runs, configurations)
    summary = with_statistics(summary, runs, configurations, folder)
    write_tables(folder, runs, summary)

    best = best_run(folder, records, summary["configuration"])
    contents = gather(folder, records, runs, summary, best)
    if contents.ablation:
        write_csv(contents.ablation.table, folder.ablation_file)
    else:
        folder.delete(folder.ablation_file)
    findings = findings_of(contents)
    write_report(folder, contents, findings)
    return Views(runs, summary, best, _tracebacks(folder, records), contents, findings)


def _tracebacks(folder: SearchFolder, records: list[Record]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for record in records:
        if record.status == "failed" and record.error and record.error not in files:
            file = folder.traceback_file(record)
            if file.exists():
                files[record.error] = file
    return files
