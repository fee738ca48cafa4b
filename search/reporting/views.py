"""All that is made from a search's records: the tables and the report."""

import importlib
from dataclasses import dataclass

import pandas as pd

from privtune.search.reporting.tables import runs_table, summary_table, write_tables
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.weights import best_run


@dataclass(frozen=True, eq=False)
class Views:
    runs: pd.DataFrame
    summary: pd.DataFrame
    best_run: Record | None


def load_libraries() -> None:
    """Import what `write_views` will need, at a moment when there is time."""
    for module in ("reporting.page", "stats.columns"):
        importlib.import_module(f"privtune.search.{module}")


def write_views(folder: SearchFolder) -> Views:
    from privtune.search.reporting.page import write_report
    from privtune.search.stats.columns import with_statistics

    manifest, records = folder.manifest(), list(folder.records())
    runs = runs_table(manifest, records)
    summary = with_statistics(summary_table(manifest, runs), runs, records, folder)
    write_tables(folder, runs, summary)
    best = best_run(folder, records, summary["configuration"])
    write_report(folder, records, runs, summary, best)
    return Views(runs, summary, best)
