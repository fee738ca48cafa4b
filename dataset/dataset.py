"""A dataset in memory: images with their labels, splits, detected entities and vectors."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.assignments import TEST, Assignments, draw_folds
from privtune.dataset.target import LABEL_SEPARATOR, Target

if TYPE_CHECKING:
    from PIL.Image import Image

ENTITIES = "entities"
SCENES = "scenes"
TAGS = "tags"
CONCEPTS = "concepts"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Detections:
    """A row per detected instance, sorted by image, then entity, then falling confidence."""

    image: NDArray[np.int32]
    """Positions in `Dataset.images`."""
    entity: NDArray[np.int32]
    """Positions in `Dataset.entities`."""
    confidence: Floats | None = None
    box: Floats | None = None
    """`[detections, 4]`: left, top, width and height, in the units of `Dataset.sizes`."""

    @classmethod
    def ordered(cls, image: Any, entity: Any, confidence: Any = None, box: Any = None) -> Self:
        """Sort columns that come in any order, so that their order never affects a result."""
        image = np.asarray(image, np.int32)
        entity = np.asarray(entity, np.int32)
        confidence = None if confidence is None else np.asarray(confidence, np.float32)
        box = None if box is None else np.asarray(box, np.float32).reshape(-1, 4)
        order = cls.order(image, entity, confidence)
        columns: list[Any] = [image, entity, confidence, box]
        return cls(*(None if column is None else column[order] for column in columns))  # type: ignore[arg-type]

    @staticmethod
    def order(image: Any, entity: Any, confidence: Any = None) -> NDArray[np.intp]:
        """Return the rows in the order that `ordered` gives them. Ties stay as they come."""
        falling = () if confidence is None else (-np.asarray(confidence, np.float32),)
        return np.lexsort((*falling, entity, image))


@dataclass(frozen=True, eq=False)
class Relations:
    """A row for each relation between two objects of one image, sorted, with no row twice."""

    subject: NDArray[np.int32]
    object: NDArray[np.int32]
    """Both are positions in `Dataset.detections`."""
    names: Sequence[str] = ()
    kind: NDArray[np.int32] | None = None
    """Positions in `names`."""
    weight: Floats | None = None

    @classmethod
    def ordered(cls, subject: Any, object_: Any, kinds: Any = None, weight: Any = None) -> Self:
        """Sort columns that come in any order. The `kinds` are names."""
        subject, object_ = np.asarray(subject, np.int32), np.asarray(object_, np.int32)
        names, kind = np.unique(
            [""] * len(subject) if kinds is None else kinds, return_inverse=True
        )
        order = np.lexsort((kind, object_, subject))
        weight = None if weight is None else np.asarray(weight, np.float32)[order]
        if kinds is None:
            return cls(subject[order], object_[order], weight=weight)
        return cls(
            subject[order], object_[order], names.tolist(), kind[order].astype(np.int32), weight
        )

    def among(self, is_kept: NDArray[np.bool_]) -> "Relations":
        """Return the relations that are left if only some of the detections are kept."""
        rows = is_kept[self.subject] & is_kept[self.object]
        position = (np.cumsum(is_kept) - 1).astype(np.int32)
        kind, weight = (None if one is None else one[rows] for one in (self.kind, self.weight))
        ends = position[self.subject[rows]], position[self.object[rows]]
        return Relations(*ends, self.names, kind, weight)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Tagging:
    """A row for each word of each image, sorted by image and then word, with no row twice."""

    names: Sequence[str]
    """Every word that is attached to an image, in any split."""
    image: NDArray[np.int32]
    """Positions in `Dataset.images`."""
    tag: NDArray[np.int32]
    """Positions in `names`."""

    @classmethod
    def ordered(cls, names: Sequence[str], image: Any, tag: Any) -> Self:
        """Sort columns that come in any order, and drop the repeats."""
        pairs = np.unique(np.asarray(image, np.int64) << 32 | np.asarray(tag, np.int64))
        return cls(names, (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32))


@dataclass(frozen=True)
class Photos:
    """Where each image's file is, for the models that train on pixels."""

    root: str
    files: Sequence[str]
    """Each image's path below `root`."""
    digests: Sequence[str]
    """The SHA-256 of each file."""

    def missing(self) -> str | None:
        """Return a file that is no longer there, if any."""
        return self._first_missing_file

    @cached_property
    def _first_missing_file(self) -> str | None:
        paths = (Path(self.root, file) for file in self.files)
        return next((str(path) for path in paths if not path.is_file()), None)

    def pixels(self, image: int, size: int, boxes: Sequence[Floats | None]) -> NDArray[np.uint8]:
        """Return `[boxes, 3, size, size]`: parts of an image, each stretched to a square.

        A box of None stands for the whole image.
        """
        # Most searches read no pixels, so they need not load the image libraries.
        from privtune.dataset.decoding import resize_to_square

        photo = self.decoded(image)
        squares = np.array([resize_to_square(photo, size, box) for box in boxes], np.uint8)
        channels_first = squares.reshape(-1, size, size, 3).transpose(0, 3, 1, 2)
        return np.ascontiguousarray(channels_first)

    def decoded(self, image: int) -> "Image":
        from privtune.dataset.decoding import decode

        path = Path(self.root, self.files[image])
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.digests[image]:
            raise InputError(f"{path}: changed since the dataset was made. Extract it again.")
        return decode(data)


