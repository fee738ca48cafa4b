"""A dataset in memory: images with their labels, splits, detected entities and vectors."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError

SPLITS = ("train", "val", "test")
SCENES = "scenes"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Detections:
    """A row per detected instance, by image, then entity, then falling confidence."""

    image: NDArray[np.int32]
    """Positions in `Dataset.images`."""
    entity: NDArray[np.int32]
    """Positions in `Dataset.entities`."""
    confidence: Floats | None = None
    box: Floats | None = None
    """Left, top, width and height, in pixels of the upright photo."""

    @classmethod
    def ordered(cls, image: Any, entity: Any, confidence: Any = None, box: Any = None) -> Self:
        """Build from array-likes in any order, so that the order never shows in a result."""
        image, entity = np.asarray(image, np.int32), np.asarray(entity, np.int32)
        if confidence is None:
            order = np.lexsort((entity, image))
            return cls(image[order], entity[order])
        confidence = np.asarray(confidence, np.float32)
        order = np.lexsort((-confidence, entity, image))
        box = None if box is None else np.asarray(box, np.float32).reshape(-1, 4)[order]
        return cls(image[order], entity[order], confidence[order], box)


@dataclass(frozen=True)
class Photos:
    """The way back to each image's pixels."""

    root: str
    files: Sequence[str]
    """Relative to `root`."""
    digests: Sequence[str]
    """The SHA-256 of each file."""

    def missing(self) -> str | None:
        """Return a file that is no longer there, if any."""
        return self._missing

    @cached_property
    def _missing(self) -> str | None:
        paths = (Path(self.root, file) for file in self.files)
        return next((str(path) for path in paths if not path.is_file()), None)

    def pixels(self, image: int, size: int, boxes: Sequence[Floats | None]) -> NDArray[np.uint8]:
        """Return `[boxes, 3, size, size]`: squashed parts of an image. No box is all of it."""
        from privtune.features.extraction.decoding import decode, square

        data = (path := Path(self.root, self.files[image])).read_bytes()
        if hashlib.sha256(data).hexdigest() != self.digests[image]:
            raise InputError(f"{path}: changed since the dataset was made. Extract it again.")
        photo = decode(data)
        squares = np.array([square(photo, size, box) for box in boxes], np.uint8)
        return np.ascontiguousarray(squares.reshape(-1, size, size, 3).transpose(0, 3, 1, 2))


@dataclass(frozen=True)
class Vectors:
    """A float32 matrix that is read in blocks of rows, so that it need not fit in memory."""

    width: int
    blocks: Callable[[], Iterator[Floats]]

    @classmethod
    def of(cls, matrix: NDArray[Any]) -> Self:
        return cls(matrix.shape[1], lambda: iter([matrix.astype(np.float32, copy=False)]))

    def array(self) -> Floats:
        return np.concatenate([np.empty((0, self.width), np.float32), *self.blocks()])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images described by what is in them. Get one from `open_dataset` or `import_tables`.

    The public attributes are `name`, `images`, `classes`, `entities`, `scenes`, `synthetic`,
    `provenance` and `fingerprint`.
    """

    name: str
    images: Sequence[str]
    classes: tuple[str, str] | None
    """The negative class, then the positive one. Without them, `labels` and `splits` are -1."""
    labels: NDArray[np.int8]
    """Positions in `classes`."""
    splits: NDArray[np.int8]
    """Positions in `SPLITS`."""
    entities: Sequence[str]
    detections: Detections
    scenes: Sequence[str] = ()
    vectors: Mapping[str, Vectors] = field(default_factory=dict)
    """Matrices with a row per image, but for `regions`, which has one per detection. `scenes` has
    a column per name in `scenes`."""
    photos: Photos | None = None
    synthetic: bool = False
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How the features were made."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content. The name, the provenance and the file layout play no part."""
        text: list[object] = [self.images, self.classes, self.entities, self.scenes, self.synthetic]
        text += [self.photos.digests] if self.photos else []
        digest = hashlib.sha256(json.dumps(text).encode())
        columns = {"labels": self.labels, "splits": self.splits, **vars(self.detections)}
        for name, column in columns.items():
            if column is not None:
                digest.update(f"{name}:{len(column)}".encode())
                digest.update(column.tobytes())
        for name, vectors in sorted(self.vectors.items()):
            digest.update(f"{name}:{vectors.width}".encode())
            for block in vectors.blocks():
                digest.update(block.tobytes())
        return digest.hexdigest()[:16]

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name!r}{' (synthetic)' * self.synthetic}: {len(self.images):,} "
            f"images, {len(self.entities):,} entities, {len(self.scenes):,} scenes>"
        )


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the second and later uses of a name, so that it can serve as a vocabulary."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered
