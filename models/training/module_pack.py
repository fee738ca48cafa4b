"""A pack of one: any `nn.Module`, trained with autograd under the same protocol."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs, Rows
from privtune.models.randomness import epoch_seed, seeded
from privtune.models.stacked.stack import Weights
from privtune.models.training.batches import epoch_order
from privtune.models.training.protocol import class_weights


class ModulePack:
    def __init__(self, run: Run, module: nn.Module, inputs: Inputs, like: Tensor) -> None:
        self.runs = [run]
        self._inputs, self._like = inputs, like
        self._module = module.to(like)
        self._optimizer = torch.optim.Adam(
            self._module.parameters(), weight_decay=run.config.weight_decay, fused=True
        )
        weights = class_weights(inputs.train.labels, run.config.weighted_loss)
        self._loss = nn.CrossEntropyLoss(self._like.new_tensor(weights))

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        (run,), train = self.runs, self._inputs.train
        (self._optimizer.param_groups[0]["lr"],) = rates
        self._module.train()
        order, size = epoch_order(run, epoch, len(train.labels)), run.config.batch_size
        losses = []
        with seeded(epoch_seed(run.seed, epoch), self._like.device):
            for start in range(0, len(order), size):
                images = order[start : start + size]
                labels = torch.from_numpy(train.labels[images]).to(self._like.device, torch.int64)
                self._optimizer.zero_grad()
                loss = self._loss(self._logits(train.rows[images]), labels)
                loss.backward()
                self._optimizer.step()
                losses.append(loss.detach())
        return torch.stack(losses).mean()[None]

    def _logits(self, rows: Indices) -> Tensor:
        row_of = np.arange(len(rows))
        if self.runs[0].config.rows_are_independent:
            rows, row_of = np.unique(rows, return_inverse=True)
        logits: Tensor = self._module(*arguments(self._inputs.rows, rows, self._like))
        return logits[torch.from_numpy(row_of)]

    def margins(self, rows: Indices) -> Tensor:
        return module_margins(
            self._module, self._inputs.rows, rows, self.runs[0].config.eval_rows, self._like
        )[None]

    def weights(self, member: int) -> Weights:
        return {name: tensor.clone() for name, tensor in self._module.state_dict().items()}

    def optimiser(self, member: int) -> Weights:
        states = self._optimizer.state_dict()["state"].items()
        return {f"{at}.{name}": t.clone() for at, state in states for name, t in state.items()}

    def resume(self, member: int, optimiser: Weights) -> None:
        states: dict[int, Weights] = defaultdict(dict)
        for place, tensor in optimiser.items():
            at, name = place.split(".")
            states[int(at)][name] = tensor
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
    parts = (rows[start : start + chunk] for start in range(0, len(rows), chunk))
    logits = torch.cat([module(*arguments(table, part, like)) for part in parts])
    return logits[:, 1] - logits[:, 0]
