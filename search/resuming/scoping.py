"""Deciding which of a folder's runs count for a spec. docs/search.md has the rules."""

from collections.abc import Collection, Sequence

from privtune.models.config import Config
from privtune.results.store.folder import Manifest
from privtune.results.store.history import Scope
from privtune.results.store.objectives import PARAMETERS
from privtune.results.store.records import Record
from privtune.search.spec.definition import Spec
from privtune.search.spec.membership import config_in


def scope_of(
    spec: Spec, records: Sequence[Record], previous: Manifest, accepted: Collection[str]
) -> Scope:
    """Return how a spec sees the stored runs. The caller adds the guests.

    Args:
        records: all of the folder's, as they are stored.
        previous: the manifest of the spec before.
        accepted: the pruned runs that this very race has counted as done before.
    """
    values = {record.config_id: record.config for record in records}
    found = {id_: config_in(spec.space, its_values) for id_, its_values in values.items()}
    configs = {id_: config for id_, config in found.items() if config is not None}

    wanted = {(seed, 0) for seed in spec.seeds}
    wanted |= {(spec.seeds[0], repeat) for repeat in range(spec.repeats)}
    in_space = [record for record in records if record.config_id in configs]
    inside = [record for record in in_space if (record.seed, record.repeat) in wanted]

    still_pruned = _still_pruned(spec, records, inside, previous, accepted)
    outdated = [
        record
        for record in inside
        if (record.status == "pruned" and record.id not in still_pruned)
        or (record.status == "finished" and _lacks_an_objective(record, spec))
    ]
    names = {id_: spec.space.name_of(config) for id_, config in configs.items()}
    return Scope(
        outside=sorted(found.keys() - configs.keys()),
        other_seeds=[one.id for one in in_space if (one.seed, one.repeat) not in wanted],
        outdated={record.id: record.finished_at for record in outdated},
        names={
            record.config_id: names[record.config_id]
            for record in in_space
            if record.name != names[record.config_id]
        },
        added_keys={
            record.config_id: added
            for record in in_space
            if (added := _younger_keys(record, configs[record.config_id], spec))
        },
    )


def _still_pruned(
    spec: Spec,
    records: Sequence[Record],
    inside: Sequence[Record],
    previous: Manifest,
    accepted: Collection[str],
) -> set[str]:
    """Return the pruned runs that count as done.

    A run was pruned for being behind its rivals on an objective. That verdict holds in another
    race only if the objectives are the same and every rival is still in the space.
    """
    if not spec.racing:
        return set()

    def is_first_run(record: Record) -> bool:
        return record.seed == spec.seeds[0] and not record.repeat

    held_before = list(filter(previous.history.scope.holds, records))
    rivals = {one.id for one in held_before if one.status == "finished" and is_first_run(one)}
    keeps_rivals = rivals <= {record.id for record in inside}
    standing = set(accepted)
    if keeps_rivals and previous.objectives == list(spec.objectives):
        standing |= {record.id for record in held_before}
    return {record.id for record in inside if record.id in standing and is_first_run(record)}


def _lacks_an_objective(record: Record, spec: Spec) -> bool:
    """A run has only those measures of scores that were known when it trained."""
    return not set(spec.objectives) <= {PARAMETERS, *record.measures()}


def _younger_keys(record: Record, config: Config, spec: Spec) -> dict[str, object]:
    """Return the keys of the space that were added after a record was stored."""
    unstored = [key for key in spec.space.keys if key not in record.config]
    values = config.values() if unstored else {}
    return {key: values[key] for key in unstored if key in values}
