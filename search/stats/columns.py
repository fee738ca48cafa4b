"""The statistics as columns of the summary table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privtune.search.spec.objectives import PARAMETERS
from privtune.search.stats.configurations import Configuration
from privtune.search.stats.importance import variance_shares
from privtune.search.stats.intervals import (
    BOOTSTRAP_COLUMNS,
    interval_over_images,
    interval_over_seeds,
)
from privtune.search.stats.noise import LEVEL, against_best, smallest_within_noise
from privtune.search.stats.pareto import on_front
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import METRICS, Record


def with_statistics(
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    configurations: Mapping[str, Configuration],
    folder: SearchFolder,
) -> pd.DataFrame:
    """Return a ranked summary with the columns that docs/statistics.md describes.

    One observation is a seed. With folds, that is the mean of the seed's folds, and it counts only
    if all of them have finished.
    """
    manifest = folder.manifest()
    objective = manifest.objective
    summary = summary.set_index("configuration")
    scored = {name: config for name, config in configurations.items() if config.finished}
    by_seed = _metrics_by_seed(scored, manifest.folds)

    summary["n_seeds"] = by_seed.groupby(level=0).size().reindex(summary.index, fill_value=0)
    summary["p_value"] = _p_values(summary, by_seed[objective])
    was_tested = summary["p_value"].notna()
    summary["within_noise"] = (summary["p_value"] >= LEVEL).astype("boolean").where(was_tested)
    summary["smallest_within_noise"] = smallest_within_noise(summary)
    summary["pareto"] = on_front(_objective_scores(summary, manifest.objectives))
    summary[f"{objective}_fold_std"] = _std_over_folds(runs, objective)

    seed_intervals = interval_over_seeds(by_seed)
    image_intervals = pd.DataFrame(
        [_bootstrap(config.finished, folder) for config in scored.values()],
        index=list(scored),
        columns=BOOTSTRAP_COLUMNS,
        dtype=float,
    )
    shares = variance_shares(_key_values(scored, manifest.varying), by_seed[objective])

    parts = [
        summary,
        seed_intervals.reindex(summary.index),
        image_intervals.reindex(summary.index),
        pd.DataFrame(shares, index=summary.index),
    ]
    # The copy joins the many columns in memory. Without it, pandas warns of a fragmented frame.
    return pd.concat(parts, axis=1).copy().reset_index()


def _metrics_by_seed(configurations: Mapping[str, Configuration], folds: int) -> pd.DataFrame:
    """Return a column for each metric, and a row for each configuration and complete seed."""
    names: list[str] = []
    seeds: list[int] = []
    tables = [np.empty((0, len(METRICS)))]
    for name, configuration in sorted(configurations.items()):
        its_seeds = sorted({record.seed for record in configuration.finished})
        names += [name] * len(its_seeds)
        seeds += its_seeds
        tables.append(configuration.results.by_seed(METRICS, its_seeds, folds))

    index = pd.MultiIndex.from_arrays([names, seeds], names=["configuration", "seed"])
    by_seed = pd.DataFrame(np.concatenate(tables), index=index, columns=METRICS)
    return by_seed.dropna()


def _p_values(summary: pd.DataFrame, scores: "pd.Series[float]") -> "pd.Series[float]":
    """Test each configuration against the best, from `scores` by configuration and seed."""
    # A pruned configuration has no score, but it could have won, so the correction counts it.
    tried = summary.index[summary["n"] + summary["pruned"] > 0]
    table = scores.unstack().reindex(tried).to_numpy(float)
    p_values = against_best(table) if table.size else np.nan
    return pd.Series(p_values, index=tried, dtype=float)


def _objective_scores(summary: pd.DataFrame, objectives: Sequence[str]) -> NDArray[np.float64]:
    """Return `[configurations, objectives]`, with the size negated so that more is better."""
    columns = []
    for objective in objectives:
        column = -summary[PARAMETERS] if objective == PARAMETERS else summary[f"{objective}_mean"]
        columns.append(column.astype(float))
    return np.column_stack(columns)


def _std_over_folds(runs: pd.DataFrame, objective: str) -> "pd.Series[float]":
    """Return, by configuration, the deviation among the folds of their means over the seeds."""
    finished = runs[(runs["status"] == "finished") & (runs["repeat"] == 0)]
    fold_means = finished.groupby(["configuration", "fold"])[objective].mean()
    return fold_means.groupby(level=0).std()


def _key_values(configurations: Mapping[str, Configuration], keys: list[str]) -> pd.DataFrame:
    """Return a row for each configuration, with its value of each of `keys`."""
    rows = {}
    for name, configuration in configurations.items():
        values = configuration.finished[0].config
        # The values become text, so that a key set to None differs from one that the model lacks.
        rows[name] = {key: str(values[key]) for key in ("model", *keys) if key in values}
    return pd.DataFrame.from_dict(rows, orient="index").reindex(columns=keys)


def _bootstrap(finished: Sequence[Record], folder: SearchFolder) -> dict[str, float]:
    """Return one configuration's intervals over the test images."""
    confusion = finished[0].test
    assert confusion is not None, "a finished run has been measured on the test split"
    images = sum(confusion)
    positives = confusion.true_positive + confusion.false_negative

    packed = np.array([np.frombuffer(folder.correct(record), np.uint8) for record in finished])
    correct = np.unpackbits(packed, axis=1, count=images)  # [runs, images]
    return interval_over_images(correct.mean(axis=0), positives)
