"""What a search asks of its dataset and of its machines, checked before anything starts."""

import logging
import math
import os
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from privtune.cluster.machine.limits import allowed_memory
from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.groups import describe_largest_group, describe_leak
from privtune.dataset.partition import Integers, are_alike, is_uneven
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.features.extraction.stages import OBJECTS
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import needs
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import folds_of_search
from privtune.search.execution.devices import BACKEND_VARIABLE, backends_on
from privtune.search.spec.definition import Spec
from privtune.search.spec.measures import try_measures

log = logging.getLogger("privtune")

_FITS_ANY_GPU = 1e9
"""Asking torch about the GPU takes a while, which a model with fewer bytes than this is spared."""


@dataclass(frozen=True)
class Request:
    """What the user asked for: the most workers, and the CPUs and GPUs for each."""

    workers: int | None
    """0 trains in the calling process, without Ray."""
    cpus: float
    gpus: float | None
    """None asks for one GPU if the cluster has any, and lets its idle cores train too."""
    backend: Backend | None = None
    """None asks for the fastest for each run."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise InputError(f"--workers {self.workers}: it should be 0 or more.")
        is_share_of_a_core = 0.01 <= self.cpus <= 1
        is_several_cores = self.cpus > 1 and float(self.cpus).is_integer()
        if not (is_share_of_a_core or is_several_cores):
            raise InputError(
                f"--cpus-per-pack {self.cpus}: it should be from 0.01 to 1, or a whole number."
            )
        if self.gpus and not 0.01 <= self.gpus <= 1:
            raise InputError(f"--gpus-per-pack {self.gpus}: it should be 0, or from 0.01 to 1.")

    @property
    def in_process(self) -> bool:
        return self.workers == 0

    @property
    def most_workers(self) -> float:
        return 1 if self.in_process else self.workers or math.inf


class MemoryNeed(NamedTuple):
    bytes: float
    configuration: str


def examples_for(spec: Spec, dataset: Dataset, folder: SearchFolder | None = None) -> Examples:
    """Load those parts of `dataset` that the search's models read.

    Args:
        folder: the search's, if it is on this machine. One that has begun keeps its folds.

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
    fold_of = folds_of_search(folder, dataset, spec.folds)
    if fold_of is not None:
        _check_folds(spec.folds, dataset, fold_of)
    if folder:
        _check_leaks(dataset, fold_of, has_begun=folder.manifest_file.exists())
    thresholds = {config.confidence_threshold for config in spec.space.configs.values()}
    lowest = min((one for one in thresholds if one is not None), default=None)
    if lowest is not None:
        _check_min_confidence(lowest, dataset)
    examples = Examples.of(dataset, vectors, backbones, fold_of, lowest is not None)
    try_measures(spec.functions, examples, spec.folds)

    lacking = [config.lacking(examples) for config in spec.space.configs.values()]
    # A paper's table is of use even with no row of ours, since it says what each row needs.
    has_table = spec.table is not None and examples.columns == 1
    if all(lacking) and not has_table:
        raise InputError(f"{dataset.name}: nothing in this search can run, because {lacking[0]}.")
    return examples


def _check_min_confidence(wanted: float, dataset: Dataset) -> None:
    """Refuse a threshold that would pass for another, since the objects below that are gone."""
    confidences = dataset.detections.confidence
    if confidences is None or not len(confidences):
        raise InputError(f"{dataset.name}: min_confidence cannot act, as {needs('confidences')}.")

    provenance = dataset.provenance
    detector = provenance.get(OBJECTS)
    stored = (
        detector["confidence"] if isinstance(detector, dict) else provenance.get("min_confidence")
    )
    if stored is None:
        # Another tool's threshold is not known, but it is a round number below its detections.
        stored = math.floor(20 * float(confidences.min()) + 1e-4) / 20
    if wanted < stored:
        raise InputError(
            f"{dataset.name}: min_confidence cannot be {wanted:g}, because the dataset holds no "
            f"objects below {stored:g}. Write that or more, or make the dataset again with a "
            "lower threshold, as with `extract --confidence`."
        )


