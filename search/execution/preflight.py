"""What a search asks of its dataset and of its machines, checked before anything starts."""

import logging
import os
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from privtune.cluster.machine.limits import allowed_memory
from privtune.core.errors import InputError
from privtune.core.partition import class_counts, equal_parts, groups_per_class, is_uneven
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.features.groups import describe_largest_group, warn_of_leaks
from privtune.models.inputs.examples import TEST, Examples
from privtune.search.spec.definition import Spec

log = logging.getLogger("privtune")

_FITS_ANY_GPU = 1e9
"""Asking torch about the GPU takes a while, which a model with fewer bytes than this is spared."""


@dataclass(frozen=True)
class Request:
    """What the user asked for: the most workers, and the CPUs and GPUs for each."""

    workers: int | None
    cpus: float
    gpus: float | None
    """None asks for one GPU if the cluster has any."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers {self.workers}: it should be at least 1.")
        is_share_of_a_core = 0.01 <= self.cpus <= 1
        is_several_cores = self.cpus > 1 and float(self.cpus).is_integer()
        if not (is_share_of_a_core or is_several_cores):
            raise InputError(
                f"--cpus-per-pack {self.cpus}: it should be from 0.01 to 1, or a whole number."
            )
        if self.gpus and not 0.01 <= self.gpus <= 1:
            raise InputError(f"--gpus-per-pack {self.gpus}: it should be 0, or from 0.01 to 1.")


class MemoryNeed(NamedTuple):
    bytes: float
    configuration: str


def examples_for(spec: Spec, dataset: Dataset) -> Examples:
    """Load those parts of `dataset` that the search's models read.

    Raises:
        InputError: the search cannot run on this dataset.
    """
    if dataset.classes is None:
        raise InputError(f"{dataset.name}: has no labels, so nothing can be trained on it.")

    all_features = list(dict.fromkeys(config.features() for config in spec.space.configs.values()))
    vectors = {name for features in all_features for name in features.vectors}
    backbones = {}
    for name in {name for features in all_features for name in features.backbones}:
        backbone = Backbone.of(dataset, name)
        if backbone is not None:
            backbones[name] = backbone
    examples = Examples.of(dataset, vectors, backbones)

    if spec.folds > 1:
        _check_folds(spec.folds, dataset, examples)
    warn_of_leaks(dataset, examples.fold_of(spec.folds) if spec.folds > 1 else None)

    lacking = [features.lacking(examples) for features in all_features]
    # A paper's table is of use even with no row of ours, since it says what each row needs.
    if all(lacking) and spec.table is None:
        raise InputError(f"{dataset.name}: nothing in this search can run, because {lacking[0]}.")
    return examples


def _check_folds(folds: int, dataset: Dataset, examples: Examples) -> None:
    """Refuse folds of which one would lack a class, and warn if groups make them uneven."""
    in_folds = examples.splits != TEST
    labels = examples.labels[in_folds]
    class_sizes = np.bincount(labels, minlength=2)
    if folds > class_sizes.min():
        raise InputError(
            f"{dataset.name}: {folds} folds need as many images of each class outside the "
            f"test split, and one class has {class_sizes.min()}."
        )
    if examples.groups is None:
        return

    group_counts = groups_per_class(labels, examples.groups[in_folds])
    fewest, name = min(zip(group_counts, dataset.classes or (), strict=True))
    if folds > fewest:
        raise InputError(
            f"{dataset.name}: {folds} folds need as many groups with each class outside the test "
            f"split, and the {name!r} images there lie in {fewest}. Use fewer folds."
        )

    counts = class_counts(labels, examples.fold_of(folds)[in_folds], folds)
    if is_uneven(counts, equal_parts(labels, folds)):
        ranges = [
            f"{column.min():,} to {column.max():,} {name!r}"
            for name, column in zip(dataset.classes or (), counts.T, strict=True)
        ]
        log.warning(
            "%s: with each group kept together, the folds are uneven: they have %s images. %s",
            dataset.name,
            " and ".join(ranges),
            describe_largest_group(dataset, examples.groups),
        )


def largest_model(spec: Spec, examples: Examples) -> MemoryNeed:
    """Return the configuration that needs the most memory to train."""
    needs = (
        MemoryNeed(config.memory(examples), spec.space.name_of(config))
        for config in spec.space.configs.values()
        if not config.features().lacking(examples)
    )
    return max(needs, default=MemoryNeed(0, ""))


def check_memory(need: MemoryNeed, available: float, place: str) -> None:
    if need.bytes > available:
        raise InputError(
            f"{need.configuration} needs about {need.bytes / 1e9:,.1f} GB to train, and {place} "
            f"has {available / 1e9:,.1f} GB. Lower its batch_size, its widths or its top_entities, "
            "or leave it out."
        )


def check_this_machine(need: MemoryNeed) -> None:
    """Refuse a model that cannot fit here, unless it may train on some other machine."""
    ray = sys.modules.get("ray")
    is_connected = ray is not None and ray.is_initialized()
    names_a_cluster = os.environ.get("RAY_ADDRESS", "") not in ("", "local")
    if is_connected or names_a_cluster:
        return

    if need.bytes > _FITS_ANY_GPU and torch.cuda.is_available():
        check_memory(need, torch.cuda.get_device_properties(0).total_memory, "the GPU")
    else:
        check_memory(need, allowed_memory(), "this machine")
