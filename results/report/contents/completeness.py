"""How much a search has done of what its spec asks for."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from privtune.core.words import counted
from privtune.results.report.contents.settings import Settings, choices
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.records import Record


class Progress(NamedTuple):
    text: str
    fraction: float | None
    """The share of the runs that have ended, unless a race or a time limit leaves that open."""


def progress_of(
    manifest: Manifest, settings: Settings | None, records: Sequence[Record]
) -> Progress:
    """Say how far a running search is."""
    stage = manifest.history.stage
    guests = set(manifest.history.scope.guests)
    own = [record for record in records if record.config_id not in guests]
    ended = f"{counted(len(own), 'run')} done"
    if settings is None or stage is None:
        return Progress(ended, None)

    wanted = stage.listed or stage.trials
    configurations = wanted + len(stage.adopted) if wanted else None
    if configurations and not manifest.racing:
        total = configurations * settings.runs_per_fold * manifest.folds
        ended = f"{len(own):,} of {counted(total, 'run')} done"
        if not settings.time:
            return Progress(ended, len(own) / total)

    clauses = [ended]
    if configurations and manifest.racing:
        tried = len({record.config_id for record in own})
        clauses.append(f"{tried:,} of {counted(configurations, 'configuration')} tried")
        clauses.append(f"the leaders get {counted(len(settings.seeds), 'seed')}")
    if settings.time:
        clauses.append(f"the time limit is {settings.time}")
    return Progress("; ".join(clauses), None)


def what_is_missing(
    folder: SearchFolder,
    manifest: Manifest,
    settings: Settings,
    records: Sequence[Record],
    waiting: Collection[str],
) -> list[str]:
    """Return a clause for each way in which a search that is not running is unfinished.

    Args:
        waiting: the configurations to which a race still owes seeds.
    """
    history = manifest.history
    guests = set(history.scope.guests)
    adopted = history.stage.adopted if history.stage else []
    run_counts = Counter(record.config_id for record in records if record.config_id not in guests)
    tried = len(run_counts.keys() - set(adopted))
    missing = _untried_configurations(folder, manifest, settings, records, tried)

    seeds = 1 if manifest.racing else settings.runs_per_fold
    lacking_runs = sum(run_counts[id_] < seeds * manifest.folds for id_ in {*run_counts, *adopted})
    if lacking_runs:
        missing.append(f"runs are missing for {counted(lacking_runs, 'configuration')}")
    elif waiting:
        missing.append(f"its race still owes seeds to {counted(len(waiting), 'configuration')}")

    # Once the spec has changed, a checkpoint may be of a run that is no longer wanted.
    if not missing and not history.changed_at:
        under_way = {file.stem for file in folder.checkpoints.glob("*.safetensors")}
        if under_way := under_way - {record.id for record in records}:
            missing.append(f"{counted(len(under_way), 'run')} began and did not end")
    return missing


def _untried_configurations(
    folder: SearchFolder,
    manifest: Manifest,
    settings: Settings,
    records: Sequence[Record],
    tried: int,
) -> list[str]:
    """Return a clause if the search has run fewer configurations of its own than it wants."""
    history = manifest.history
    listed = history.stage.listed if history.stage else None
    configs = list({record.config_id: record.config for record in records}.values())

    if listed is not None or manifest.sampler == "grid":
        untried = _count_untried(settings, configs) if listed is None else listed - tried
        clause = f"at least {counted(untried, 'configuration')} of its grid did not run"
        return [clause] if untried > 0 else []

    if (unrun := len(folder.proposals(history.current)) - tried) > 0:
        return [f"{counted(unrun, 'configuration')} that its sampler drew did not run"]
    if tried >= (settings.trials or 0) or not _count_untried(settings, configs):
        return []

    clause = f"it tried {tried:,} of {counted(settings.trials or 0, 'configuration')}"
    # The folder does not say why a sampler drew no more.
    cause = "its time ran out" if settings.time else "its space has no more"
    return [f"{clause}, because it was stopped or {cause}"]


def _count_untried(settings: Settings, configs: Sequence[dict[str, Any]]) -> int:
    """Return a lower bound on the configurations of the space that have no run.

    Blocks may overlap, so this is the most that one block lacks. A range counts as never used up.
    """
    configs_by_model = defaultdict(list)
    for config in configs:
        configs_by_model[config["model"]].append(config)

    most = 0
    for block in settings.blocks:
        untried = 0
        for model in choices(block.get("model", "mlp")):
            tried = configs_by_model[model]
            # Only a run shows which of the block's keys a model has.
            keys = [key for key in block if key != "model" and tried and key in tried[0]]
            if not tried or any(isinstance(block[key], dict) for key in keys):
                untried += 1
                continue
            allowed = {key: set(choices(block[key])) for key in keys}
            combinations = {
                tuple(config[key] for key in keys)
                for config in tried
                if all(config.get(key) in allowed[key] for key in keys)
            }
            untried += math.prod(map(len, allowed.values())) - len(combinations)
        most = max(most, untried)
    return most
