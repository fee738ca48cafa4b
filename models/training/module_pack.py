"""The plain path: any `nn.Module`, trained alone with autograd."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.models.config import Run, Weights
from privtune.models.fast_forms import Backend
from privtune.models.inputs.decoding import Taken, read_ahead
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs, Rows
from privtune.models.randomness import epoch_seed, seeded
from privtune.models.training.optimizers import as_plain_state, make_optimizer
from privtune.models.training.protocol import epoch_order


class ModulePack:
    """A `Pack` of one member. It trains whatever no fast form supports.

    Args:
        like: a tensor with the device and the dtype to train in.
    """

    backend: Backend = "plain"
    notice = None

    def __init__(self, run: Run, module: nn.Module, inputs: Inputs, like: Tensor) -> None:
        self.runs = [run]
        self._config = run.config
        self._inputs = inputs
        self._like = like
        self._module = module.to(like)
        self._optimizer = make_optimizer(self._module.parameters(), self._config)
        weighted, smoothing = self._config.weighted_loss, self._config.label_smoothing
        self._loss = inputs.target.loss(inputs.train.labels, weighted, smoothing, like)

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        run = self.runs[0]
        train = self._inputs.train
        for group in self._optimizer.param_groups:
            group["lr"] = rates[0]
        self._module.train()

        order = epoch_order(run, epoch, len(train.labels))
        batches = _in_batches(order, self._config.batch_size)
        rows, rows_of = zip(*(self._to_compute(train.rows[at]) for at in batches), strict=True)
        device = self._like.device
        losses = self._like.new_empty(len(batches))  # in one piece: see `module_margins`
        with (
            seeded(epoch_seed(run.seed, epoch), device),
            read_ahead(self._inputs.rows, rows, device.type) as inputs,
        ):
            for step, taken in enumerate(inputs):
                labels = torch.from_numpy(train.labels[batches[step]]).to(device, torch.int64)
                row_of = torch.from_numpy(rows_of[step]).to(device)
                self._optimizer.zero_grad()
                loss = self._loss(self._module(*_on_device(taken, self._like))[row_of], labels)
                loss.backward()
                self._optimizer.step()
                losses[step] = loss.detach()
        return losses.mean()[None]

    def _to_compute(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return the rows to compute, and each image's place among them.

        Equal rows are computed once, if the family allows it.
        """
        if self._config.rows_are_independent:
            return np.unique(rows, return_inverse=True)
        return rows, np.arange(len(rows))

    def margins(self, rows: Indices) -> Tensor:
        table, chunk = self._inputs.rows, self._config.eval_rows
        margins = module_margins(self._module, self._inputs.target, table, rows, chunk, self._like)
        return margins.movedim(0, -1)[None]

    def weights(self, member: int) -> Weights:
        return {name: tensor.clone() for name, tensor in self._module.state_dict().items()}

    def optimiser(self, member: int) -> Weights:
        states = self._optimizer.state_dict()["state"]
        return {
            f"{parameter}.{name}": tensor.clone()
            for parameter, state in states.items()
            for name, tensor in state.items()
        }

    def resume(self, member: int, optimiser: Weights) -> None:
        states: dict[int, Weights] = defaultdict(dict)
        for stored_name, tensor in as_plain_state(optimiser, self._module, self._config).items():
            parameter, name = stored_name.split(".")
            states[int(parameter)][name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})

    def keep(self, members: Sequence[int]) -> None:
        """The one member stays."""


def _in_batches(positions: Indices, size: int) -> list[Indices]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def arguments(table: Rows, rows: Indices, like: Tensor) -> list[Tensor]:
    """Return what a module is called with for some rows. Positions stay integers."""
    return _on_device(table[rows], like)


def _on_device(taken: Taken, like: Tensor) -> list[Tensor]:
    tensors = map(torch.from_numpy, taken if isinstance(taken, tuple) else (taken,))
    return [x.to(like.device) if x.dtype == torch.int64 else x.to(like) for x in tensors]


@torch.no_grad()
def module_margins(
    module: nn.Module, target: Target, table: Rows, rows: Indices, chunk: int, like: Tensor
) -> Tensor:
    """Return the margins of `table[rows]`, outside training."""
    module.eval()
    # Small results that outlive their batch would lie between the freed batches on the heap, and
    # keep the allocator from using that memory again. Wide inputs lose gigabytes in that way.
    margins = like.new_empty(len(rows), *target.shape)
    with read_ahead(table, _in_batches(rows, chunk), like.device.type) as inputs:
        for step, taken in enumerate(inputs):
            logits = module(*_on_device(taken, like))
            margins[step * chunk : (step + 1) * chunk] = target.margins(logits)
    return margins
