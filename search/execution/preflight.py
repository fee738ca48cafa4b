"""What a search needs from its dataset and its machine, checked before anything starts."""

import os
import sys

import numpy as np
import psutil
import torch

from privtune.core.errors import InputError
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.models.inputs.examples import TEST, Examples
from privtune.search.spec.loading import Spec


def examples_for(spec: Spec, dataset: Dataset) -> Examples:
    """Load those parts of `dataset` that the search's models read."""
    if dataset.classes is None:
        raise InputError(f"{dataset.name}: has no labels, so nothing can be trained on it.")
    features = {config.features(): None for config in spec.space.configs.values()}
    names = {name for one in features for name in one.backbones}
    backbones = {name: backbone for name in names if (backbone := Backbone.of(dataset, name))}
    examples = Examples.of(dataset, {name for one in features for name in one.vectors}, backbones)
    fewest = np.bincount(examples.labels[examples.splits != TEST], minlength=2).min()
    if spec.folds > max(1, fewest):
        raise InputError(
            f"{dataset.name}: {spec.folds} folds need as many images of each class outside the "
            f"test split, and one class has {fewest}."
        )
    lacking = [one.lacking(examples) for one in features]
    # A paper's table is of use even with no row of ours: it says what each row needs.
    if all(lacking) and spec.table is None:
        raise InputError(f"{dataset.name}: nothing in this search can run, because {lacking[0]}.")
    return examples


def largest_need(spec: Spec, examples: Examples) -> tuple[float, str]:
    """Return the bytes and the name of the configuration that needs the most memory."""
    needs = (
        (config.memory(examples), spec.space.name_of(config))
        for config in spec.space.configs.values()
        if not config.features().lacking(examples)
    )
    return max(needs, default=(0, ""))


def check_memory(need: tuple[float, str], available: float, of: str) -> None:
    if need[0] > available:
        raise InputError(
            f"{need[1]} needs about {need[0] / 1e9:,.1f} GB to train, and {of} has "
            f"{available / 1e9:,.1f} GB. Lower its batch_size or its widths, or leave it out."
        )


def check_this_machine(need: tuple[float, str]) -> None:
    """Refuse a model that cannot fit, unless it is to train on some other machine."""
    ray = sys.modules.get("ray")
    if os.environ.get("RAY_ADDRESS", "local") not in ("", "local") or (
        ray and ray.is_initialized()
    ):
        return
    if need[0] > 1e9 and torch.cuda.is_available():
        check_memory(need, torch.cuda.get_device_properties(0).total_memory, "the GPU")
    else:
        check_memory(need, psutil.virtual_memory().total, "this machine")