@dataclass(frozen=True)
class Vectors:
    """A float32 matrix that is read in blocks of rows, so that it need not fit in memory."""

    width: int
    blocks: Callable[[], Iterator[Floats]]
    """Each call reads the matrix from its start, in blocks of `[rows, width]`."""
    names: Sequence[str] = ()
    """What each column stands for, such as a scene. The columns of an embedding have no names."""

    @classmethod
    def of(cls, matrix: NDArray[Any], names: Sequence[str] = ()) -> Self:
        """Wrap a matrix that is already in memory."""
        return cls(matrix.shape[1], lambda: iter([matrix.astype(np.float32, copy=False)]), names)

    def select(self, columns: Sequence[int]) -> "Vectors":
        """Return some of the columns, in this order."""
        return Vectors(
            len(columns),
            lambda: (np.take(block, columns, axis=1) for block in self.blocks()),
            [self.names[column] for column in columns] if self.names else (),
        )

    def array(self) -> Floats:
        """Read the whole matrix, `[rows, width]`, into memory."""
        no_rows = np.empty((0, self.width), np.float32)
        return np.concatenate([no_rows, *self.blocks()])


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images described by what is in them. Get one from `open_dataset` or `import_tables`.

    The public attributes are `name`, `images`, `classes`, `multi_label`, `entities`, `scenes`,
    `tags`, `concepts`, `synthetic`, `provenance` and `fingerprint`.
    """

    name: str
    images: Sequence[str]
    classes: tuple[str, ...] | None
    """The classes, of two the negative one first, or the labels of a multi-label dataset. Without
    any, `labels` and `splits` are -1."""
    labels: NDArray[np.int8]
    """Positions in `classes` or, in a multi-label dataset, `[images, labels]` of 0 and 1."""
    splits: NDArray[np.int8]
    """Positions in `SPLITS`."""
    entities: Sequence[str]
    detections: Detections
    vectors: Mapping[str, Vectors] = field(default_factory=dict)
    """Matrices by name. Each has a row per image, except `regions`, which has one per detection."""
    words: Mapping[str, Tagging] = field(default_factory=dict)
    """Which image has which word, by the name of the source, such as `tags`."""
    photos: Photos | None = None
    synthetic: bool = False
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How the features were made."""
    groups: NDArray[np.int32] | None = None
    """Images with the same number belong together. With None, each image stands alone."""
    group_names: Sequence[str | None] | None = None
    """Each image's group as the user named it. Identical photos can join several into one."""
    digests: Sequence[str] | None = None
    """The SHA-256 of each image's file, if it is known."""
    given_folds: NDArray[np.int8] | None = None
    """The fold that came with each image's label, from 0, or -1 if it came without one."""
    assignments: Assignments | None = None
    """The splits and folds that its folder has stored. A dataset in memory may have none."""
    sizes: Floats | None = None
    """`[images, 2]`: the width and height of each upright photo that has boxes, if they are known.
    They are in pixels, or 1 if the boxes are shares of the photo."""
    relations: Relations | None = None

    @property
    def scenes(self) -> Sequence[str]:
        return self.names.get(SCENES, [])

    @property
    def tags(self) -> Sequence[str]:
        return self.names.get(TAGS, [])

    @property
    def concepts(self) -> Sequence[str]:
        return self.names.get(CONCEPTS, [])

    @property
    def names(self) -> dict[str, Sequence[str]]:
        """By source, the words that it has, or the names of its columns if they have any."""
        words = {name: self.words[name].names for name in sorted(self.words)}
        return words | {name: one.names for name, one in sorted(self.vectors.items()) if one.names}

    @property
    def multi_label(self) -> bool:
        """Whether an image can have any number of the `classes`."""
        return self.labels.ndim > 1

    @property
    def target(self) -> Target | None:
        """What its labels ask a model to predict. It is None if there are no labels."""
        return Target.of(self.classes, self.multi_label) if self.classes else None

    @property
    def _is_fetched(self) -> bool:
        return self.provenance.get("source") == "fetch"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content. The name, the file layout and published folds play no part.

        Of the groups, it covers which images belong together, and not what they are called.
        """
        # Stored datasets are checked against this hash, so what goes into it must never change.
        # A later field may go in only where it is not None. The photos' sizes stay out, so that an
        # older extraction is still the same dataset once it is repeated.
        header: list[object] = [
            self.images,
            self.classes,
            self.entities,
            self.scenes,
            self.synthetic,
        ]
        if self.photos:
            header.append(self.photos.digests)
        header += [{source: names} for source, names in self.names.items() if source != SCENES]
        if self.relations:
            header.append({"relations": self.relations.names})
        digest = hashlib.sha256(json.dumps(header).encode())

        columns = [("labels", self.labels), ("splits", self.splits), *vars(self.detections).items()]
        # IPD was first fetched without its folds, and searches on it must resume on any copy.
        given_folds = None if self._is_fetched else self.given_folds
        columns += [("groups", self.groups), ("given_folds", given_folds)]
        for _, tagging in sorted(self.words.items()):
            columns += [("tagged_image", tagging.image), ("tag", tagging.tag)]
        if self.relations:
            columns += [one for one in vars(self.relations).items() if one[0] != "names"]
        for name, column in columns:
            if column is not None:
                digest.update(f"{name}:{len(column)}".encode())
                digest.update(column.tobytes())

        for name, vectors in sorted(self.vectors.items()):
            digest.update(f"{name}:{vectors.width}".encode())
            for block in vectors.blocks():
                digest.update(block.tobytes())
        return digest.hexdigest()[:16]

    def fold_of(self, folds: int) -> NDArray[np.int8]:
        """Return which of so many folds validates on each image, or -1 where none does.

        Raises:
            InputError: the labels came with another number of folds.
        """
        if self.given_folds is not None:
            given = self.given_folds.max() + 1
            if folds != given:
                other = "" if self._is_fetched else ", or make the dataset with --fold-column none"
                raise InputError(
                    f"{self.name}: its labels came with {given} folds, not {folds}. Use --folds "
                    f"{given}{other}."
                )
            return np.where(self.splits == TEST, -1, self.given_folds).astype(np.int8)

        if self.assignments and folds in self.assignments.folds:
            return self.assignments.folds[folds][self.assignments.rows_by_name(self.images)]
        return draw_folds(self.labels, self.splits, self.groups, folds)

    def __repr__(self) -> str:
        note = " (synthetic)" if self.synthetic else ""
        named = {"images": self.images, ENTITIES: self.entities, SCENES: (), **self.names}
        counts = ", ".join(f"{len(names):,} {what}" for what, names in named.items())
        return f"<Dataset {self.name!r}{note}: {counts}>"


def labels_from_names(
    names: Sequence[str], classes: Sequence[str], multi_label: bool
) -> NDArray[np.int8]:
    """Return `Dataset.labels` from a table's column of texts, as `Target.names_of` gives them."""
    position_of = {name: position for position, name in enumerate(classes)}
    if not multi_label:
        return np.array([position_of.get(name, -1) for name in names], np.int8)
    labels = np.zeros((len(names), len(classes)), np.int8)
    for row, text in zip(labels, names, strict=True):
        row[[position_of[name] for name in text.split(LABEL_SEPARATOR) if name]] = 1
    return labels


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the repeats of a name, as in `crane` and `crane (2)`, to make a vocabulary."""
    uses: Counter[str] = Counter()
    distinct = []
    for name in names:
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return distinct
