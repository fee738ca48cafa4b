"""The networks that made a dataset's vectors, for the models that fine-tune them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from privtune.core.errors import InputError
from privtune.dataset.dataset import Dataset
from privtune.features.extraction.networks.classifiers import LoadedClassifier, load_classifier
from privtune.features.extraction.weights import Weights, classifier_weights

log = logging.getLogger("privtune")

_PROBE_SIZE = 224
"""The side, in pixels, of the blank image on which a backbone's memory is measured."""


@dataclass(frozen=True)
class Backbone:
    """A pretrained network without its classifier."""

    weights: Weights
    width: int
    """The number of features that it gives for an image."""
    parameters: int
    floats_per_pixel: float
    """How many activations the backward pass keeps for each pixel of the input."""

    @classmethod
    def of(cls, dataset: Dataset, vectors: str) -> Self | None:
        """Return the network behind some vectors, if the dataset names it and has its pixels."""
        made = dataset.provenance.get(vectors)
        if made is None or dataset.photos is None:
            return None
        if made["model"].startswith("hf:"):
            log.warning(
                "%s: %s cannot be fine-tuned, so the models that would do so do not run. For "
                "those, extract with a timm: model.",
                dataset.name,
                made["model"],
            )
            return None
        return cls.named(made, dataset.name, vectors)

    @classmethod
    def named(cls, made: Mapping[str, Any], dataset: str, vectors: str) -> Self:
        """Return the network that `made`, the provenance of a dataset's `vectors`, names."""
        weights = classifier_weights(made["model"], f"{dataset}: the model of its {vectors},")
        if weights.digest != made["weights"]:
            raise InputError(f"{weights.name}: not the weights that {dataset} was made with.")

        module = _load(weights).eval()
        width, activations = _probe(module)
        parameters = sum(parameter.numel() for parameter in module.parameters())
        return cls(weights, width, parameters, activations / _PROBE_SIZE**2)

    def load(self) -> nn.Module:
        """Return a new module from pixels, `[images, 3, size, size]`, to `[images, width]`."""
        return _load(self.weights)


def _probe(module: nn.Module) -> tuple[int, int]:
    """Run one image. Return the output's width and the number of activations that autograd kept."""
    # Sizes are kept by address, because autograd can save one tensor several times.
    saved_sizes = {}

    def record(tensor: Tensor) -> Tensor:
        saved_sizes[tensor.data_ptr()] = tensor.numel()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        width = module(torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE)).shape[1]

    for parameter in module.parameters():
        saved_sizes.pop(parameter.data_ptr(), None)
    return width, sum(saved_sizes.values())


def _load(weights: Weights) -> nn.Module:
    with weights.in_one_folder() as folder:
        classifier = load_classifier(weights.library, folder, "float32", torch.device("cpu"))
        return _NormalizingBackbone(classifier)


class _NormalizingBackbone(nn.Module):
    """Takes pixels from 0 to 255, and normalises them as the network was trained.

    Stored checkpoints use the names `network` and `statistics`.
    """

    statistics: Tensor
    """`[2, 3, 1, 1]`: the mean and the standard deviation of each channel."""

    def __init__(self, classifier: LoadedClassifier) -> None:
        super().__init__()
        self.network = classifier.remove_head()
        # The fused optimiser needs a parameter and its gradient to have the same memory layout.
        self.network.to(memory_format=torch.contiguous_format)
        self.register_buffer("statistics", torch.tensor(classifier.mean_and_std)[..., None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        mean, std = self.statistics
        features: Tensor = self.network((pixels / 255 - mean) / std)
        return features
