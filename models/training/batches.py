"""One epoch's batches for the members of a pack."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privtune.models import randomness
from privtune.models.config import Run
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Split
from privtune.models.training.protocol import class_weights

_K = TypeVar("_K", bound=Hashable)


def epoch_order(run: Run, epoch: int, images: int) -> Indices:
    """Return the training images in an epoch's order, less a last batch that is too small."""
    order = randomness.batch_order(run.seed, epoch, images)
    last = images % run.config.batch_size
    return order[: images - last] if last < run.config.smallest_batch else order


class _Order:
    """One seed's batches, laid end to end in slots. Each is padded with empty slots."""

    def __init__(self, run: Run, epoch: int, split: Split, multiple: int) -> None:
        self._seed, self._epoch, self._split = run.seed, epoch, split
        order = epoch_order(run, epoch, len(split.labels))
        rows, self._labels = split.rows[order], split.labels[order]
        self._batch, position = np.divmod(np.arange(len(order)), run.config.batch_size)
        self.images = np.bincount(self._batch)
        self.sizes = -(-self.images // multiple) * multiple
        self._slot = self._batch * self.sizes[0] + position
        self.rows = self._by_slot(rows, rows[0])

    def loss_weights(self, weighted: bool) -> NDArray[np.float64]:
        """Return `[2, slots]`: a slot's share of its batch's loss, and the positive part of it."""
        weights = np.take(class_weights(self._split.labels, weighted), self._labels)
        weights /= np.bincount(self._batch, weights)[self._batch]
        return np.stack([self._by_slot(weights), self._by_slot(weights * self._labels)])

    def shares(self) -> NDArray[Any]:
        return self._by_slot(1 / self.images[self._batch])

    def keys(self) -> NDArray[np.int32]:
        return self._by_slot(randomness.image_keys(self._seed, self._epoch, len(self._slot)))

    def _by_slot(self, values: NDArray[Any], padding: int = 0) -> NDArray[Any]:
        slots = np.full(self.sizes.sum(), padding, values.dtype)
        slots[self._slot] = values
        return slots


class Epoch:
    """The batches of every member, on the device. Each tensor is `[members, slots]`.

    Attributes:
        mass: a slot's weight in the mean loss of its batch.
        target: the part of `mass` that belongs to the positive class.
    """

    def __init__(
        self, runs: Sequence[Run], epoch: int, split: Split, multiple: int, like: Tensor
    ) -> None:
        self._like = like
        self._seeds = [run.seed for run in runs]
        by_seed = {run.seed: run for run in runs}
        self._orders = {seed: _Order(run, epoch, split, multiple) for seed, run in by_seed.items()}
        first = self._orders[runs[0].seed]
        self._sizes: list[int] = first.sizes.tolist()
        self._images: list[int] = first.images.tolist()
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
        parts = {"rows": rows, "mass": self.mass, "target": self.target}
        self._parts = {name: self._split(tensor) for name, tensor in parts.items()}
        for step, images in enumerate(self._images):
            yield Batch(images, partial(self._part, step))

    def _part(self, step: int, name: str) -> Tensor:
        if name not in self._parts:  # few nets need these
            make = {"share": _Order.shares, "keys": _Order.keys}[name]
            whole = self._gather(self._seeds, lambda seed: make(self._orders[seed]))
            self._parts[name] = self._split(whole[:, None])
        return self._parts[name][step]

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
    """One step of an `Epoch`."""

    images: int
    part: Callable[[str], Tensor]

    @property
    def rows(self) -> Tensor:
        """`[members or 1, slots]`: positions in `Inputs.rows`."""
        return self.part("rows")

    @property
    def mass(self) -> Tensor:
        return self.part("mass")

    @property
    def target(self) -> Tensor:
        return self.part("target")

    @property
    def share(self) -> Tensor:
        """`[members, 1, slots]`: each slot's share of the batch's images."""
        return self.part("share")

    @property
    def keys(self) -> Tensor:
        """`[members, 1, slots]`: each slot's dropout key."""
        return self.part("keys")
