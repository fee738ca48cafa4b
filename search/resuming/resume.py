"""Starting a search in a folder, or going on with the one that is there under a new spec."""

import dataclasses
import hashlib
import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from privtune.core.errors import InputError
from privtune.core.files import is_vacant
from privtune.features import Dataset, dataset_stats
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.history import History, Stage
from privtune.results.store.named_measures import NamedMeasures, store_functions
from privtune.results.store.records import Record
from privtune.search.resuming.code import check_code, check_functions, store_code
from privtune.search.resuming.scoping import scope_of
from privtune.search.spec.definition import Spec
from privtune.search.spec.loading import load_spec
from privtune.search.spec.membership import config_in
from privtune.search.spec.ranges import Range
from privtune.search.spec.space import as_hashed, config_id
from privtune.search.spec.unions import with_unions_of


def check_comparable(
    folder: SearchFolder, spec: Spec, dataset: Dataset, retry_failed: bool
) -> list[Record]:
    """Refuse a folder whose runs would not compare with the spec's. Nothing is written.

    Returns:
        The failed runs of the user's own models whose code has been mended.

    Raises:
        InputError: the folder holds no search, or one with another dataset, folds or model code.
    """
    if is_vacant(folder.path):
        return []
    if not folder.manifest_file.is_file():
        raise InputError(
            f"{folder.path}: holds something other than a search. Choose another --out."
        )

    if difference := _difference(folder.manifest(), spec, dataset):
        raise InputError(
            f"{folder.path}: holds a different search: {difference}, so the runs would not "
            "compare. Choose another --out."
        )
    check_functions(folder, spec.functions)
    return check_code(folder, spec.space, retry_failed)


def start_or_resume(folder: SearchFolder, spec: Spec, dataset: Dataset, retry_failed: bool) -> Spec:
    """Make `spec` the current one of a folder that the caller has locked.

    Returns:
        The spec under the folder's name, with the seeds and trials that its stage has already.
    """
    assert dataset.target, "a search has refused a dataset without labels"
    spec = with_unions_of(dataset, spec).for_target(dataset.target)
    mended = check_comparable(folder, spec, dataset, retry_failed)
    if folder.manifest_file.exists():
        previous = folder.manifest()
    else:
        stats = dataset_stats(dataset) | {"provenance": dataset.provenance}
        previous = Manifest(id=uuid.uuid4().hex, dataset=stats, **_manifest_fields(spec))

    records = list(folder.stored_records())
    if records:
        # The code goes first, so that a kill never leaves values without what gave them.
        store_functions(folder, spec.functions)
        records = list(
            map(NamedMeasures(folder, spec.measures, spec.functions).add_to_stored, records)
        )
    stages = _stages_so_far(folder, previous, spec, records)
    spec, history = _enter_stage(folder, previous, stages, spec, records)

    if history.changed_at != previous.history.changed_at:
        # If this call is killed, no table may be left that ranks the earlier spec.
        for file in folder.views:
            folder.delete(file)
    folder.write_manifest(dataclasses.replace(previous, history=history, **_manifest_fields(spec)))
    store_code(folder, spec.space, mended)
    store_functions(folder, spec.functions)

    kind = "synthetic dataset" if dataset.synthetic else "dataset"
    folder.write(folder.spec_file, f"# Run on the {kind} {dataset.fingerprint}.\n{spec.to_yaml()}")
    return spec


def _stages_so_far(
    folder: SearchFolder, previous: Manifest, given: Spec, records: Sequence[Record]
) -> list[Stage]:
    """Return the folder's stages. The one that was current notes the runs that it has pruned."""
    history = previous.history
    stages = list(history.stages)
    if not stages:
        first_spec = (
            load_spec(folder.spec_file, stored=True) if folder.spec_file.exists() else given
        )
        stages = [_new_stage(first_spec)]

    pruned = {one.id for one in records if one.status == "pruned" and history.scope.holds(one)}
    if pruned:
        stage = stages[history.current]
        race = _race_key(previous.objectives)
        noted = stage.pruned | {race: sorted({*stage.pruned.get(race, ()), *pruned})}
        stages[history.current] = dataclasses.replace(stage, pruned=noted)
    return stages


