"""The statistics as columns of the summary table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privtune.dataset.measures import Answers, measure_of
from privtune.dataset.paired import margin_for
from privtune.results.analysis.configurations import Configuration
from privtune.results.analysis.importance import variance_shares
from privtune.results.analysis.intervals import (
    BOOTSTRAP_COLUMNS,
    ImageIntervals,
    interval_over_images,
    interval_over_seeds,
)
from privtune.results.analysis.paired_scores import PairedScoresReader
from privtune.results.analysis.pareto import on_front
from privtune.results.analysis.verdicts import Judgement, judge
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.images import HeldOutImages, answers_on_test
from privtune.results.store.named_measures import measure_in
from privtune.results.store.objectives import PARAMETERS, direction
from privtune.results.store.records import Record, measure_columns

_MOST_RESAMPLED_RUNS = 10
"""More runs would hardly narrow the interval of their mean over the images."""


def with_statistics(
    summary: pd.DataFrame,
    runs: pd.DataFrame,
    configurations: Mapping[str, Configuration],
    folder: SearchFolder,
) -> pd.DataFrame:
    """Return a ranked summary with the columns that docs/results.md describes.

    One observation is a seed. With folds, that is the mean of the seed's folds, and it counts only
    if all of them have finished.
    """
    manifest = folder.manifest()
    objective = manifest.objective
    summary = summary.set_index("configuration")
    scored = {name: config for name, config in configurations.items() if config.finished}
    by_seed = _measures_by_seed(scored, manifest).dropna(subset=objective)

    summary["n_seeds"] = by_seed.groupby(level=0).size().reindex(summary.index, fill_value=0)
    verdicts = _verdicts(summary, configurations, folder)
    summary = summary.assign(**{str(name): verdicts[name] for name in verdicts})
    within_noise = summary["verdict"].map({"best": True, "level": True, "behind": False})
    summary["within_noise"] = within_noise.astype("boolean")
    sizes = summary["parameters"][summary["within_noise"].fillna(False)].dropna()
    summary["smallest_within_noise"] = summary.index.isin(sizes.nsmallest(1).index)
    summary["pareto"] = on_front(_objective_scores(summary, manifest.objectives))
    summary[f"{objective}_fold_std"] = _std_over_folds(runs, objective)

    families = pd.Series({name: config.family for name, config in scored.items()}, dtype=object)
    seed_intervals = interval_over_seeds(by_seed, _collapsed_seeds(scored, by_seed.index), families)
    image_intervals = _image_intervals(scored, folder)
    on_test = objective.replace("val_", "test_", 1)
    if f"{on_test}_boot_low" not in image_intervals:
        best = {name: scored[name] for name in summary.index[:1] if name in scored}
        image_intervals = image_intervals.join(_intervals_of_scores(best, on_test, folder))
    shares = variance_shares(_key_values(scored, manifest.varying), by_seed[objective])

    parts = [
        summary,
        seed_intervals.reindex(summary.index),
        image_intervals.reindex(summary.index),
        pd.DataFrame(shares, index=summary.index),
    ]
    # The copy joins the many columns in memory. Without it, pandas warns of a fragmented frame.
    return pd.concat(parts, axis=1).copy().reset_index()


def _measures_by_seed(
    configurations: Mapping[str, Configuration], manifest: Manifest
) -> pd.DataFrame:
    """Return a column for each measure, and a row for each configuration and complete seed."""
    names: list[str] = []
    seeds: list[int] = []
    columns = measure_columns(manifest.measures)
    tables = [np.empty((0, len(columns)))]
    for name, configuration in sorted(configurations.items()):
        its_seeds = sorted({record.seed for record in configuration.finished})
        names += [name] * len(its_seeds)
        seeds += its_seeds
        tables.append(configuration.results.by_seed(columns, its_seeds, manifest.folds))

    index = pd.MultiIndex.from_arrays([names, seeds], names=["configuration", "seed"])
    return pd.DataFrame(np.concatenate(tables), index=index, columns=columns)


def _collapsed_seeds(
    configurations: Mapping[str, Configuration], seeds: pd.Index
) -> "pd.Series[bool]":
    """Say for each pair of a configuration and a seed whether one of its runs collapsed."""
    collapsed = {
        (name, record.seed)
        for name, configuration in configurations.items()
        for record in configuration.finished
        if record.collapsed
    }
    return pd.Series([seed in collapsed for seed in seeds], index=seeds, dtype=bool)


def _verdicts(
    summary: pd.DataFrame, configurations: Mapping[str, Configuration], folder: SearchFolder
) -> pd.DataFrame:
    """Return each scored row's `Judgement`, and whether that covers the `image_noise`."""
    # A pruned configuration has no score, but it could have won, so the correction counts it.
    names = summary.index[summary["n"] + summary["pruned"] > 0]
    tried = [configurations[name] for name in names]
    table = []
    if tried and tried[0].finished:
        objective = folder.manifest().objective
        margin = margin_for(measure_of(objective), summary[f"{objective}_mean"].iloc[0])
        reader = PairedScoresReader(folder)
        rows = [reader.read(one.family, one.finished) for one in tried]
        table = [
            (name, *judgement, row.has_image_scores and rows[0].has_image_scores)
            for name, row, judgement in zip(
                names, rows, judge(rows, reader.images, margin), strict=True
            )
            if configurations[name].finished
        ]

    types = dict.fromkeys(Judgement._fields, "float64")
    types |= {"verdict": "string", "to_settle": "string", "image_noise": "boolean"}
    verdicts = pd.DataFrame(table, columns=["name", *types]).set_index("name").astype(types)
    if measure_of(folder.manifest().objective).is_share:
        # With two seeds, Student's t can reach far beyond any gap between two shares.
        verdicts[["gap_low", "gap_high"]] = verdicts[["gap_low", "gap_high"]].clip(-1, 1)
    return verdicts


def _objective_scores(summary: pd.DataFrame, objectives: Sequence[str]) -> NDArray[np.float64]:
    """Return `[configurations, objectives]`, with the sign that makes more better."""
    columns = []
    for objective in objectives:
        column = summary[PARAMETERS if objective == PARAMETERS else f"{objective}_mean"]
        columns.append(direction(objective) * column.astype(float))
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


def _image_intervals(
    configurations: Mapping[str, Configuration], folder: SearchFolder
) -> pd.DataFrame:
    """Return each configuration's intervals over the test images."""
    images = HeldOutImages.read(folder, "test")
    target = folder.manifest().target
    rows = {}
    if configurations and len(target.columns) == 1:
        rows = _intervals_from_bits(configurations, folder, images)
    elif images:
        intervals = ImageIntervals(target, images.labels, images.groups)
        labels = target.indicators(images.labels)
        for name, configuration in configurations.items():
            if answers := _stored_answers(folder, configuration.finished, images):
                correct = [target.indicators(one.predicted) == labels for one in answers]
                rows[name] = intervals.of(np.mean(correct, axis=0))
    return pd.DataFrame.from_dict(rows, orient="index", columns=BOOTSTRAP_COLUMNS, dtype=float)


def _intervals_from_bits(
    configurations: Mapping[str, Configuration], folder: SearchFolder, images: HeldOutImages | None
) -> dict[str, dict[str, float]]:
    """With one decision for each image, a record's bits suffice, and every format has those."""
    # The bits have the positive images first.
    confusion = next(iter(configurations.values())).finished[0].test
    assert confusion is not None, "a finished run has been measured on the test split"
    labels = confusion.as_labels()
    groups = None
    if images is not None and images.groups is not None:
        groups = images.groups[np.argsort(-images.labels, kind="stable")]

    intervals = ImageIntervals(folder.manifest().target, labels, groups)
    rows = {}
    for name, configuration in configurations.items():
        bits = [np.frombuffer(folder.correct(run), np.uint8) for run in configuration.finished]
        correct = np.unpackbits(np.array(bits), axis=1, count=len(labels))  # [runs, images]
        rows[name] = intervals.of(correct.mean(axis=0))
    return rows


def _stored_answers(
    folder: SearchFolder, runs: Sequence[Record], images: HeldOutImages
) -> list[Answers]:
    return list(filter(None, (answers_on_test(folder, run, images) for run in runs)))


def _intervals_of_scores(
    configurations: Mapping[str, Configuration], measure: str, folder: SearchFolder
) -> pd.DataFrame:
    """Return the same for any measure, from each run's scores. That is too slow for every row."""
    images = HeldOutImages.read(folder, "test")
    rows = {}
    for name, configuration in configurations.items():
        runs = configuration.finished[:_MOST_RESAMPLED_RUNS]
        if images and (answers := _stored_answers(folder, runs, images)):
            (mean,) = configuration.results.mean([measure])
            rows[name] = interval_over_images(measure_in(folder, measure), answers, mean)
    columns = [f"{measure}_boot_low", f"{measure}_boot_high"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns, dtype=float)
