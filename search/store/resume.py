"""Starting a search in a folder, or going on with the one that is there."""

import dataclasses
import uuid
from collections.abc import Sequence

from privtune.core.errors import InputError
from privtune.core.files import is_vacant
from privtune.features import Dataset, dataset_stats
from privtune.search.spec.definition import Spec
from privtune.search.spec.loading import load_spec
from privtune.search.spec.space import Space
from privtune.search.store.folder import Manifest, SearchFolder
from privtune.search.store.records import Record


def merge_with_stored(
    folder: SearchFolder, spec: Spec, dataset: Dataset, retry_failed: bool
) -> Spec:
    """Return `spec` with the seeds and the trials that the folder has already. Nothing is written.

    Args:
        retry_failed: it lets a user mend their own model, as long as none of its runs has a result.

    Raises:
        InputError: the folder holds anything but this search on this dataset.
    """
    if is_vacant(folder.path):
        return spec
    if not folder.manifest_file.is_file():
        raise InputError(
            f"{folder.path}: holds something other than a search. Choose another --out."
        )

    manifest = folder.manifest()
    stored = load_spec(folder.spec_file) if folder.spec_file.exists() else spec
    if _is_mended(stored.space, spec.space, folder):
        if not retry_failed:
            raise InputError(
                f"{folder.path}: {_changed_file(stored.space, spec.space)} has changed since the "
                "search began. Add --retry-failed to train its runs with the new code."
            )
        stored = dataclasses.replace(stored, space=spec.space)

    difference = (
        _dataset_difference(manifest, dataset)
        or _method_difference(stored, spec)
        or _space_difference(stored.space, spec.space)
    )
    if difference:
        raise InputError(
            f"{folder.path}: holds a different search: {difference}. Choose another --out."
        )

    return dataclasses.replace(
        stored,
        seeds=list(dict.fromkeys([*stored.seeds, *spec.seeds])),
        repeats=max(stored.repeats, spec.repeats),
        trials=max(stored.trials or 0, spec.trials) if spec.trials else None,
        time=spec.time,
        round_size=spec.round_size,
    )


def start_or_resume(folder: SearchFolder, spec: Spec, dataset: Dataset, retry_failed: bool) -> Spec:
    """Write the manifest and the merged spec into a folder that the caller has locked."""
    spec = merge_with_stored(folder, spec, dataset, retry_failed)
    # A folder of an earlier format version is about to get runs of this one, so its manifest is
    # written again too.
    is_new = not folder.manifest_file.exists()
    folder.write_manifest(_new_manifest(spec, dataset) if is_new else folder.manifest())
    _store_code(folder, spec.space)

    kind = "synthetic dataset" if dataset.synthetic else "dataset"
    folder.write(folder.spec_file, f"# Run on the {kind} {dataset.fingerprint}.\n{spec.to_yaml()}")
    return spec


def _store_code(folder: SearchFolder, space: Space) -> None:
    """Write the source of the user's own models, and forget what any earlier version began."""
    new_files = {}
    for name, text in space.code:
        file = folder.code / name
        if not file.exists() or file.read_bytes() != text.encode():
            new_files[file] = text
    if not new_files:
        return

    for record in _runs_of_own_models(space, folder):
        if record.status == "failed":
            folder.remove(record)
    for checkpoint in folder.checkpoints.glob("*.safetensors"):
        folder.delete(checkpoint)
    for file, text in new_files.items():
        folder.write(file, text)


def _is_mended(stored: Space, given: Space, folder: SearchFolder) -> bool:
    """Say whether only the user's code differs, and no stored result came from the old code."""
    if not _changed_file(stored, given) or stored.to_plain() != given.to_plain():
        return False
    statuses = {record.status for record in _runs_of_own_models(stored, folder)}
    return statuses.isdisjoint(["finished", "pruned"])


def _runs_of_own_models(space: Space, folder: SearchFolder) -> list[Record]:
    return [record for record in folder.records() if record.config["model"] in space.own_models]


def _changed_file(stored: Space, given: Space) -> str | None:
    return min((name for name, _ in set(stored.code) ^ set(given.code)), default=None)


def _new_manifest(spec: Spec, dataset: Dataset) -> Manifest:
    varying = spec.space.varying
    if len(spec.space.families) > 1:
        varying = ["model", *varying]
    return Manifest(
        id=uuid.uuid4().hex,
        name=spec.name,
        objectives=list(spec.objectives),
        sampler=spec.sampler,
        racing=spec.racing,
        folds=spec.folds,
        table=spec.table,
        keys=spec.space.keys,
        varying=varying,
        dataset=dataset_stats(dataset) | {"provenance": dataset.provenance},
    )


def _dataset_difference(manifest: Manifest, dataset: Dataset) -> str | None:
    stored = manifest.dataset
    if stored["fingerprint"] == dataset.fingerprint:
        return None
    return (
        f"its dataset is {stored['name']} ({stored['fingerprint']}), "
        f"not {dataset.name} ({dataset.fingerprint})"
    )


def _method_difference(stored: Spec, given: Spec) -> str | None:
    if stored.objectives != given.objectives:
        return f"its objective is {_listed(stored.objectives)}, not {_listed(given.objectives)}"
    for name in ("sampler", "sampler_seed", "racing", "folds"):
        if getattr(stored, name) != getattr(given, name):
            return f"it has {name} {getattr(stored, name)}, not {getattr(given, name)}"
    return None


def _space_difference(stored: Space, given: Space) -> str | None:
    changed_file = _changed_file(stored, given)
    if changed_file and stored.families.keys() == given.families.keys():
        return f"{changed_file} has changed since it began"

    if given.sampled:
        is_same = list(stored.blocks) == list(given.blocks)
        return None if is_same else "its space is the other one in its spec.yaml"

    if stored.configs.keys() == given.configs.keys():
        return None
    for key in dict.fromkeys([*stored.keys, *given.keys]):
        old_values = _values_of(key, stored)
        new_values = _values_of(key, given)
        if set(old_values) != set(new_values):
            return f"its {key} is {_listed(old_values)}, not {_listed(new_values)}"
    return "its space combines the same values in other ways"


def _values_of(key: str, grid: Space) -> list[object]:
    return list(dict.fromkeys(config.values().get(key) for config in grid.configs.values()))


def _listed(values: Sequence[object]) -> str:
    return str(values[0] if len(values) == 1 else values)
