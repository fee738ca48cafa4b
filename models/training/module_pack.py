"""The plain path: any `nn.Module`, trained alone with autograd."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import Run, Weights
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs, Rows
from privtune.models.randomness import epoch_seed, seeded
from privtune.models.training.optimizers import make_optimizer
from privtune.models.training.protocol import class_weights, epoch_order


class ModulePack:
    """A `Pack` of one member. It trains whatever no fast form supports.

    Args:
        like: a tensor with the device and the dtype to train in.
    """

    def __init__(self, run: Run, module: nn.Module, inputs: Inputs, like: Tensor) -> None:
        self.runs = [run]
        self._config = run.config
        self._inputs = inputs
        self._like = like
        self._module = module.to(like)
        self._optimizer = make_optimizer(self._module.parameters(), self._config)
        weights = class_weights(inputs.train.labels, self._config.weighted_loss)
        smoothing = self._config.get_setting("label_smoothing")
        self._loss = nn.CrossEntropyLoss(like.new_tensor(weights), label_smoothing=smoothing)

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        run = self.runs[0]
        train = self._inputs.train
        for group in self._optimizer.param_groups:
            group["lr"] = rates[0]
        self._module.train()

        order = epoch_order(run, epoch, len(train.labels))
        starts = range(0, len(order), self._config.batch_size)
        losses = self._like.new_empty(len(starts))  # in one piece: see `module_margins`
        with seeded(epoch_seed(run.seed, epoch), self._like.device):
            for step, start in enumerate(starts):
                images = order[start : start + self._config.batch_size]
                labels = torch.from_numpy(train.labels[images]).to(self._like.device, torch.int64)
                self._optimizer.zero_grad()
                loss = self._loss(self._logits(train.rows[images]), labels)
                loss.backward()
                self._optimizer.step()
                losses[step] = loss.detach()
        return losses.mean()[None]

    def _logits(self, rows: Indices) -> Tensor:
        """Return `[rows, 2]`. Equal rows are computed once, if the family allows it."""
        row_of = np.arange(len(rows))
        if self._config.rows_are_independent:
            rows, row_of = np.unique(rows, return_inverse=True)
        logits: Tensor = self._module(*arguments(self._inputs.rows, rows, self._like))
        return logits[torch.from_numpy(row_of).to(logits.device)]

    def margins(self, rows: Indices) -> Tensor:
        return module_margins(
            self._module, self._inputs.rows, rows, self._config.eval_rows, self._like
        )[None]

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
        for stored_name, tensor in optimiser.items():
            parameter, name = stored_name.split(".")
            states[int(parameter)][name] = tensor
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": states})

    def keep(self, members: Sequence[int]) -> None:
        """The one member stays."""


def arguments(table: Rows, rows: Indices, like: Tensor) -> list[Tensor]:
    """Return what a module is called with for some rows. Positions stay integers."""
    taken = table[rows]
    tensors = map(torch.from_numpy, taken if isinstance(taken, tuple) else (taken,))
    return [x.to(like.device) if x.dtype == torch.int64 else x.to(like) for x in tensors]


@torch.no_grad()
def module_margins(
    module: nn.Module, table: Rows, rows: Indices, chunk: int, like: Tensor
) -> Tensor:
    """Return the positive logit minus the negative one for `table[rows]`, outside training."""
    module.eval()
    # Small results that outlive their batch would lie between the freed batches on the heap, and
    # keep the allocator from using that memory again. Wide inputs lose gigabytes in that way.
    margins = like.new_empty(len(rows))
    for start in range(0, len(rows), chunk):
        logits = module(*arguments(table, rows[start : start + chunk], like))
        margins[start : start + chunk] = logits[:, 1] - logits[:, 0]
    return margins
