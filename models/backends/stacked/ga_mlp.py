"""GA-MLP over a `Stack`, on the few nodes that are not at their usual value."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models.backends.stacked.activations import STACKED_ACTIVATIONS
from privtune.models.backends.stacked.autograd_net import AutogradNet
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.layers import update_running
from privtune.models.backends.stacked.stack import Stack, pad
from privtune.models.config import Run
from privtune.models.fast_forms import ANY, SHARED_KEYS, Supported
from privtune.models.inputs.examples import Floats
from privtune.models.inputs.tables import SparseTable, Table
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.networks.layers import BATCH_NORM_EPS

_BLOCK_FLOATS = 2**22
"""The most numbers that are dense at once while the inputs are laid out."""


class StackedGAMLP(AutogradNet):
    """A node's output depends on its own value alone, and nearly all nodes of an image are absent.

    So the layers run on *columns*: each node once at its usual value, and then each image's
    exceptions. An image's sum is over its exceptions and the usual columns of its other nodes.
    Every image has room for as many as the fullest one, so no shape depends on the batch.
    """

    supported: ClassVar[Supported] = {
        **SHARED_KEYS,
        "depth": ANY,
        "width": ANY,
        "confidence": ANY,
        "transform": ANY,
        "batch_norm": ANY,
        "pooling": {"sum", "mean"},
        "activation": STACKED_ACTIVATIONS,
    }

    def __init__(self, stack: Stack, runs: Sequence[Run], target: Target, usual: Tensor) -> None:
        super().__init__(stack, runs, target)
        modules = cast(list[GraphAgnostic], stack.modules)
        self._plain = modules[0]
        nodes, self._features = usual.shape

        # The usual columns are padded by starting again at node 0. `_is_node` is 0 for the padding.
        columns = torch.arange(pad(nodes, self.slot_multiple), device=usual.device)
        self._usual_node = (columns % nodes).expand(self.members, 1, -1)
        self._is_node = (columns < nodes).to(usual.dtype)
        self._usual = usual[columns % nodes].T.expand(self.members, -1, -1)

        divisors = [nodes if module.pooling == "mean" else 1 for module in modules]
        self._pooling_divisor = usual.new_tensor(divisors).view(-1, 1, 1)

    @staticmethod
    def lay_out(rows: Table) -> tuple[Table, ...]:
        """Return a table of each row's exceptions, and the usual values `[nodes, features]`.

        The table is `[rows, (2 + features) × most exceptions]`. It says of each exception whether
        it is present or only padding, then its node, then its features.
        """
        assert isinstance(rows, SparseTable)
        usual = _medians(rows)
        step = max(1, _BLOCK_FLOATS // usual.size)
        blocks = [slice(start, start + step) for start in range(0, len(rows), step)]
        counts = [(rows[block] != usual).any(axis=2).sum(axis=1).max() for block in blocks]
        most_exceptions = max(1, *counts)

        tables = []
        for block in blocks:
            dense = rows[block]
            differs = (dense != usual).any(axis=2)
            node = np.argsort(~differs, kind="stable")[:, :most_exceptions]
            present = np.take_along_axis(differs, node, axis=1)
            values = np.take_along_axis(dense, node[..., None], axis=1).transpose(2, 0, 1)
            tables.append(np.hstack([present, node, *values]).astype(np.float32))
        return np.concatenate(tables), usual

    def margins(self, x: Tensor, batch: Batch | None) -> Tensor:
        plain = self._plain
        slots = x.shape[2]
        table = x.reshape(self.members, 2 + self._features, -1)
        present = table[:, :1]
        exception_node = table[:, 1:2].long()
        columns = self._find_columns(present, exception_node, slots)
        x = torch.cat([self._usual, table[:, 2:]], dim=2)  # [members, features, columns]

        shares = None
        if batch and plain.batch_norm:
            shares = self._column_shares(present, columns, batch)

        if plain.transforms:
            parts = [
                self.linear(f"transforms.{feature}", x[:, feature : feature + 1])
                for feature in range(self._features)
            ]
            x = self.activate(torch.cat(parts, dim=1))
        for layer in range(len(plain.layers)):
            x = self.linear(f"layers.{layer}", x)
            if plain.batch_norm:
                images = batch.images if batch else 0
                x = self._batch_norm(f"norms.{layer}", x, columns, shares, images)
            x = self.activate(x)

        usual, exceptions = x.split([len(self._is_node), exception_node.shape[2]], dim=2)
        of_exceptions = (exceptions * present).unflatten(2, (-1, slots)).sum(2)
        x = torch.baddbmm(of_exceptions, usual, columns.is_usual.mT.to(x.dtype))
        x = x / self._pooling_divisor  # [members, width, slots]

        for layer in range(len(plain.classifier.hidden)):
            x = self.activate(self.linear(f"classifier.hidden.{layer}", x))
        return self.target.margins(self.linear("classifier.head", x))

    def _find_columns(self, present: Tensor, exception_node: Tensor, slots: int) -> "_Columns":
        """Look each node up among each slot's exceptions, which are in the order of their nodes."""
        usual_columns = len(self._is_node)
        listed = torch.where(present > 0, exception_node, usual_columns)
        by_slot = listed.view(self.members, -1, slots).mT.contiguous()
        nodes = torch.arange(usual_columns, device=listed.device).repeat(self.members, slots, 1)
        rank = torch.searchsorted(by_slot, nodes).clamp_(max=by_slot.shape[2] - 1)
        is_exception = by_slot.gather(2, rank) == nodes
        return _Columns(
            node=torch.cat([self._usual_node, exception_node], dim=2),
            exception=rank * slots + torch.arange(slots, device=listed.device)[:, None],
            is_exception=is_exception,
            is_usual=~is_exception & (self._is_node > 0),
        )

    def _column_shares(self, present: Tensor, columns: "_Columns", batch: Batch) -> Tensor:
        """Return `[members, 1, columns]`: the share of the batch's images that have each column."""
        by_slot = present.view(self.members, -1, batch.shares.shape[2])
        exceptions = (by_slot * batch.shares).view_as(present)
        usual = (columns.is_usual * batch.shares.mT).sum(1, keepdim=True)
        return torch.cat([usual, exceptions], dim=2)

    def _batch_norm(
        self, name: str, x: Tensor, columns: "_Columns", shares: Tensor | None, images: int
    ) -> Tensor:
        """Normalise `[members, width, columns]` by node, over the images and the units.

        Without `shares`, it uses the running statistics.
        """
        weight, bias, running_mean, running_variance = (
            self.weights[f"{name}.{part}"].unsqueeze(1)
            for part in ("weight", "bias", "running_mean", "running_var")
        )

        def mean_by_node(values: Tensor, shares: Tensor) -> Tensor:
            weighted = values.sum(1, keepdim=True) * (shares / x.shape[1])
            sums: Tensor = _SumByNode.apply(weighted, columns, weight.shape[2])
            return sums

        def spread(by_node: Tensor) -> Tensor:
            spread: Tensor = _Spread.apply(by_node, columns)
            return spread

        if shares is None:
            centred = x - spread(running_mean)
            variance = running_variance
        else:
            mean = mean_by_node(x, shares)
            centred = x - spread(mean)
            variance = mean_by_node(centred * centred, shares)
            count = images * x.shape[1]
            update_running(running_mean, mean.detach())
            update_running(running_variance, variance.detach() * (count / (count - 1)))

        scale = weight / (variance + BATCH_NORM_EPS).sqrt()
        return centred * spread(scale) + spread(bias)


