"""GA-MLP over a `Stack`, on the few nodes that are not at their usual value."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from privtune.models.config import Run
from privtune.models.inputs.examples import Floats
from privtune.models.stacked.autograd_net import AutogradNet
from privtune.models.stacked.layers import BATCH_NORM_EPS, BATCH_NORM_MOMENTUM
from privtune.models.stacked.stack import Stack, pad
from privtune.models.training.batches import Batch

if TYPE_CHECKING:
    from privtune.models.families.ga_mlp import GAMLP


class StackedGAMLP(AutogradNet):
    """A node's output depends on its own value alone, and nearly all nodes of an image are absent.

    So the layers run on *columns*: each node once at its usual value, and then each image's
    exceptions. An image's sum is the usual sum, corrected for its exceptions. Every image has
    room for as many as the fullest one, so no shape depends on the batch.
    """

    def __init__(self, stack: Stack, runs: Sequence[Run], usual: Tensor) -> None:
        super().__init__(stack, runs)
        self._config = cast("GAMLP", runs[0].config)
        self._nodes, self._features = usual.shape
        positions = torch.arange(pad(self._nodes, self.slot_multiple), device=usual.device)
        self._usual_node = (positions % self._nodes).expand(self.members, 1, -1)
        self._is_node = (positions < self._nodes).to(usual.dtype)
        self._usual = usual[positions % self._nodes].T.expand(self.members, -1, -1)
        averaged = [cast("GAMLP", run.config).pooling == "mean" for run in runs]
        self._divisor = usual.new_tensor([[[self._nodes if mean else 1]] for mean in averaged])

    @staticmethod
    def lay_out(rows: Floats) -> tuple[Floats, ...]:
        """Return `[rows, (present, node, *features) × room]`, and the usual `[nodes, features]`."""
        usual = np.quantile(rows, 0.5, axis=0, method="lower")
        differs = (rows != usual).any(axis=2)
        node = np.argsort(~differs, kind="stable")[:, : max(1, differs.sum(axis=1).max())]
        values = np.take_along_axis(rows, node[..., None], axis=1).transpose(2, 0, 1)
        table = np.hstack([np.take_along_axis(differs, node, axis=1), node, *values])
        return table.astype(np.float32), usual

    def margins(self, x: Tensor, batch: Batch | None) -> Tensor:
        config, slots = self._config, x.shape[2]
        x = x.reshape(self.members, 2 + self._features, -1)
        present, exception = x[:, :1], x[:, 1:2].long()
        node = torch.cat([self._usual_node, exception], dim=2)
        x = torch.cat([self._usual, x[:, 2:]], dim=2)
        shares = self._shares(present, exception, batch) if batch and config.batch_norm else None

        if config.transform:
            parts = (self.linear(f"transforms.{at}", x[:, at : at + 1]) for at in range(x.shape[1]))
            x = torch.cat(list(parts), dim=1).relu_()
        for layer in range(config.depth):
            x = self.linear(f"layers.{layer}", x)
            if config.batch_norm:
                x = self._norm(f"norms.{layer}", x, node, shares, batch.images if batch else 0)
            x = x.relu_()

        usual, unusual = x.split([len(self._is_node), exception.shape[2]], dim=2)
        change = (unusual - usual.gather(2, exception.expand_as(unusual))) * present
        x = change.unflatten(2, (-1, slots)).sum(2) + (usual * self._is_node).sum(2, keepdim=True)
        x = x / self._divisor
        for layer in range(2):
            x = self.linear(f"classifier.hidden.{layer}", x).relu_()
        negative, positive = self.linear("classifier.head", x).unbind(1)
        return positive - negative

    def _shares(self, present: Tensor, exception: Tensor, batch: Batch) -> Tensor:
        """Return the share of the batch's images in which each column is its node's value."""
        unusual = (present.view(self.members, -1, batch.share.shape[2]) * batch.share).view_as(
            present
        )
        usual = self._is_node.expand(self.members, 1, -1).scatter_add(2, exception, -unusual)
        return torch.cat([usual.clamp_(min=0), unusual], dim=2)

    def _norm(
        self, name: str, x: Tensor, node: Tensor, shares: Tensor | None, images: int
    ) -> Tensor:
        """Batch norm over the node axis: a node's moments are over the images and the units."""
        weight, bias, running_mean, running_variance = (
            self.weights[f"{name}.{part}"].unsqueeze(1)
            for part in ("weight", "bias", "running_mean", "running_var")
        )

        def by_node(values: Tensor, shares: Tensor) -> Tensor:
            weighted = values.sum(1, keepdim=True) * (shares / x.shape[1])
            return torch.zeros_like(running_mean).scatter_add(2, node, weighted)

        mean = running_mean if shares is None else by_node(x, shares)
        centred = x - mean.gather(2, node)
        variance = running_variance if shares is None else by_node(centred * centred, shares)
        if shares is not None:
            count = images * x.shape[1]
            unbiased = variance.detach() * (count / (count - 1))
            for running, value in ((running_mean, mean.detach()), (running_variance, unbiased)):
                running.mul_(1 - BATCH_NORM_MOMENTUM).add_(value * BATCH_NORM_MOMENTUM)
        scale = weight / (variance + BATCH_NORM_EPS).sqrt()
        return centred * scale.gather(2, node) + bias.gather(2, node)
