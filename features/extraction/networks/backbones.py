"""The networks that made a dataset's vectors, for the models that fine-tune them."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from privtune.core.errors import InputError
from privtune.features.dataset import Dataset
from privtune.features.extraction.networks.classifiers import LoadedClassifier, load_classifier
from privtune.features.extraction.weights import Weights, classifier_weights

_PROBE_PIXELS = 224


@dataclass(frozen=True)
class Backbone:
    """A pretrained network without its classifier."""

    weights: Weights
    width: int
    parameters: int
    floats_per_pixel: float

    @classmethod
    def of(cls, dataset: Dataset, vectors: str) -> Self | None:
        """Return the network behind some vectors, if the dataset names it and has its pixels."""
        if dataset.photos is None or (made := dataset.provenance.get(vectors)) is None:
            return None
        return cls.named(made, dataset.name, vectors)

    @classmethod
    def named(cls, made: Mapping[str, Any], dataset: str, vectors: str) -> Self:
        """Return the network that a dataset's provenance names for some vectors."""
        weights = classifier_weights(made["model"], f"{dataset}: the model of its {vectors},")
        if weights.digest != made["weights"]:
            raise InputError(f"{weights.name}: not the weights that {dataset} was made with.")

        module, kept = _load(weights), {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.data_ptr()] = tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            width = module.eval()(torch.zeros(1, 3, _PROBE_PIXELS, _PROBE_PIXELS)).shape[1]
        parameters = {parameter.data_ptr(): parameter.numel() for parameter in module.parameters()}
        floats = sum(count for pointer, count in kept.items() if pointer not in parameters)
        return cls(weights, width, sum(parameters.values()), floats / _PROBE_PIXELS**2)

    def load(self) -> nn.Module:
        return _load(self.weights)


def _load(weights: Weights) -> nn.Module:
    with tempfile.TemporaryDirectory() as folder:
        for name, path in weights.files.items():
            Path(folder, name).symlink_to(path.resolve())
        return _OnPixels(
            load_classifier(weights.library, Path(folder), "float32", torch.device("cpu"))
        )


class _OnPixels(nn.Module):
    statistics: Tensor

    def __init__(self, classifier: LoadedClassifier) -> None:
        super().__init__()
        # Contiguous, as the fused optimiser wants a parameter and its gradient laid out alike.
        self.network = classifier.headless()
        self.network.to(memory_format=torch.contiguous_format)
        self.register_buffer("statistics", torch.tensor(classifier.statistics)[..., None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.network((pixels / 255 - self.statistics[0]) / self.statistics[1])
        return features