class _Columns(NamedTuple):
    """Which columns a batch's nodes have. All but `node` are `[members, slots, usual columns]`.

    A sum by node reads through `exception`. Scattering would be shorter, but in a fixed order a GPU
    needs a sort and several launches for that, and for the gradient of each `gather` too.
    """

    node: Tensor
    """`[members, 1, columns]`"""
    exception: Tensor
    """The place among the exceptions, where `is_exception`."""
    is_exception: Tensor
    is_usual: Tensor

    def sum_by_node(self, values: Tensor, nodes: int) -> Tensor:
        """Map `[members, 1, columns]` to `[members, 1, nodes]`."""
        usual, exceptions = values.tensor_split([self.exception.shape[2]], dim=2)
        by_slot = exceptions.expand(-1, self.exception.shape[1], -1).gather(2, self.exception)
        return (usual + (by_slot * self.is_exception).sum(1, keepdim=True))[..., :nodes]


class _SumByNode(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, columns: _Columns, nodes: int) -> Tensor:
        context.columns = columns
        return columns.sum_by_node(values, nodes).contiguous()

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return grads[0].gather(2, context.columns.node), None, None


class _Spread(torch.autograd.Function):
    """Gives each column its node's value. The columns that are padding have no gradient."""

    @staticmethod
    def forward(context: Any, by_node: Tensor, columns: _Columns) -> Tensor:
        context.columns, context.nodes = columns, by_node.shape[2]
        return by_node.gather(2, columns.node)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return context.columns.sum_by_node(grads[0], context.nodes), None


def _medians(table: SparseTable) -> Floats:
    """Return each column's lower median. It is the empty image's value, unless few rows have it."""
    medians = table.empty.flatten()
    exceptions = np.bincount(table.columns, minlength=len(medians))
    for column in np.flatnonzero(2 * exceptions >= len(table)):
        absent = np.full(len(table) - exceptions[column], medians[column])
        values = np.concatenate([table.values[table.columns == column], absent])
        medians[column] = np.quantile(values, 0.5, method="lower")
    return medians.reshape(table.empty.shape)
