"""One epoch's batches for the members of a stacked pack.

A batch is padded to a multiple of the vector length. A *slot* is a position in a padded batch: it
holds an image, or it is empty and has no weight in the loss.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models import randomness
from privtune.models.backends.stacked.stack import pad
from privtune.models.config import Run
from privtune.models.inputs.features import Split
from privtune.models.training.protocol import epoch_order

_K = TypeVar("_K", bound=Hashable)


@dataclass(slots=True)
class Batch:
    """One step of an `Epoch`."""

    images: int
    part: Callable[[str], Tensor]
    """Returns the tensor behind the property of that name."""

    @property
    def rows(self) -> Tensor:
        """`[members or 1, slots]`: positions in `Inputs.rows`."""
        return self.part("rows")

    @property
    def loss_weights(self) -> Tensor:
        """`[members, *Target.shape, slots]`: each slot's weight in the mean loss of the batch."""
        return self.part("loss_weights")

    @property
    def positive_weights(self) -> Tensor:
        """The part of `loss_weights` that is positive: see `LossTable`."""
        return self.part("positive_weights")

    @property
    def shares(self) -> Tensor:
        """`[members, 1, slots]`: each slot's share of the batch's images."""
        return self.part("shares")

    @property
    def dropout_keys(self) -> Tensor:
        """`[members, 1, slots]`: each slot's key for `randomness.dropout_mask`."""
        return self.part("dropout_keys")


class Epoch:
    """The batches of every member, on the device.

    Args:
        slot_multiple: each batch is padded to a multiple of this.
        like: a tensor with the device and the dtype to train in.

    Attributes:
        loss_weights, positive_weights: as in `Batch`, for all batches end to end.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        epoch: int,
        split: Split,
        target: Target,
        slot_multiple: int,
        like: Tensor,
    ) -> None:
        self._like = like
        self._seeds = [run.seed for run in runs]
        run_by_seed = {run.seed: run for run in runs}
        self._by_seed = {
            seed: _SeedBatches(run, epoch, split, slot_multiple)
            for seed, run in run_by_seed.items()
        }

        # All members have one batch size, so their batches differ only in the order of the images.
        first = self._by_seed[runs[0].seed]
        self._batch_slots: list[int] = first.batch_slots.tolist()
        self._batch_images: list[int] = first.batch_images.tolist()
        losses = [(run.seed, run.config.weighted_loss, run.config.label_smoothing) for run in runs]
        self.loss_weights, self.positive_weights = self._stack_on_device(
            losses, lambda key: self._by_seed[key[0]].loss_weights(target, *key[1:])
        ).unbind(1)

    def __len__(self) -> int:
        return len(self._batch_slots)

    def __iter__(self) -> Iterator[Batch]:
        # One seed needs one copy of the inputs, which the products then broadcast.
        seeds = self._seeds if len(self._by_seed) > 1 else self._seeds[:1]
        rows = self._stack_on_device(seeds, lambda seed: self._by_seed[seed].rows)
        self._parts = {
            "rows": self._split(rows),
            "loss_weights": self._split(self.loss_weights),
            "positive_weights": self._split(self.positive_weights),
        }
        for step, images in enumerate(self._batch_images):
            yield Batch(images, partial(self._part, step))

    def _part(self, step: int, name: str) -> Tensor:
        if name not in self._parts:  # only batch norm and dropout need these
            make = {"shares": _SeedBatches.shares, "dropout_keys": _SeedBatches.dropout_keys}[name]
            whole = self._stack_on_device(self._seeds, lambda seed: make(self._by_seed[seed]))
            self._parts[name] = self._split(whole[:, None])
        return self._parts[name][step]

    def _split(self, tensor: Tensor) -> Sequence[Tensor]:
        return tensor.split_with_sizes(self._batch_slots, dim=-1)

    def _stack_on_device(self, keys: Sequence[_K], make: Callable[[_K], NDArray[Any]]) -> Tensor:
        """Stack `make(key)` for each key. Equal keys are computed and sent to the device once."""
        positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
        made = torch.from_numpy(np.stack([make(key) for key in positions]))
        made = made.to(self._like) if made.is_floating_point() else made.to(self._like.device)
        return made[[positions[key] for key in keys]]


class _SeedBatches:
    """One seed's padded batches, laid end to end. The methods return a value for each slot."""

    def __init__(self, run: Run, epoch: int, split: Split, slot_multiple: int) -> None:
        self._seed = run.seed
        self._epoch = epoch
        self._split = split
        order = epoch_order(run, epoch, len(split.labels))
        self._labels = split.labels[order]

        # Each image has a batch, and a slot that counts from the start of the epoch.
        self._batch, position = np.divmod(np.arange(len(order)), run.config.batch_size)
        self.batch_images = np.bincount(self._batch)
        self.batch_slots = pad(self.batch_images, slot_multiple)
        self._slot = self._batch * self.batch_slots[0] + position

        rows = split.rows[order]
        self.rows = self._by_slot(rows, padding=rows[0])

    def loss_weights(self, target: Target, weighted: bool, smoothing: float) -> NDArray[np.float64]:
        """Return `[2, ..., slots]`: a slot's share of its batch's loss, and its positive part."""
        table = target.loss_table(self._labels, self._split.labels, weighted, smoothing)
        batch_weights = np.bincount(self._batch, table.weights)[self._batch]
        negative, positive = table.negative.T / batch_weights, table.positive.T / batch_weights
        return np.stack([self._by_slot(negative + positive), self._by_slot(positive)])

    def shares(self) -> NDArray[Any]:
        return self._by_slot(1 / self.batch_images[self._batch])

    def dropout_keys(self) -> NDArray[np.int32]:
        return self._by_slot(randomness.image_keys(self._seed, self._epoch, len(self._slot)))

    def _by_slot(self, values: NDArray[Any], padding: int = 0) -> NDArray[Any]:
        slots = np.full((*values.shape[:-1], self.batch_slots.sum()), padding, values.dtype)
        slots[..., self._slot] = values
        return slots
