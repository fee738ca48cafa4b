"""The statistics as columns of the summary."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from privtune.search.spec.objectives import PARAMETERS
from privtune.search.stats.importance import variance_shares
from privtune.search.stats.intervals import BOOTSTRAPPED, over_images, over_seeds
from privtune.search.stats.noise import LEVEL, against_best, smallest_within_noise
from privtune.search.stats.pareto import on_front
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import METRICS, Record


def with_statistics(
    summary: pd.DataFrame, runs: pd.DataFrame, records: Iterable[Record], folder: SearchFolder
) -> pd.DataFrame:
    """Add to a ranked summary. The unit is a seed: the mean of its folds, if all have finished."""
    manifest, summary = folder.manifest(), summary.set_index("configuration")
    objective = manifest.objective
    counted = runs[(runs["status"] == "finished") & (runs["repeat"] == 0)]
    groups = counted.groupby(["configuration", "seed"])
    by_seed = groups[METRICS].mean()[groups.size() == manifest.folds]
    by_config = defaultdict(list)
    for record in records:
        if record.status == "finished" and not record.repeat:
            by_config[record.name].append(record)

    summary["n_seeds"] = by_seed.groupby(level=0).size().reindex(summary.index, fill_value=0)
    tried = summary.index[summary["n"] + summary["pruned"] > 0]
    scores = by_seed[objective].unstack().reindex(tried).to_numpy(float)
    summary["p_value"] = pd.Series(against_best(scores) if scores.size else np.nan, tried, float)
    known = summary["p_value"].notna()
    summary["within_noise"] = (summary["p_value"] >= LEVEL).astype("boolean").where(known)
    summary["smallest_within_noise"] = smallest_within_noise(summary)
    signed = [-summary[o] if o == PARAMETERS else summary[f"{o}_mean"] for o in manifest.objectives]
    summary["pareto"] = on_front(np.column_stack([column.astype(float) for column in signed]))
    by_fold = counted.groupby(["configuration", "fold"])[objective].mean()
    summary[f"{objective}_fold_std"] = by_fold.groupby(level=0).std()

    # As text, so that a key set to nothing differs from a key that the model does not have.
    levels = {
        name: {key: str(value) for key, value in own[0].config.items()}
        for name, own in by_config.items()
    }
    keys = pd.DataFrame.from_dict(levels, orient="index").reindex(columns=manifest.varying)
    booted = pd.DataFrame(
        [_bootstrap(own, folder) for own in by_config.values()],
        index=list(by_config),
        columns=[f"{name}_boot_{end}" for name in BOOTSTRAPPED for end in ("low", "high")],
        dtype=float,
    )
    shares = pd.DataFrame(variance_shares(keys, by_seed[objective]), index=summary.index)
    added = [part.reindex(summary.index) for part in (over_seeds(by_seed), booted, shares)]
    return pd.concat([summary, *added], axis=1).copy().reset_index()


def _bootstrap(records: list[Record], folder: SearchFolder) -> dict[str, float]:
    test = records[0].test
    assert test is not None, "they have finished"
    bits = [np.frombuffer(folder.correct(record), np.uint8) for record in records]
    right = np.unpackbits(np.array(bits), axis=1, count=sum(test)).mean(axis=0)
    return over_images(right, test.true_positive + test.false_negative)
