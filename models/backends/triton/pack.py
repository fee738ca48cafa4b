"""A pack that takes an epoch in one launch, and its validation in another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models import randomness
from privtune.models.backends.loss_sums import Loss
from privtune.models.backends.stacked.table import upload
from privtune.models.backends.triton import kernel
from privtune.models.backends.triton.arguments import (
    ALIGNMENT,
    Job,
    Layer,
    Member,
    Rows,
    Shape,
    Share,
    Tables,
)
from privtune.models.backends.triton.layout import Layout
from privtune.models.config import Run, Weights
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.tables import SparseTable, Table, as_sparse
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.randomness import batch_order
from privtune.models.training.optimizers import as_stacked_state
from privtune.models.training.protocol import epoch_length
from privtune.models.update_rules import UPDATE_RULES, coefficients

_FIRST_MOMENT, _SECOND_MOMENT = 2, 3
"""Their positions among the copies of a member's state."""


@dataclass
class _Member:
    run: Run
    module: nn.Module
    layout: Layout
    number: int
    """Its row in the kernel's tables."""
    copies: Tensor
    """`[4, size]`: its state, the gradient and the two moments."""
    counters: Weights
    """The module's tensors that are no floats, which no step changes."""
    steps: int = 0


class TritonPack:
    """Perceptrons or GA-MLPs, which need only have their inputs and their batch size in common.

    A member shares no arithmetic with the others, so its bits cannot depend on them. One that has
    stopped gets no program any more, and nothing is moved.
    """

    backend: Backend = "triton"
    notice = None

    def __init__(self, modules: Mapping[Run, nn.Module], inputs: Inputs, like: Tensor) -> None:
        assert isinstance(inputs.rows, np.ndarray | SparseTable)
        self._like = like
        self._train = inputs.train
        self._target = inputs.target
        self._train_rows = upload(inputs.train.rows, like)
        self._has_nodes = isinstance(next(iter(modules.values())), GraphAgnostic)
        self._table, shape = self._upload_rows(inputs.rows)

        self._batch_size = min(next(iter(modules)).config.batch_size, len(inputs.train.rows))
        nodes = shape.width // shape.features
        node_rows = nodes + self._batch_size * (shape.most_entries // shape.features)
        layouts = {
            run: Layout(run, module, self._batch_size, node_rows if self._has_nodes else 0)
            for run, module in modules.items()
        }
        # Programs start in their order, and the launch ends with the slowest.
        layouts = dict(sorted(layouts.items(), key=lambda item: -item[1].floats))
        self._memory = like.new_zeros(sum(layout.floats for layout in layouts.values()))
        self._tables = self._upload_tables(layouts, nodes)

        stretches = self._memory.split([layout.floats for layout in layouts.values()])
        self._members = []
        for number, (run, layout) in enumerate(layouts.items()):
            weights = modules[run].state_dict()
            state = torch.zeros(layout.size, dtype=like.dtype)
            for name, view in layout.views(state).items():
                view.copy_(weights.pop(name))
            copies = stretches[number][: 4 * layout.size].view(4, -1)
            copies[0].copy_(state)
            self._members.append(_Member(run, modules[run], layout, number, copies, weights))
        self.runs = list(layouts)

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        images = len(self._train.rows)
        seeds = dict.fromkeys(run.seed for run in self.runs)
        starts = {seed: place * images for place, seed in enumerate(seeds)}
        lengths = [epoch_length(run.config, images) for run in self.runs]
        most_steps = math.ceil(images / self._batch_size)
        shares = [
            Share(member.number, starts[member.run.seed], length, place * most_steps, 1)
            for place, (member, length) in enumerate(zip(self._members, lengths, strict=True))
        ]
        job = Job(
            self._integers(shares),
            order=self._integers([batch_order(seed, epoch, images) for seed in seeds]),
            rows=self._train_rows,
            image_keys=self._integers([randomness.image_keys(s, epoch, images) for s in seeds]),
            coefficients=self._floats(self._coefficients(rates, most_steps)),
            results=self._like.new_empty(len(self.runs)),
        )
        steps = [math.ceil(length / self._batch_size) for length in lengths]
        # It is uploaded first, because a copy from the host would wait for the launch to end.
        divisors = self._floats(steps)
        self._launch(job)
        for member, taken in zip(self._members, steps, strict=True):
            member.steps += taken
        losses: Tensor = job.results / divisors
        return losses

    def margins(self, rows: Indices) -> Tensor:
        job = self.scoring_job(rows)
        self._launch(job)
        return self._target.margins(job.results.mT)

    def scoring_job(self, rows: Indices) -> Job:
        order = torch.arange(len(rows), dtype=torch.int32, device=self._like.device)
        return Job(
            self._integers([Share(member.number, 0, len(rows), 0, 0) for member in self._members]),
            order=order,
            rows=upload(rows, self._like),
            image_keys=order,  # Scoring reads neither these nor the coefficients.
            coefficients=self._tables.factors,
            results=self._like.new_empty(len(self.runs), len(rows), self._target.outputs),
        )

    def arguments(self, job: Job) -> tuple[Any, ...]:
        """Return what the kernel is called with."""
        return self._memory, self._table, self._tables, job, self._has_nodes

    def weights(self, member: int) -> Weights:
        its = self._members[member]
        return its.counters | its.layout.views(its.copies[0].clone())

    def optimiser(self, member: int) -> Weights:
        its = self._members[member]
        return {"steps": torch.tensor(float(its.steps))} | _moments(its, its.copies.clone())

    def resume(self, member: int, optimiser: Weights) -> None:
        its = self._members[member]
        stored = dict(as_stacked_state(optimiser, its.module))
        its.steps = int(stored.pop("steps", 0))
        views = _moments(its, its.copies)
        for name, tensor in stored.items():
            views[name].copy_(tensor)

    def keep(self, members: Sequence[int]) -> None:
        self._members = [self._members[member] for member in members]
        self.runs = [member.run for member in self._members]

    def _launch(self, job: Job) -> None:
        programs: Any = kernel.visit_images
        programs[(len(self.runs),)](*self.arguments(job), **kernel.OPTIONS)

    def _coefficients(self, rates: Sequence[float], steps: int) -> Any:
        """Return `[members, steps, coefficients]`. Each optimiser's members are done at once."""
        configs = [run.config for run in self.runs]
        rate, momentum, decay, taken = np.array(
            [
                (rate, config.momentum, config.weight_decay, member.steps)
                for rate, config, member in zip(rates, configs, self._members, strict=True)
            ]
        ).T[..., None]
        step = taken + np.arange(1, steps + 1)

        optimizers = np.array([config.optimizer for config in configs])
        table = np.zeros(())
        for name in set(optimizers):
            by = coefficients(UPDATE_RULES[name], rate, momentum, decay, step, np.float64)
            rows = np.stack([np.broadcast_to(values, step.shape) for values in by], axis=-1)
            table = np.where((optimizers == name)[:, None, None], rows, table)
        return table

    def _upload_rows(self, rows: Table) -> tuple[Rows, Shape]:
        table = as_sparse(rows)
        shape = Shape(
            width=table.empty.size,
            dense_width=len(table.dense_columns),
            most_entries=int(np.diff(table.starts).max()),
            features=table.empty.shape[-1] if self._has_nodes else 1,
        )
        arrays = (
            *(table.empty, table.starts, table.columns, table.values),
            *(table.dense_columns.astype(np.int32), table.dense),
        )
        uploaded = (upload(np.ascontiguousarray(array), self._like) for array in arrays)
        return Rows(self._integers(shape), *uploaded), shape

    def _upload_tables(self, layouts: Mapping[Run, Layout], nodes: int) -> Tables:
        labels = self._train.labels
        losses = list({_loss_of(run): None for run in layouts})
        tables = [Loss.of(self._target, labels, labels, *loss) for loss in losses]

        members: list[Member] = []
        layers: list[Layer] = []
        floats = keys = 0
        for run, layout in layouts.items():
            member = layout.member._replace(
                start=floats // ALIGNMENT,
                first_layer=len(layers),
                input_keys=keys,
                loss_table=losses.index(_loss_of(run)) * len(labels),
                has_labels=int(not self._target.is_exclusive),
            )
            members.append(member)
            layers += [layer._replace(unit_keys=keys + layer.unit_keys) for layer in layout.layers]
            floats += layout.floats
            keys += len(layout.unit_keys)
        return Tables(
            members=self._integers(members),
            factors=self._floats([layout.factors(nodes) for layout in layouts.values()]),
            layers=self._integers(layers),
            unit_keys=self._integers(np.concatenate([one.unit_keys for one in layouts.values()])),
            targets=self._floats([table.sums for table in tables]),
            image_weights=self._floats([table.weights for table in tables]),
        )

    def _integers(self, values: Any) -> Tensor:
        return upload(np.array(values, np.int32), self._like)

    def _floats(self, values: Any) -> Tensor:
        return upload(np.array(values, np.float64), self._like)


def _loss_of(run: Run) -> tuple[bool, float]:
    return run.config.weighted_loss, run.config.label_smoothing


def _moments(member: _Member, copies: Tensor) -> Weights:
    """Return views of the optimiser's moments, under the names that a checkpoint has."""
    parameters = dict(member.module.named_parameters())
    return {
        f"{order}.{name}": view
        for order, position in enumerate((_FIRST_MOMENT, _SECOND_MOMENT))
        for name, view in member.layout.views(copies[position]).items()
        if name in parameters
    }
