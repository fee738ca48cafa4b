"""Starting a search in a folder, or going on with the one that is there."""

import dataclasses
import uuid

from privtune.core.errors import InputError
from privtune.core.files import is_vacant, write_text
from privtune.features import Dataset, dataset_stats
from privtune.search.folder import Manifest, SearchFolder
from privtune.search.spec import Spec, load_spec


def continued(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Return `spec` with the seeds that the folder has already. It writes nothing.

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
    return dataclasses.replace(stored, seeds=seeds, repeats=max(stored.repeats, spec.repeats))


def begin(folder: SearchFolder, spec: Spec, dataset: Dataset) -> Spec:
    """Write the manifest and the resolved spec into a folder that the caller has locked."""
    spec = continued(folder, spec, dataset)
    if not folder.manifest_file.exists():
        stats = dataset_stats(dataset) | {"provenance": dataset.provenance}
        several = len(spec.space.choices["model"]) > 1
        keys = spec.space.keys, ["model"] * several + spec.space.varying
        folder.write_manifest(
            Manifest(uuid.uuid4().hex, spec.name, spec.objective, spec.table, *keys, stats)
        )
    kind = "synthetic dataset" if dataset.synthetic else "dataset"
    write_text(folder.spec_file, f"# Run on the {kind} {dataset.fingerprint}.\n{spec.to_yaml()}")
    return spec


def _difference(manifest: Manifest, stored: Spec, spec: Spec, dataset: Dataset) -> str | None:
    there = manifest.dataset
    if there["fingerprint"] != dataset.fingerprint:
        return (
            f"its dataset is {there['name']} ({there['fingerprint']}), "
            f"not {dataset.name} ({dataset.fingerprint})"
        )
    if stored.objective != spec.objective:
        return f"its objective is {stored.objective}, not {spec.objective}"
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


def _listed(values: list[object]) -> str:
    return str(values[0] if len(values) == 1 else values)
