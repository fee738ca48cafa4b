"""Attributions to an image's parts, from the image without them to the image as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients
from numpy.typing import NDArray
from torch import Tensor

from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.dataset.sources import VectorSource
from privtune.inference.explaining.parts import parted_inputs
from privtune.inference.model import FittedModel
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.instances import InstanceEncoder
from privtune.models.networks.adapters import GraphBatch

GRADIENTS = "integrated gradients"
SHAPLEY_VALUES = "sampled Shapley values"

_STEP_COUNTS = (32, 128, 512, 2048, 8192)
"""The integral is taken with each of these in turn, until it is accurate enough."""
_JUMP = 0.02
"""If the integral still misses the change in a margin by more than this, the margin jumps."""
_TRIAL_IMAGES = 16
_MAX_FLOATS_PER_BATCH = 20_000_000
_ORDERS_IN_ALL = 4000
_ORDERS_PER_IMAGE = (4, 512)
"""The fewest and the most. A mean over many images needs few orders for each."""


@dataclass(frozen=True, eq=False)
class Attributions:
    """What the parts of some images add to their margins."""

    entries: pd.DataFrame
    """A row for each part in which an image differs from its baseline: `image`, which counts these
    images from 0, `part`, `attribution`, and whether the image `holds` the part."""
    empty_margins: NDArray[np.float64]
    """Each image's margin with no entity or tag, and with neutral vectors."""
    baseline_margins: NDArray[np.float64]
    """The same with the scene of the image, if that stays. The attributions start from here."""
    margins: NDArray[np.float64]
    methods: frozenset[str]


