"""Why a race stopped a run early, or gave a configuration no more seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from privtune.core.words import counted
from privtune.results.analysis import racing
from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.report.text import full_name, with_unit
from privtune.results.store.folder import Manifest
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record


@dataclass(frozen=True)
class RaceOutcome:
    """The configurations of a race that have a result, but not all the seeds."""

    dropped: dict[str, str] = field(default_factory=dict)
    """Why each got no more seeds, by its name and in the order of the ranking."""
    waiting: set[str] = field(default_factory=set)
    """Those that the race has not dropped. It was stopped before their next seed."""


def race_outcome(
    manifest: Manifest, seeds: Sequence[int], records: Sequence[Record], summary: pd.DataFrame
) -> RaceOutcome:
    """Apply the race's rules to the stored scores again, as far as the runs go."""
    if not manifest.racing:
        return RaceOutcome()

    # The race has not seen the configurations that came after it had ended.
    guests = set(manifest.history.scope.guests)
    records = [record for record in records if record.config_id not in guests]
    configurations = group_by_configuration(records)
    ended: dict[str, set[tuple[int, int]]] = defaultdict(set)
    for record in records:
        ended[record.name].add((record.seed, record.fold))

    def lacking_runs(names: Sequence[str], seed_count: int) -> set[str]:
        wanted = {(seed, fold) for seed in seeds[:seed_count] for fold in range(manifest.folds)}
        return {name for name in names if not wanted <= ended[name]}

    contenders = list(configurations)
    reasons: dict[str, str] = {}
    for seed_count in [1, *racing.seeds_by_stage(len(seeds))]:
        waiting = lacking_runs(contenders, seed_count)
        if waiting or seed_count == len(seeds):
            break
        scores = {
            name: configurations[name].results.by_seed(
                manifest.objectives, seeds[:seed_count], manifest.folds
            )
            for name in contenders
        }
        reasons |= _dropped_in_a_stage(manifest, scores, entered=len(configurations))
        contenders = [name for name in contenders if name not in reasons]

    # A race ends by giving all the seeds to each configuration that no other beats.
    leaders = [name for name in summary.loc[summary["pareto"], "configuration"] if name in ended]
    waiting = waiting or lacking_runs(leaders, len(seeds))

    scored = summary.loc[summary["n"] > 0, "configuration"].tolist()
    cut_short = (lacking_runs(scored, len(seeds)) - waiting) & set(reasons)
    return RaceOutcome({name: reasons[name] for name in scored if name in cut_short}, waiting)


def _dropped_in_a_stage(
    manifest: Manifest, scores: Mapping[str, racing.Floats], entered: int
) -> dict[str, str]:
    """Return why each contender that does not go on is dropped.

    Args:
        scores: each contender's `[seeds, objectives]`.
    """
    complete = {name: table for name, table in scores.items() if not np.isnan(table).any()}
    reasons = dict.fromkeys(
        scores.keys() - complete.keys(),
        "one of its runs has no result, so it could not be compared with the others",
    )
    if not complete:
        return reasons

    tables = np.array(list(complete.values()))  # [contenders, seeds, objectives]
    signs = np.array([direction(name) for name in manifest.objectives])
    goes_on = racing.survivors(signs * tables, entered)

    objective = manifest.objective
    means = tables.mean(axis=1)[:, 0]
    places = pd.Series(signs[0] * means).rank(ascending=False, method="min")
    leading_mean = with_unit(means[places.argmin()], objective)
    survivor_count = int(goes_on.sum())
    for name, mean, place, stays in zip(complete, means, places, goes_on, strict=True):
        if not stays:
            reasons[name] = (
                f"after {counted(tables.shape[1], 'seed')} it was number {place:.0f} of "
                f"{len(means)} by {full_name(objective)}, with {with_unit(mean, objective)} "
                f"against the leader's {leading_mean}, and {survivor_count} went on"
            )
    return reasons
