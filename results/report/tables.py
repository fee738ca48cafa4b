"""runs.parquet and summary.csv, made from the records."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from privtune.core.files import replacing, spreadsheet_text
from privtune.results.analysis.configurations import Configuration
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.means import ConfigurationResults
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record, measure_columns

_RECORD_COLUMNS = {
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
    "device": "string",
    "backend": "string",
    "pruned_because": "string",
}
"""The attributes of a record that become columns, with their dtypes."""


def runs_table(manifest: Manifest, records: Sequence[Record]) -> pd.DataFrame:
    """Return a row for each run, sorted by configuration and then by seed."""
    table = pd.DataFrame(
        {key: _column([record.config.get(key) for record in records]) for key in manifest.keys}
    )
    for name, dtype in _RECORD_COLUMNS.items():
        # A user's own model may have a key called `device`, which keeps its column.
        if name not in table:
            table[name] = pd.Series([getattr(record, name) for record in records], dtype=dtype)
    microseconds = (table["finished_at"] * 1e6).round()
    table["finished_at"] = pd.to_datetime(microseconds, unit="us", utc=True)

    measures = [record.measures() for record in records]
    columns = measure_columns(manifest.measures)
    table[columns] = pd.DataFrame(measures, columns=columns, dtype=float)
    table["configuration"] = pd.Series([record.name for record in records], dtype="string")
    table["dataset_fingerprint"] = manifest.dataset["fingerprint"]
    table["synthetic"] = manifest.dataset["synthetic"]
    return table.sort_values([*manifest.keys, "seed", "fold", "repeat"], ignore_index=True)


def _column(values: list[object]) -> pd.api.extensions.ExtensionArray:
    """Return a key's values. A column has one type, so numbers beside words or lists are text."""
    kinds = {float if type(value) is int else type(value) for value in values if value is not None}
    if len(kinds) > 1:
        values = [None if value is None else str(value) for value in values]
    return pd.array(values)


def summary_table(
    manifest: Manifest, runs: pd.DataFrame, configurations: Mapping[str, Configuration]
) -> pd.DataFrame:
    """Return a row for each configuration, the best first.

    More finished runs come before a better mean objective, because the best of many single seeds
    is a lucky one. On a tie, the smaller model comes first.
    """
    groups = runs[runs["repeat"] == 0].groupby("configuration", sort=False)
    keys = groups[manifest.keys].first()
    results = [configurations[name].results for name in keys.index]

    # The columns are named here so that a search with no run yet has them too.
    no_results = ConfigurationResults()
    counts = pd.DataFrame(
        [result.counts() for result in results],
        index=keys.index,
        columns=list(no_results.counts()),
        dtype="int64",
    )
    moments = pd.DataFrame(
        [result.moments(manifest.measures) for result in results],
        index=keys.index,
        columns=list(no_results.moments(manifest.measures)),
        dtype="float64",
    )

    sizes = groups[["parameters"]].first()
    dataset = groups[["dataset_fingerprint", "synthetic"]].first()
    summary = pd.concat([keys, counts, sizes, moments, dataset], axis=1).reset_index()
    return summary.sort_values(
        ["n", f"{manifest.objective}_mean", "parameters"],
        ascending=[False, direction(manifest.objective) < 0, True],
        ignore_index=True,
    )


def write_tables(folder: SearchFolder, runs: pd.DataFrame, summary: pd.DataFrame) -> None:
    with replacing(folder.runs_file) as scratch:
        runs.to_parquet(scratch, index=False)
    write_csv(summary, folder.summary_file)


def write_csv(table: pd.DataFrame, file: Path) -> None:
    """Write a table in which no spreadsheet takes a name for a formula."""
    escaped = table.copy()
    for name in table.select_dtypes(["object", "string"]):
        escaped[name] = table[name].map(
            lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell
        )
    with replacing(file) as scratch:
        escaped.to_csv(scratch, index=False)