class Attributor:
    """Splits among an image's parts the change that they make to the model's margin.

    The baseline is the image with no entity or tag, and with neutral vectors.

    Args:
        trial: some images, which show whether the model has gradients that are of any use.
        column: which of the target's columns the margin is of.

    Attributes:
        parts: the `source` and the `name` of each part.
        scene_stays: whether the baseline keeps the image's scene, as it does beside entities.
    """

    def __init__(self, model: FittedModel, examples: Examples, trial: Indices, column: int) -> None:
        self._inputs = parted_inputs(model, examples)
        self._margins = partial(self._inputs.margins, column=column)
        self._generator = torch.Generator().manual_seed(0)
        self.parts = self._inputs.parts

        sources = self.parts["source"]
        self.scene_stays = {ENTITIES, SCENES} <= set(sources)
        self._stays = self._inputs.columns_of(SCENES) & self.scene_stays
        scores = [
            source.name
            for source in model.card.sources
            if isinstance(source, VectorSource) and source.explains_columns
        ]
        self._is_score = torch.tensor(sources.isin(scores).to_numpy())

        width = len(self._inputs.part_of_column)
        floats_per_row = model.network.config.size(examples).activations + 8 * width
        self._rows_per_batch = max(1, int(_MAX_FLOATS_PER_BATCH / floats_per_row))

        # In these graphs an entity is a whole node or none, so there is no path for a gradient.
        is_discrete = isinstance(model.network.module, GraphBatch)
        is_discrete |= isinstance(model.network.encoder, InstanceEncoder)
        self._uses_gradients = not is_discrete and self._has_gradients(trial[:_TRIAL_IMAGES])

    def attribute(self, images: Indices, tolerance: float) -> Attributions:
        """Attribute each image's margin to its parts.

        Args:
            tolerance: an image gets more steps until its attributions sum to within this of the
                change in its margin.
        """
        order_count = int(np.clip(_ORDERS_IN_ALL // len(images), *_ORDERS_PER_IMAGE))
        # Each step of each image is one row for the network.
        batch_size = max(1, self._rows_per_batch // _STEP_COUNTS[0])
        entries, margins, methods = [], [], set()
        for start in range(0, len(images), batch_size):
            empty, baselines, rows = self._path(images[start : start + batch_size])
            with torch.no_grad():
                margins.append(torch.stack([*map(self._margins, (empty, baselines, rows))]))

            values = rows.new_zeros(len(rows), len(self.parts))
            jumps = torch.ones(len(rows), dtype=torch.bool)
            if self._uses_gradients:
                values, errors = self._integrate(baselines, rows, _STEP_COUNTS, tolerance)
                jumps = errors > _JUMP
            for image in jumps.nonzero()[:, 0]:
                values[image] = self._shapley_values(baselines[image], rows[image], order_count)

            methods |= {SHAPLEY_VALUES if jump else GRADIENTS for jump in jumps.tolist()}
            entries.append(self._entries(values, rows - baselines, first_image=start))

        of_empty, of_baselines, of_rows = torch.cat(margins, dim=1).double().numpy()
        table = pd.concat(entries, ignore_index=True)
        return Attributions(table, of_empty, of_baselines, of_rows, frozenset(methods))

    def _path(self, images: Indices) -> tuple[Tensor, Tensor, Tensor]:
        """Return `[images, width]` for the empty images, their baselines, and the images."""
        rows = self._inputs.rows(images)
        empty = self._inputs.empty_rows(images)
        return empty, torch.where(self._stays, rows, empty), rows

    def _has_gradients(self, images: Indices) -> bool:
        """Say whether more steps bring the integral nearer to the change in the margins.

        They do not if the margin jumps, as that of a vote does.
        """
        _, baselines, rows = self._path(images)
        try:
            few, many = (
                float(self._integrate(baselines, rows, [step_count], 0)[1].mean())
                for step_count in (_STEP_COUNTS[0], _STEP_COUNTS[2])
            )
        except RuntimeError:  # This is how torch says that the output has no gradient at all.
            return False
        return many <= max(few / 2, _JUMP / 10)

    def _integrate(
        self,
        baselines: Tensor,
        rows: Tensor,
        step_counts: Sequence[int],
        tolerance: float,
    ) -> tuple[Tensor, Tensor]:
        """Return the integrated gradients `[images, parts]`, and by how much each sum is wrong."""
        with torch.no_grad():
            change = self._margins(rows) - self._margins(baselines)

        # Every image takes the first pass. One whose margin does not change may still have
        # parts whose effects cancel.
        method = IntegratedGradients(self._margins)
        attributions = torch.zeros_like(rows)
        pending = torch.ones(len(rows), dtype=torch.bool)
        for step_count in step_counts:
            attributions[pending] = method.attribute(
                rows[pending],
                baselines[pending],
                n_steps=step_count,
                method="riemann_middle",
                internal_batch_size=max(self._rows_per_batch, int(pending.sum())),
            ).to(rows.dtype)
            # A gradient that is not a number counts as infinitely wrong.
            errors = (attributions.sum(1) - change).abs().nan_to_num(torch.inf)
            pending = errors > tolerance
            if not pending.any():
                break
        return self._inputs.sum_by_part(attributions), errors

    @torch.no_grad()
    def _shapley_values(self, baseline: Tensor, row: Tensor, order_count: int) -> Tensor:
        """Add an image's parts one by one in random orders, and average what each one changes.

        Captum's version tries every part of the vocabulary, and an image holds only a few.
        """
        values = row.new_zeros(len(self.parts))
        columns = ((row != baseline) & (self._inputs.part_of_column >= 0)).nonzero()[:, 0]
        parts, part_of = self._inputs.part_of_column[columns].unique(return_inverse=True)

        # An order together with its reverse is exact for the effects of pairs.
        ranks = torch.rand(order_count // 2, len(parts), generator=self._generator).argsort(1)
        ranks = torch.cat([ranks, len(parts) - 1 - ranks])

        # A step is an order, and how many of its parts have been added.
        steps = torch.cartesian_prod(torch.arange(len(ranks)), torch.arange(len(parts) + 1))
        margins = []
        for batch in steps.split(self._rows_per_batch):
            order, count = batch.T
            is_added = ranks[order][:, part_of] < count[:, None]  # [steps, columns]
            rows = baseline.repeat(len(batch), 1)
            rows[:, columns] = torch.where(is_added, row[columns], baseline[columns])
            margins.append(self._margins(rows))

        changes = torch.cat(margins).double().view(len(ranks), -1).diff()
        values[parts] = changes.gather(1, ranks).mean(0).to(values.dtype)
        return values

    def _entries(self, values: Tensor, differences: Tensor, first_image: int) -> pd.DataFrame:
        """List `[images, parts]` where the images' `differences` from their baselines are not 0."""
        image, part = self._inputs.sum_by_part(differences.abs()).nonzero().T
        # Every image has a score for every concept. It holds those that are above neutral.
        is_above = self._inputs.sum_by_part(differences)[image, part] > 0
        return pd.DataFrame(
            {
                "image": first_image + image.numpy(),
                "part": part.numpy(),
                "attribution": values[image, part].double().numpy(),
                "holds": (is_above | ~self._is_score[part]).numpy(),
            }
        )
