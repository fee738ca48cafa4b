"""Features for the models that train on photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.dataset import Photos
from privtune.models.inputs.decoding import PhotoRows
from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.features import Features, State, needs

LARGEST_CACHED_SIZE = 128
"""Squares of up to this many pixels a side stay in memory. Larger ones are decoded each time."""

_NEEDED_FOR_BACKBONE = {
    None: "pixels",
    "scenes": "pixels with a scene model",
    "regions": "pixels with a region model",
    "image": "pixels with an image model",
}


def lacking_pixels(examples: Examples, backbone: str | None) -> str | None:
    """Say why the photos, or the network to fine-tune on them, are not at hand."""
    if examples.photos is None or (backbone and backbone not in examples.backbones):
        return needs(_NEEDED_FOR_BACKBONE[backbone])
    if missing := examples.photos.missing():
        return f"{missing} is gone: run `privtune extract` again where the photos are now"
    return None


@dataclass(frozen=True)
class PixelFeatures(Features):
    """Each photo squashed to a square, `[3, size, size]` in 0 to 255."""

    size: int
    backbone: str | None = None

    @property
    def backbones(self) -> tuple[str, ...]:
        return (self.backbone,) if self.backbone else ()

    @property
    def reads_pixels(self) -> bool:
        return True

    def lacking(self, examples: Examples) -> str | None:
        return lacking_pixels(examples, self.backbone)

    def fit(self, examples: Examples) -> "PixelEncoder":
        return self.restore({}, examples.backbones)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "PixelEncoder":
        return PixelEncoder(self.size, backbones[self.backbone] if self.backbone else None)


@dataclass(frozen=True, eq=False)
class PixelEncoder:
    size: int
    backbone: Backbone | None

    def encode(self, examples: Examples) -> tuple["SquarePhotos", Indices]:
        assert examples.photos is not None, "`lacking` rules this out"
        return SquarePhotos(examples.photos, self.size), np.arange(len(examples.labels))

    def state(self) -> State:
        return {}


class SquarePhotos(PhotoRows[NDArray[np.uint8]]):
    """Loads `[rows, 3, size, size]` when it is indexed."""

    def __init__(self, photos: Photos, size: int) -> None:
        self._photos = photos
        self._size = size
        self._cached: dict[int, NDArray[np.uint8]] = {}

    def must_decode(self, rows: Indices) -> bool:
        return any(image not in self._cached for image in rows.tolist())

    def load(self, image: int) -> NDArray[np.uint8]:
        if image in self._cached:
            return self._cached[image]
        square = self._photos.pixels(image, self._size, [None])
        if self._size <= LARGEST_CACHED_SIZE:
            self._cached[image] = square
        return square

    def join(self, loaded: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        return np.concatenate(loaded)
