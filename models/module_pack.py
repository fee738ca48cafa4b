"""A pack of one: any `nn.Module`, trained with autograd under the same protocol."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from privtune.models.batches import epoch_order
from privtune.models.config import Run
from privtune.models.examples import Floats, Indices
from privtune.models.inputs import Inputs
from privtune.models.pack import EVAL_ROWS, initial_module
from privtune.models.protocol import class_weights
from privtune.models.randomness import epoch_seed, seeded
from privtune.models.stack import Weights


class ModulePack:
    def __init__(self, run: Run, inputs: Inputs, device: torch.device, dtype: torch.dtype) -> None:
        self.runs = [run]
        self._inputs, self._like = inputs, torch.empty(0, device=device, dtype=dtype)
        self._module = initial_module(run, inputs).to(self._like)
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
                x = torch.from_numpy(self._inputs.rows[train.rows[images]]).to(self._like)
                labels = torch.from_numpy(train.labels[images]).to(x.device, torch.int64)
                self._optimizer.zero_grad()
                loss = self._loss(self._module(x), labels)
                loss.backward()
                self._optimizer.step()
                losses.append(loss.detach())
        return torch.stack(losses).mean()[None]

    def margins(self, rows: Indices) -> Tensor:
        return module_margins(self._module, self._inputs.rows, rows, self._like)[None]

    def weights(self, member: int) -> Weights:
        return {name: tensor.clone() for name, tensor in self._module.state_dict().items()}

    def keep(self, members: Sequence[int]) -> None:
        """The one member stays."""


@torch.no_grad()
def module_margins(module: nn.Module, table: Floats, rows: Indices, like: Tensor) -> Tensor:
    """Return the positive logit minus the negative one for `table[rows]`, outside training."""
    module.eval()
    chunks = (table[rows[start : start + EVAL_ROWS]] for start in range(0, len(rows), EVAL_ROWS))
    logits = torch.cat([module(torch.from_numpy(chunk).to(like)) for chunk in chunks])
    return logits[:, 1] - logits[:, 0]