def _enter_stage(
    folder: SearchFolder,
    previous: Manifest,
    stages: list[Stage],
    spec: Spec,
    records: Sequence[Record],
) -> tuple[Spec, History]:
    """Find or add the spec's stage. Return the spec merged with it, and the new history."""
    asked = _new_stage(spec)
    if all(stage.key != asked.key for stage in stages):
        stages = [*stages, asked]
    number = [stage.key for stage in stages].index(asked.key)
    stage = stages[number]

    spec = dataclasses.replace(
        spec,
        name=previous.name,
        seeds=list(dict.fromkeys([*stage.seeds, *spec.seeds])),
        repeats=max(stage.repeats, spec.repeats),
    )
    if spec.space.sampled and spec.trials:
        spec = dataclasses.replace(spec, trials=max(stage.trials or 0, spec.trials))
    stage = dataclasses.replace(
        stage, seeds=list(spec.seeds), repeats=spec.repeats, trials=spec.trials
    )

    scope = scope_of(spec, records, previous, stage.pruned.get(_race_key(spec.objectives), ()))
    if spec.space.sampled:
        inside = {record.config_id for record in records} - set(scope.outside)
        from_others = inside - _drawn_ids(folder, number, spec)
        stage = _adopt_if_more_is_asked(stage, spec, from_others)
        scope = dataclasses.replace(scope, guests=sorted(from_others - set(stage.adopted)))

    before = (previous.history.current, previous.objectives, previous.racing)
    has_changed = before != (number, list(spec.objectives), spec.racing)
    changed_at = time.time() if has_changed else previous.history.changed_at
    stages = [*stages[:number], stage, *stages[number + 1 :]]
    return spec, History(stages, number, changed_at, scope)


def _adopt_if_more_is_asked(stage: Stage, spec: Spec, from_others: set[str]) -> Stage:
    request = _hash(
        [spec.seeds, spec.repeats, spec.trials, spec.time, list(spec.objectives), spec.racing]
    )
    if request in stage.requests:
        return stage
    return dataclasses.replace(
        stage, adopted=sorted(from_others), requests=[*stage.requests, request]
    )


def _drawn_ids(folder: SearchFolder, stage_number: int, spec: Spec) -> set[str]:
    configs = (config_in(spec.space, one["config"]) for one in folder.proposals(stage_number))
    return {config_id(config) for config in configs if config is not None}


def _new_stage(spec: Spec) -> Stage:
    space = spec.space
    # The order in which keys and choices are written makes no other space.
    content: list[Any]
    if space.sampled:
        content = [{key: _unordered(key, block[key]) for key in block} for block in space.blocks]
    else:
        content = sorted(space.configs)
    return Stage(
        key=_hash([content, spec.sampler, spec.sampler_seed]),
        seeds=list(spec.seeds),
        repeats=spec.repeats,
        trials=spec.trials,
        listed=None if space.sampled else len(space.configs),
    )


def _unordered(key: str, choices: list[Any] | Range) -> object:
    if isinstance(choices, Range):
        return dataclasses.asdict(choices)
    return sorted(json.dumps(as_hashed(key, choice)) for choice in choices)


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _race_key(objectives: Sequence[str]) -> str:
    return " ".join(objectives)


def _manifest_fields(spec: Spec) -> dict[str, Any]:
    varying = spec.space.varying
    if len(spec.space.families) > 1:
        varying = ["model", *varying]
    return {
        "name": spec.name,
        "objectives": list(spec.objectives),
        "measures": spec.measures,
        "sampler": spec.sampler,
        "racing": spec.racing,
        "folds": spec.folds,
        "table": spec.table,
        "keys": spec.space.keys,
        "varying": varying,
    }


def _difference(manifest: Manifest, spec: Spec, dataset: Dataset) -> str | None:
    stored = manifest.dataset
    if stored["fingerprint"] != dataset.fingerprint:
        return (
            f"its dataset is {stored['name']} ({stored['fingerprint']}), "
            f"not {dataset.name} ({dataset.fingerprint})"
        )
    if manifest.folds != spec.folds:
        return f"it has folds {manifest.folds}, not {spec.folds}"
    return None
