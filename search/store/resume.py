"""Starting a search in a folder, or going on with the one that is there."""

import dataclasses
import uuid
from collections.abc import Sequence

from privtune.core.errors import InputError
from privtune.core.files import is_vacant
from privtune.features import Dataset, dataset_stats
from privtune.search.spec.loading import Spec, load_spec
from privtune.search.store.folder import Manifest, SearchFolder


def continued(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Return `spec` with the seeds and the budget that the folder has already. It writes nothing.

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
    if difference := _difference(manifest, stored, spec, dataset):
        raise InputError(
            f"{folder.path}: holds a different search: {difference}. Choose another --out."
        )
    seeds = list(dict.fromkeys([*stored.seeds, *spec.seeds]))
    return dataclasses.replace(
        stored,
        seeds=seeds,
        repeats=max(stored.repeats, spec.repeats),
        trials=spec.trials and max(stored.trials or 0, spec.trials),
        time=spec.time,
        round_size=spec.round_size,
    )


def begin(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Write the manifest and the resolved spec into a folder that the caller has locked."""
    spec = continued(folder, spec, dataset)
    if not folder.manifest_file.exists():
        stats = dataset_stats(dataset) | {"provenance": dataset.provenance}
        several = len(spec.space.families) > 1
        method = list(spec.objectives), spec.sampler, spec.racing, spec.folds
        keys = spec.space.keys, ["model"] * several + spec.space.varying
        folder.write_manifest(
            Manifest(uuid.uuid4().hex, spec.name, *method, spec.table, *keys, stats)
        )
    if not folder.spec_file.exists():
        for name, text in spec.space.code:
            folder.write(folder.code / name, text)
    kind = "synthetic dataset" if dataset.synthetic else "dataset"
    folder.write(folder.spec_file, f"# Run on the {kind} {dataset.fingerprint}.\n{spec.to_yaml()}")
    return spec


def _difference(manifest: Manifest, stored: Spec, spec: Spec, dataset: Dataset) -> str | None:
    there = manifest.dataset
    if there["fingerprint"] != dataset.fingerprint:
        return (
            f"its dataset is {there['name']} ({there['fingerprint']}), "
            f"not {dataset.name} ({dataset.fingerprint})"
        )
    if stored.objectives != spec.objectives:
        return f"its objective is {_listed(stored.objectives)}, not {_listed(spec.objectives)}"
    for name in ("sampler", "sampler_seed", "racing", "folds"):
        if getattr(stored, name) != getattr(spec, name):
            return f"it has {name} {getattr(stored, name)}, not {getattr(spec, name)}"
    if stored.space.families.keys() == spec.space.families.keys():
        for file, _ in sorted(set(stored.space.code) ^ set(spec.space.code)):
            return f"{file} has changed since it began"
    if spec.space.sampled:
        same = list(stored.space.blocks) == list(spec.space.blocks)
        return None if same else "its space is the other one in its spec.yaml"
    if stored.space.configs.keys() == spec.space.configs.keys():
        return None
    for key in dict.fromkeys([*stored.space.keys, *spec.space.keys]):
        old, new = (
            list(dict.fromkeys(config.values().get(key) for config in one.space.configs.values()))
            for one in (stored, spec)
        )
        if set(old) != set(new):
            return f"its {key} is {_listed(old)}, not {_listed(new)}"
    return "its space combines the same values in other ways"


def _listed(values: Sequence[object]) -> str:
    return str(values[0] if len(values) == 1 else values)
