"""runs.parquet and summary.csv, made from the records."""

from collections.abc import Iterable

import pandas as pd

from privtune.core.files import replacing
from privtune.search.folder import Manifest, SearchFolder
from privtune.search.records import METRICS, Record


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
}


def summary_table(manifest: Manifest, runs: pd.DataFrame) -> pd.DataFrame:
    """Return a row per configuration, best mean objective first, the smaller model on a tie.

    Only finished runs have metrics, so only they are averaged. The repeats of a seed are left out,
    since they would pass for evidence that it has no spread.
    """
    runs = runs[runs["repeat"] == 0]
    groups = runs.assign(n=runs["status"] == "finished", failed=runs["status"] == "failed").groupby(
        "configuration", sort=False
    )
    moments = groups[METRICS].agg(["mean", "std"])
    moments.columns = pd.Index(["_".join(column) for column in moments.columns])
    parts = [
        groups[manifest.keys].first(),
        groups[["n", "failed", "collapsed"]].sum().astype("int64"),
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
    with replacing(folder.summary_file) as scratch:
        summary.to_csv(scratch, index=False)
