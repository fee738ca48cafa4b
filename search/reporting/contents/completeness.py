"""Whether a search has done all that its spec asks for."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from privtune.core.words import counted
from privtune.search.reporting.contents.settings import Settings, choices
from privtune.search.store.folder import Manifest, SearchFolder
from privtune.search.store.records import Record


def what_is_missing(
    folder: SearchFolder,
    manifest: Manifest,
    settings: Settings,
    records: Sequence[Record],
    waiting: Collection[str],
) -> list[str]:
    """Return a clause for each way in which a search is unfinished.

    Args:
        waiting: the configurations to which a race still owes seeds.
    """
    run_counts = Counter(record.config_id for record in records)
    configs = list({record.config_id: record.config for record in records}.values())
    missing = []

    if manifest.sampler == "grid":
        if untried := _count_untried(settings, configs):
            missing.append(f"at least {counted(untried, 'configuration')} of its grid did not run")
    elif (unrun := _count_proposals(folder) - len(configs)) > 0:
        missing.append(f"{counted(unrun, 'configuration')} that its sampler drew did not run")
    elif len(configs) < (settings.trials or 0) and _count_untried(settings, configs):
        # The folder does not say why a sampler drew no more.
        cause = "its time ran out" if settings.time else "its space has no more"
        missing.append(
            f"it tried {len(configs):,} of {counted(settings.trials or 0, 'configuration')}, "
            f"because it was stopped or {cause}"
        )

    seeds = 1 if manifest.racing else len(settings.seeds) + settings.repeats - 1
    lacking_runs = sum(count < seeds * manifest.folds for count in run_counts.values())
    if lacking_runs:
        missing.append(f"runs are missing for {counted(lacking_runs, 'configuration')}")
    elif waiting:
        missing.append(f"its race still owes seeds to {counted(len(waiting), 'configuration')}")

    under_way = {file.stem for file in folder.checkpoints.glob("*.safetensors")}
    under_way -= {record.id for record in records}
    if under_way and not missing:
        missing.append(f"{counted(len(under_way), 'run')} began and did not end")
    return missing


def _count_proposals(folder: SearchFolder) -> int:
    rounds = (folder.round(number) for number in itertools.count())
    return sum(map(len, itertools.takewhile(bool, rounds)))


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
