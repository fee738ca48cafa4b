"""Integrated gradients, from an image without its objects to the image as it is."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import torch
from captum.attr import IntegratedGradients
from numpy.typing import NDArray
from torch import Tensor

from privtune.core.errors import InputError
from privtune.models.families.gip import DeepGraph
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeEncoder
from privtune.models.training.module_pack import arguments
from privtune.search.winner.model import Model

_STEPS = (32, 128, 512, 2048, 8192)
_FLOATS_AT_ONCE = 20_000_000


class Attributor:
    """Splits the change of the margin among the entities. The scene stays as it is.

    Attributes:
        entities: the names of the columns.
    """

    def __init__(self, model: Model, examples: Examples) -> None:
        self._module, self._like = model.module, torch.empty(0)
        self._rows, self._row_of = model.encoder.encode(examples)
        self._nodes = getattr(model.encoder, "nodes", model.encoder)
        if not isinstance(self._nodes, NodeEncoder) and not isinstance(self._module, DeepGraph):
            raise InputError(
                f"{model.card.configuration}, the search's model, learns nothing from entities, so "
                "there is none to attribute to."
            )
        self.entities: list[str] = self._nodes.entities
        none = {name: getattr(examples, name)[:0] for name in ("image", "entity", "count")}
        if examples.confidence is not None:
            none["confidence"] = examples.confidence[:0]
        self._bare, self._bare_of = model.encoder.encode(dataclasses.replace(examples, **none))
        size = model.config.size(examples)
        self._at_once = max(1, int(_FLOATS_AT_ONCE / (size.activations + 4 * size.inputs + 1)))

    def attribute(
        self, images: Indices, tolerance: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the attributions `[images, entities]`, and the margins `[images, 2]` without and
        with the objects. An image gets more steps until its sum is within `tolerance`."""
        size = max(1, self._at_once // _STEPS[0])
        parts = [
            self._some(images[at : at + size], tolerance) for at in range(0, len(images), size)
        ]
        attributions, margins = (
            torch.cat(part).double().numpy() for part in zip(*parts, strict=True)
        )
        return attributions, margins

    def _some(self, images: Indices, tolerance: float) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            x, margin = self._input(self._rows, self._row_of[images])
            bare, _ = self._input(self._bare, self._bare_of[images])
            ends = torch.stack([margin(bare), margin(x)], dim=1)
        method, attributions = IntegratedGradients(margin), torch.zeros_like(x)
        for steps in _STEPS:
            error = attributions.flatten(1).sum(1) - (ends[:, 1] - ends[:, 0])
            # Effects can cancel, so every image takes the first steps.
            if not (open_ := (error.abs() > tolerance) | (steps == _STEPS[0])).any():
                break
            attributions[open_] = method.attribute(
                x[open_],
                bare[open_],
                n_steps=steps,
                method="riemann_middle",
                internal_batch_size=max(self._at_once, int(open_.sum())),
            ).to(x.dtype)
        shape = x.shape[1:] if isinstance(self._module, DeepGraph) else self._nodes.shape
        by_node = attributions.flatten(1)[:, : math.prod(shape)].unflatten(1, shape).sum(2)
        return by_node[:, PRIVACY_NODES:], ends

    def _input(self, table: object, rows: Indices) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return a tensor that starts with the nodes' features, and the margin as its function."""
        given, net = arguments(table, rows, self._like), self._module  # type: ignore[arg-type]
        if isinstance(net, DeepGraph):
            given, net = [net.node_features(*given)], net.reasoning
        return given[0], lambda x: net(x).diff()[:, 0]
