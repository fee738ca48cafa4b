"""One epoch's batches for the members of a pack."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privtune.models import randomness
from privtune.models.config import Run, Stacking
from privtune.models.examples import Indices
from privtune.models.inputs import Split
from privtune.models.protocol import class_weights
from privtune.models.stack import pad

_K = TypeVar("_K", bound=Hashable)


def epoch_order(run: Run, epoch: int, images: int) -> Indices:
    """Return the training images in an epoch's order, less a last batch that is too small."""
    order = randomness.batch_order(run.seed, epoch, images)
    last = images % run.config.batch_size
    return order[: images - last] if last < run.config.smallest_batch else order


class _Order:
    """One seed's batches, laid end to end in slots.

    A slot holds one image or, where rows are merged, all the images of its batch that have one
    input row. Each batch is padded with slots that hold none.
    """

    def __init__(self, run: Run, epoch: int, split: Split, stacking: Stacking) -> None:
        self._seed, self._epoch, self._split = run.seed, epoch, split
        order = epoch_order(run, epoch, len(split.labels))
        rows, self._labels = split.rows[order], split.labels[order]
        position = np.arange(len(order))
        self._batch = position // run.config.batch_size
        self.images = np.bincount(self._batch)

        filled = self.images
        if stacking.merge:
            span = int(rows.max()) + 1
            distinct, position = np.unique(self._batch * span + rows, return_inverse=True)
            filled = np.bincount(distinct // span)
        self.sizes = np.array([pad(size, stacking.net.slot_multiple) for size in filled.tolist()])
        padding = self.sizes - filled
        self._slot = position + (np.cumsum(padding) - padding)[self._batch]
        self.rows = np.full(self.sizes.sum(), rows[0])
        self.rows[self._slot] = rows

    def loss_weights(self, weighted: bool) -> NDArray[np.float64]:
        """Return `[2, slots]`: a slot's share of its batch's loss, and the positive part of it."""
        weights = np.take(class_weights(self._split.labels, weighted), self._labels)
        weights /= np.bincount(self._batch, weights)[self._batch]
        return np.stack([self._by_slot(weights), self._by_slot(weights * self._labels)])

    def shares(self) -> NDArray[Any]:
        return self._by_slot(1 / self.images[self._batch])

    def keys(self) -> NDArray[np.int32]:
        keys = np.zeros(len(self.rows), np.int32)
        keys[self._slot] = randomness.image_keys(self._seed, self._epoch, len(self._slot))
        return keys

    def _by_slot(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self._slot, values, len(self.rows))


class Epoch:
    """The batches of every member. Each tensor is `[members, slots]`, batch after batch.

    Attributes:
        mass: a slot's weight in the mean loss of its batch.
        target: the part of `mass` that belongs to the positive class.
    """

    def __init__(
        self, runs: Sequence[Run], epoch: int, split: Split, stacking: Stacking, like: Tensor
    ) -> None:
        self._like = like
        self._seeds = [run.seed for run in runs]
        by_seed = {run.seed: run for run in runs}
        assert not stacking.merge or len(by_seed) == 1, (
            "merged batches differ in size from seed to seed"
        )
        self._orders = {seed: _Order(run, epoch, split, stacking) for seed, run in by_seed.items()}
        first = self._orders[runs[0].seed]
        self._sizes: list[int] = first.sizes.tolist()
        self.images: list[int] = first.images.tolist()
        self.mass, self.target = self._gather(
            [(run.seed, run.config.weighted_loss) for run in runs],
            lambda key: self._orders[key[0]].loss_weights(key[1]),
        ).unbind(1)

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator["Batch"]:
        # One seed needs one copy of the inputs, which the products then broadcast.
        seeds = self._seeds if len(self._orders) > 1 else self._seeds[:1]
        rows = self._gather(seeds, lambda seed: self._orders[seed].rows)
        for step, parts in enumerate(
            zip(*map(self._split, (rows, self.mass, self.target)), strict=True)
        ):
            yield Batch(self, step, *parts)

    @cached_property
    def shares(self) -> Sequence[Tensor]:
        return self._split(self._gather(self._seeds, lambda s: self._orders[s].shares())[:, None])

    @cached_property
    def keys(self) -> Sequence[Tensor]:
        return self._split(self._gather(self._seeds, lambda s: self._orders[s].keys())[:, None])

    def _split(self, tensor: Tensor) -> Sequence[Tensor]:
        return tensor.split_with_sizes(self._sizes, dim=-1)

    def _gather(self, keys: Sequence[_K], make: Callable[[_K], NDArray[Any]]) -> Tensor:
        """Return `make(key)` for each key, computed and sent to the device once per value."""
        positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
        made = torch.from_numpy(np.stack([make(key) for key in positions]))
        made = made.to(self._like) if made.is_floating_point() else made.to(self._like.device)
        return made[[positions[key] for key in keys]]


@dataclass(slots=True)
class Batch:
    """One step of an `Epoch`. `rows` is `[members or 1, slots]` positions in `Inputs.rows`."""

    epoch: Epoch
    step: int
    rows: Tensor
    mass: Tensor
    target: Tensor

    @property
    def images(self) -> int:
        return self.epoch.images[self.step]

    @property
    def share(self) -> Tensor:
        """`[members, 1, slots]`: each slot's share of the batch's images."""
        return self.epoch.shares[self.step]

    @property
    def keys(self) -> Tensor:
        """`[members, 1, slots]`: each slot's dropout key."""
        return self.epoch.keys[self.step]
