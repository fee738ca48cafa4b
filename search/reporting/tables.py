"""runs.parquet and summary.csv, made from the records."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from privtune.core.files import replacing, spreadsheet_text
from privtune.search.store.folder import Manifest, SearchFolder
from privtune.search.store.records import METRICS, Record


def runs_table(manifest: Manifest, records: Iterable[Record]) -> pd.DataFrame:
    """Return a row per run, by configuration and then seed."""
    records = list(records)
    columns = {
        key: pd.array([record.config.get(key) for record in records]) for key in manifest.keys
    }
    table = pd.DataFrame(columns)
    for name, dtype in _RUN_COLUMNS.items():
        table[name] = pd.Series([getattr(record, name) for record in records], dtype=dtype)
    table["finished_at"] = pd.to_datetime((table["finished_at"] * 1e6).round(), unit="us", utc=True)
    table[METRICS] = pd.DataFrame([r.metrics() for r in records], columns=METRICS, dtype=float)
    table["configuration"] = pd.Series([record.name for record in records], dtype="string")
    table["dataset_fingerprint"] = manifest.dataset["fingerprint"]
    table["synthetic"] = manifest.dataset["synthetic"]
    return table.sort_values([*manifest.keys, "seed", "fold", "repeat"], ignore_index=True)


_RUN_COLUMNS = {
    "seed": "int64",
    "fold": "int64",
    "repeat": "int64",
    "status": "string",
    "error": "string",
    "finished_at": "float64",
    "epochs": "int64",
    "best_epoch": "Int64",
    "parameters": "Int64",
    "collapsed": "bool",
    "threshold": "float64",
}


def summary_table(manifest: Manifest, runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row per configuration, best mean objective first, the smaller model on a tie.

    Only finished runs have metrics, so only they are averaged. The repeats of a seed are left out,
    since they would pass for evidence that it has no spread.
    """
    runs = runs[runs["repeat"] == 0]
    counts = {"n": "finished", "pruned": "pruned", "failed": "failed"}
    flags = {name: runs["status"] == status for name, status in counts.items()}
    groups = runs.assign(**flags).groupby("configuration", sort=False)
    moments = groups[METRICS].agg(["mean", "std"])
    moments.columns = pd.Index(["_".join(column) for column in moments.columns])
    parts = [
        groups[manifest.keys].first(),
        groups[[*counts, "collapsed"]].sum().astype("int64"),
        groups[["parameters"]].first(),
        moments,
        groups[["dataset_fingerprint", "synthetic"]].first(),
    ]
    return (
        pd.concat(parts, axis=1)
        .reset_index()
        .sort_values(
            [f"{manifest.objective}_mean", "parameters"], ascending=[False, True], ignore_index=True
        )
    )


def write_tables(folder: SearchFolder, runs: pd.DataFrame, summary: pd.DataFrame) -> None:
    with replacing(folder.runs_file) as scratch:
        runs.to_parquet(scratch, index=False)
    write_csv(summary, folder.summary_file)


def write_csv(table: pd.DataFrame, file: Path) -> None:
    """Write a table in which no spreadsheet takes a name for a formula."""
    safe = table.copy()
    for name in table.select_dtypes(["object", "string"]):
        safe[name] = table[name].map(lambda v: spreadsheet_text(v) if isinstance(v, str) else v)
    with replacing(file) as scratch:
        safe.to_csv(scratch, index=False)
