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


def merge_with_stored(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Return `spec` with the seeds and the trials that the folder has already. Nothing is written.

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


def start_or_resume(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Write the manifest and the merged spec into a folder that the caller has locked."""
    spec = merge_with_stored(folder, spec, dataset)
    if not folder.manifest_file.exists():
        folder.write_manifest(_new_manifest(spec, dataset))
    if not folder.spec_file.exists():
        for name, text in spec.space.code:
            folder.write(folder.code / name, text)

    kind = "synthetic dataset" if dataset.synthetic else "dataset"
    folder.write(folder.spec_file, f"# Run on the {kind} {dataset.fingerprint}.\n{spec.to_yaml()}")
    return spec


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
    changed_files = [name for name, _ in set(stored.code) ^ set(given.code)]
    if changed_files and stored.families.keys() == given.families.keys():
        return f"{min(changed_files)} has changed since it began"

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
