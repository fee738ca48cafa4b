"""All that is random in a run, as functions of its seed. None of it keeps state.

A run can therefore stop after any epoch and go on in another pack, with the same numbers.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Each purpose has a stream of its own, so that no two of them draw the same numbers from a seed.
_ORDER, _IMAGES, _UNITS, _TORCH, _FIXED = range(5)

HASH_FACTORS = 0x2C1B3C6D, 0x297A2D39
HASH_SHIFT = 15
"""The constants of the hash behind dropout, which the compiled forms compute too."""


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's generators for the block, and give the caller's state back after it."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def epoch_seed(seed: int, epoch: int) -> int:
    """Return the seed of torch's generators in one epoch of a module that trains on its own."""
    return int(np.random.default_rng([seed, _TORCH, epoch]).integers(2**62))


def batch_order(seed: int, epoch: int, images: int) -> NDArray[np.int64]:
    """Return the order of the training images in an epoch."""
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(images)


def image_keys(seed: int, epoch: int, images: int) -> NDArray[np.int32]:
    """Return a dropout key for each position in an epoch's order."""
    return _random_keys([seed, _IMAGES, epoch], images)


def unit_keys(seed: int, layer: int, units: int) -> NDArray[np.int32]:
    """Return a dropout key for each unit of a model's dropout layer number `layer`."""
    return _random_keys([seed, _UNITS, layer], units)


def dropout_threshold(probability: float) -> int:
    """Return the 32-bit integer below which a hash falls with `probability`."""
    return int(probability * 2**32) - 2**31


def dropout_mask(images: Tensor, units: Tensor, threshold: Tensor | int) -> Tensor:
    """Return True where dropout keeps a unit for an image. The int32 arguments broadcast.

    A hash of the two keys replaces a generator per member: one pass serves a whole pack, and
    every device gets the same mask.
    """
    return _hash(images, units) >= threshold


def float_keys(count: int) -> NDArray[np.float32]:
    """Return a fixed key for each image, as a whole number that a float32 input holds exactly."""
    return (_random_keys([_FIXED], count) >> 8).astype(np.float32)


def salts(count: int) -> Tensor:
    """Draw keys like `float_keys` from torch's generator, for a module to keep as a buffer."""
    return torch.randint(2**23, (count,)).float()


def uniform(keys: Tensor, salts: Tensor) -> Tensor:
    """Return a number in [0, 1) that is always the same for a key and a salt. They broadcast."""
    signed_24_bits = _hash(keys.int(), salts.int()) >> 8
    return signed_24_bits.to(keys.dtype) / 2**24 + 0.5


def _hash(one: Tensor, other: Tensor) -> Tensor:
    mixed = (one ^ other).mul_(HASH_FACTORS[0])
    mixed ^= mixed >> HASH_SHIFT
    return mixed.mul_(HASH_FACTORS[1])


def _random_keys(entropy: list[int], count: int) -> NDArray[np.int32]:
    return np.random.default_rng(entropy).integers(-(2**31), 2**31, count, np.int32)
