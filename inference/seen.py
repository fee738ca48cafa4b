"""Digests by which a model knows again the images that trained it or chose it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from privtune.dataset.assignments import TEST
from privtune.dataset.dataset import Dataset
from privtune.dataset.digests import digests_of, feature_digests
from privtune.dataset.spelling import class_key

_SAME_LABELS_SHARE = 0.95
_SAME_FEATURES_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class SeenImages:
    """The training and validation images of a dataset, which are the same in every fold.

    Attributes:
        columns: each has a value for each image, and is stored under its name. `name` and `photo`
            are digests of 64 bits, and `label` is as in the dataset. A source has 16 bits,
            which are too few to tell its words, and 0 if the image has nothing of it.
    """

    columns: Mapping[str, NDArray[Any]]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        columns = _columns(dataset) | {"label": dataset.labels}
        seen = np.flatnonzero(dataset.splits != TEST)
        return cls({name: column[seen] for name, column in columns.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(dict(self.columns))

    def among(self, dataset: Dataset, labels: NDArray[np.int8]) -> NDArray[np.bool_]:
        """Return whether each image of a dataset is one of these.

        Args:
            labels: the dataset's, with the classes in the order that they have here.
        """
        columns = _columns(dataset)
        is_seen = np.zeros(len(labels), bool)
        knows_photos = "photo" in columns and "photo" in self.columns
        if knows_photos:
            is_seen |= np.isin(columns["photo"], self.columns["photo"])

        # A photo that was scaled or saved again has another digest, but may have kept its name.
        rows = pd.Index(self.columns["name"]).get_indexer(pd.Index(columns["name"]))
        namesakes = np.flatnonzero(rows >= 0)
        telling = namesakes
        if knows_photos:
            # Any two photos called `private/1.jpg` have the same label, so that shows nothing.
            telling = namesakes[~_names_its_class(dataset, namesakes)]

        is_equal = labels[telling] == self.columns["label"][rows[telling]]
        same_labels = is_equal.all(axis=tuple(range(1, is_equal.ndim)))
        agree = [_is_share(same_labels, _SAME_LABELS_SHARE)]
        for source in (columns.keys() & self.columns.keys()) - {"name", "photo"}:
            holders = namesakes[columns[source][namesakes] != 0]
            same_features = columns[source][holders] == self.columns[source][rows[holders]]
            agree.append(_is_share(same_features, _SAME_FEATURES_SHARE))

        # Any two datasets may have a `1.jpg`, so names count only if their images agree.
        is_seen[namesakes] |= any(agree)
        return is_seen


def _is_share(is_same: NDArray[np.bool_], share: float) -> bool:
    return len(is_same) > 0 and bool(is_same.mean() >= share)


def _names_its_class(dataset: Dataset, images: NDArray[np.intp]) -> NDArray[np.bool_]:
    classes = [class_key(name) for name in dataset.classes or ()]
    folders = (dataset.images[image].split("/")[:-1] for image in images)
    return np.array([any(class_key(name) in classes for name in path) for path in folders], bool)


def _columns(dataset: Dataset) -> dict[str, NDArray[Any]]:
    names = digests_of(image.encode() for image in dataset.images)
    columns: dict[str, NDArray[Any]] = {"name": names}
    if dataset.digests is not None:
        columns["photo"] = digests_of(digest.encode() for digest in dataset.digests)

    for source, digests in feature_digests(dataset).items():
        # With the name mixed in, equal features of two images do not show.
        short = (digests ^ names).astype(np.uint16).clip(min=1)
        columns[source] = np.where(digests == 0, 0, short).astype(np.uint16)
    return columns