def _check_leaks(dataset: Dataset, fold_of: Integers | None, has_begun: bool) -> None:
    """Refuse a new search on splits that share a photo or a group. A stored one still resumes."""
    leak = describe_leak(dataset, fold_of)
    if leak and not has_begun:
        raise InputError(
            f"{dataset.name}: {leak}, so a model would be scored on what it has seen. Extract or "
            "import it again."
        )
    if leak:
        log.warning("%s: %s. So this search's scores are too good.", dataset.name, leak)


def _check_folds(folds: int, dataset: Dataset, fold_of: Integers) -> None:
    """Refuse a fold whose images all have the same labels, and say if groups make folds uneven."""
    target = dataset.target
    assert target, "a dataset without labels has no folds"
    labels = [dataset.labels[fold_of == fold] for fold in range(folds)]
    counts = np.array([list(target.sizes(of_fold).values()) for of_fold in labels])
    if alike := [fold for fold in range(folds) if are_alike(labels[fold])]:
        lacking = counts[alike[0]].argmin()
        way_out = "Use fewer folds."
        if dataset.given_folds is not None:
            way_out = "To have the folds drawn, make the dataset with --fold-column none."
        raise InputError(
            f"{dataset.name}: each of the {folds} folds needs a {target.classes[lacking]!r} image "
            "to be scored, and these lie in only "
            f"{counted(int(np.count_nonzero(counts[:, lacking])), 'fold')}. {way_out}"
        )

    # Rare classes and labels are uneven in any folds, so the two largest stand for all.
    largest = np.sort(np.argsort(counts.sum(axis=0))[-2:])
    counts = counts[:, largest]
    if dataset.groups is not None and is_uneven(counts, counts.mean(axis=0, keepdims=True)):
        ranges = [
            f"{column.min():,} to {column.max():,} {target.classes[position]!r}"
            for position, column in zip(largest, counts.T, strict=True)
        ]
        log.warning(
            "%s: with each group kept together, the folds are uneven: they have %s images. %s",
            dataset.name,
            " and ".join(ranges),
            describe_largest_group(dataset, dataset.groups),
        )


def largest_model(spec: Spec, examples: Examples) -> MemoryNeed:
    """Return the configuration that needs the most memory to train."""
    needs = (
        MemoryNeed(config.memory(examples), spec.space.name_of(config))
        for config in spec.space.configs.values()
        if not config.lacking(examples)
    )
    return max(needs, default=MemoryNeed(0, ""))


def check_backend(spec: Spec, examples: Examples, backend: Backend | None, has_gpu: bool) -> None:
    """Refuse a forced backend that cannot train one of the configurations.

    Args:
        has_gpu: whether the search has a GPU, or may yet get one.
    """
    devices = ("cpu", "cuda") if has_gpu else ("cpu",)
    for config in spec.space.configs.values() if backend else ():
        if config.lacking(examples):
            continue
        able = {name: None for device in devices for name in backends_on(device, config, examples)}
        if backend not in able:
            place = "" if has_gpu else " without a GPU"
            raise InputError(
                f"{BACKEND_VARIABLE}={backend}: it cannot train {spec.space.name_of(config)}"
                f"{place}. Unset it, or set it to {' or '.join(able)}."
            )


def may_have_gpu(request: Request) -> bool:
    """Say, before any cluster is asked, whether a search may get a GPU."""
    return request.gpus != 0 and (_may_leave_this_machine(request) or torch.cuda.is_available())


def _may_leave_this_machine(request: Request) -> bool:
    ray = sys.modules.get("ray")
    is_connected = ray is not None and ray.is_initialized()
    names_a_cluster = os.environ.get("RAY_ADDRESS", "") not in ("", "local")
    return (is_connected or names_a_cluster) and not request.in_process


def check_memory(need: MemoryNeed, available: float, place: str) -> None:
    if need.bytes > available:
        raise InputError(
            f"{need.configuration} needs about {need.bytes / 1e9:,.1f} GB to train, and {place} "
            f"has {available / 1e9:,.1f} GB. Lower its batch_size, its widths or its top_entities, "
            "or leave it out."
        )


def check_this_machine(need: MemoryNeed, request: Request) -> None:
    """Refuse a model that cannot fit here, unless it may train on some other machine."""
    if _may_leave_this_machine(request):
        return

    if need.bytes > _FITS_ANY_GPU and torch.cuda.is_available():
        check_memory(need, torch.cuda.get_device_properties(0).total_memory, "the GPU")
    else:
        check_memory(need, allowed_memory(), "this machine")
