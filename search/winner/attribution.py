"""Attributions to entities, from an image without its objects to the image as it is."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from numpy.typing import NDArray
from torch import Tensor

from privtune.core.errors import InputError
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeEncoder
from privtune.models.networks.adapters import GraphBatch
from privtune.models.networks.gip import DeepGraph
from privtune.models.training.module_pack import arguments
from privtune.search.winner.model import Model

_STEP_COUNTS = (32, 128, 512, 2048, 8192)
"""The integral is taken with each of these in turn, until it is accurate enough."""
_MAX_FLOATS_PER_BATCH = 20_000_000
_ORDERS_IN_ALL = 4000
_ORDERS_PER_IMAGE = (4, 512)
"""The fewest and the most. A mean over many images needs few orders for each."""


class Attributor:
    """Splits among an image's entities the change that they make to the model's margin.

    The margin is the positive logit minus the negative one. The baseline is the same image with
    no detections, so its scene stays as it is.

    Attributes:
        entities: the names of the attributions' columns.
    """

    def __init__(self, model: Model, examples: Examples) -> None:
        self._module = model.module
        self._generator = torch.Generator().manual_seed(0)
        self._rows, self._row_of = model.encoder.encode(examples)
        self._node_encoder = getattr(model.encoder, "nodes", model.encoder)
        has_nodes = isinstance(self._node_encoder, NodeEncoder)
        if not has_nodes and not isinstance(self._module, DeepGraph):
            raise InputError(
                f"{model.card.configuration}, the search's model, learns nothing from entities, so "
                "there is none to attribute to."
            )
        self.entities: list[str] = self._node_encoder.entities

        baseline = _without_detections(examples)
        self._baseline_rows, self._baseline_row_of = model.encoder.encode(baseline)

        size = model.config.size(examples)
        floats_per_row = size.activations + 4 * size.inputs + 1
        self._rows_per_batch = max(1, int(_MAX_FLOATS_PER_BATCH / floats_per_row))

    def attribute(
        self, images: Indices, tolerance: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Attribute each image's margin to its entities.

        Args:
            tolerance: an image gets more steps until its attributions sum to within this of the
                change in its margin.

        Returns:
            The attributions `[images, entities]`, and the margins `[images, 2]` of the baseline
            and of the image as it is.
        """
        if isinstance(self._module, GraphBatch):
            return self._shapley_values(images)

        # Each step of each image is one row for the network.
        batch_size = max(1, self._rows_per_batch // _STEP_COUNTS[0])
        attributions = []
        margins = []
        for start in range(0, len(images), batch_size):
            batch = images[start : start + batch_size]
            batch_attributions, batch_margins = self._attribute_batch(batch, tolerance)
            attributions.append(batch_attributions)
            margins.append(batch_margins)
        return torch.cat(attributions).double().numpy(), torch.cat(margins).double().numpy()

    def _attribute_batch(self, images: Indices, tolerance: float) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            inputs = self._inputs(self._rows, self._row_of[images])
            baselines = self._inputs(self._baseline_rows, self._baseline_row_of[images])
            margins = torch.stack([self._margin(baselines), self._margin(inputs)], dim=1)
        change = margins[:, 1] - margins[:, 0]

        # Every image takes the first pass. One whose margin does not change may still have
        # entities whose effects cancel.
        method = IntegratedGradients(self._margin)
        attributions = torch.zeros_like(inputs)
        pending = torch.ones(len(images), dtype=torch.bool)
        for step_count in _STEP_COUNTS:
            attributions[pending] = method.attribute(
                inputs[pending],
                baselines[pending],
                n_steps=step_count,
                method="riemann_middle",
                internal_batch_size=max(self._rows_per_batch, int(pending.sum())),
            ).to(inputs.dtype)
            error = attributions.flatten(1).sum(1) - change
            pending = error.abs() > tolerance
            if not pending.any():
                break
        return self._sum_by_entity(attributions), margins

    @torch.no_grad()
    def _shapley_values(self, images: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Add each image's entities one by one in random orders, and average what each one changes.

        In a `GraphBatch` an entity is a whole node or none, so there is no path for a gradient.
        Captum's version tries every entity of the vocabulary, and an image holds only a few.
        """
        order_count = int(np.clip(_ORDERS_IN_ALL // len(images), *_ORDERS_PER_IMAGE))
        shape = self._node_encoder.shape
        attributions = torch.zeros(len(images), shape[0], dtype=torch.float64)
        margins = torch.zeros(len(images), 2, dtype=torch.float64)
        for position, image in enumerate(images[:, None]):
            values = self._inputs(self._rows, self._row_of[image]).view(shape)
            baseline = self._inputs(self._baseline_rows, self._baseline_row_of[image]).view(shape)
            margins[position] = self._margin(torch.stack([baseline, values]).flatten(1))
            held = (values != baseline).any(1).nonzero()[:, 0]

            # An order together with its reverse is exact for the effects of pairs.
            ranks = torch.rand(order_count // 2, len(held), generator=self._generator).argsort(1)
            ranks = torch.cat([ranks, len(held) - 1 - ranks])
            counts = torch.arange(len(held) + 1)
            is_added = ranks[:, None] < counts[:, None]  # [orders, counts, held]
            steps = []
            for part in is_added.flatten(0, 1).split(self._rows_per_batch):
                rows = baseline.repeat(len(part), 1, 1)
                rows[:, held] = torch.where(part[..., None], values[held], baseline[held])
                steps.append(self._margin(rows.flatten(1)))
            changes = torch.cat(steps).double().view(len(ranks), -1).diff()
            attributions[position, held] = changes.gather(1, ranks).mean(0)
        return attributions[:, PRIVACY_NODES:].numpy(), margins.numpy()

    def _inputs(self, rows: Any, selected: Indices) -> Tensor:
        """Return `[images, ...]`, where each image's values start with its nodes' features."""
        module_arguments = arguments(rows, selected, torch.empty(0))
        if isinstance(self._module, DeepGraph):
            return self._module.node_features(*module_arguments)
        return module_arguments[0]

    def _margin(self, inputs: Tensor) -> Tensor:
        """Return `[images]` for what `_inputs` returns."""
        network = self._module.reasoning if isinstance(self._module, DeepGraph) else self._module
        logits: Tensor = network(inputs)
        return logits[:, 1] - logits[:, 0]

    def _sum_by_entity(self, attributions: Tensor) -> Tensor:
        """Turn attributions in the shape of the inputs into `[images, entities]`."""
        is_deep = isinstance(self._module, DeepGraph)
        node_shape = attributions.shape[1:] if is_deep else self._node_encoder.shape

        # Whatever follows the nodes in the input, such as the scenes, equals its baseline.
        of_nodes = attributions.flatten(1)[:, : math.prod(node_shape)]
        by_node: Tensor = of_nodes.unflatten(1, node_shape).sum(2)  # [images, nodes]
        return by_node[:, PRIVACY_NODES:]


def _without_detections(examples: Examples) -> Examples:
    return dataclasses.replace(
        examples,
        image=examples.image[:0],
        entity=examples.entity[:0],
        count=examples.count[:0],
        confidence=None if examples.confidence is None else examples.confidence[:0],
    )
