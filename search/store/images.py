"""The held-out images of a search, and each run's score for each of them."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from privtune.features import Dataset
from privtune.models.inputs.examples import TEST, VAL, Examples
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record

_HALF = np.finfo(np.float16)


@dataclass(frozen=True, eq=False)
class HeldOutImages:
    """The images of one split, in the dataset's order."""

    names: list[str]
    labels: NDArray[np.int8]
    groups: NDArray[np.int64] | None
    """Images with the same number belong together. With None, each image stands alone."""
    folds: NDArray[np.int64]
    """The fold that validates on each image. It is 0 in the test split, and without folds."""

    @classmethod
    def read(cls, folder: SearchFolder, split: str) -> Self | None:
        """Return the images of `val` or `test`, or None if the folder does not have them."""
        try:
            table = pd.read_parquet(folder.images_file)
        except (FileNotFoundError, pa.ArrowException):
            return None
        rows = table[table["split"] == split]
        groups = rows["group"].to_numpy(np.int64) if "group" in rows else None
        labels = rows["label"].to_numpy(np.int8)
        return cls(rows["image"].tolist(), labels, groups, rows["fold"].to_numpy(np.int64))


def write_images(folder: SearchFolder, dataset: Dataset, examples: Examples, folds: int) -> None:
    """Store the images that some run is measured on, so that no view needs the dataset."""
    fold_of = examples.fold_of(folds) if folds > 1 else np.where(examples.splits == VAL, 0, -1)
    splits = np.select([examples.splits == TEST, fold_of >= 0], ["test", "val"], "")
    fold_of = fold_of.clip(min=0).astype(np.int16)

    table = pd.DataFrame(
        {"image": dataset.images, "label": examples.labels, "split": splits, "fold": fold_of}
    )
    if examples.groups is not None:
        table["group"] = examples.groups
    content = io.BytesIO()
    table[splits != ""].to_parquet(content, index=False)
    folder.write(folder.images_file, content.getvalue())


def write_margins(
    folder: SearchFolder, record: Record, margins: dict[str, NDArray[np.float64]]
) -> None:
    """Store a run's margins by split, in two bytes each.

    They are stored less the threshold, so that rounding changes no image's class.
    """
    halves = {}
    for split, values in margins.items():
        distance = values - (record.cut or 0)
        rounded = distance.clip(_HALF.min, _HALF.max).astype(np.float16)
        rounded[(distance > 0) & (rounded == 0)] = _HALF.smallest_subnormal
        halves[split] = rounded
    folder.write(folder.scores_file(record), safetensors.numpy.save(halves))


def read_margins(folder: SearchFolder, record: Record, split: str) -> NDArray[np.float64] | None:
    """Return a run's margins for `test`, or for its fold's `val`, or None if they are not stored.

    An image is positive if its margin is above `record.cut`. They have three significant digits.
    """
    try:
        distance = safetensors.numpy.load(folder.scores_file(record).read_bytes())[split]
    except (FileNotFoundError, SafetensorError):
        return None
    return np.asarray(distance.astype(float) + (record.cut or 0))
