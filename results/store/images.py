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

from privtune.core.errors import DamagedFileError
from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.measures import Answers
from privtune.features import Dataset
from privtune.models.inputs.examples import Examples
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record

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
        table = _read_images(folder)
        if table is None:
            return None
        rows = table[table["split"] == split]
        groups = rows["group"].to_numpy(np.int64) if "group" in rows else None
        labels = np.array(rows["label"].tolist(), np.int8)
        return cls(rows["image"].tolist(), labels, groups, rows["fold"].to_numpy(np.int64))


def answers_on_test(folder: SearchFolder, record: Record, images: HeldOutImages) -> Answers | None:
    """Return what a run says of the test images, or None if its scores are not stored."""
    margins = read_margins(folder, record, "test")
    if margins is None or len(margins) != len(images.labels):
        return None
    return Answers.at(record.logit_threshold or 0, images.labels, margins, images.groups)


def folds_of_search(
    folder: SearchFolder | None, dataset: Dataset, folds: int
) -> NDArray[np.int8] | None:
    """Return `Examples.fold_of`: the folds that a search has begun on, or else its dataset's."""
    if folds == 1:
        return None
    val = HeldOutImages.read(folder, "val") if folder else None
    if val is None:
        return dataset.fold_of(folds)
    stored = dict(zip(val.names, val.folds.tolist(), strict=True))
    return np.array([stored.get(image, -1) for image in dataset.images], np.int8)


def _read_images(folder: SearchFolder) -> pd.DataFrame | None:
    if not folder.images_file.exists():
        return None
    try:
        return pd.read_parquet(folder.images_file)
    except (OSError, pa.ArrowException):
        raise DamagedFileError(
            f"{folder.images_file}: damaged. Delete it, and run the search to write it anew."
        ) from None


def write_images(folder: SearchFolder, dataset: Dataset, examples: Examples) -> None:
    """Store the images that some run is measured on, so that no view needs the dataset."""
    fold_of = examples.fold_of
    if fold_of is None:
        fold_of = np.where(examples.splits == VAL, 0, -1)
    splits = np.select([examples.splits == TEST, fold_of >= 0], ["test", "val"], "")
    folds = fold_of.clip(min=0).astype(np.int16)

    table = pd.DataFrame(
        {"image": dataset.images, "label": list(examples.labels), "split": splits, "fold": folds}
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

    They are stored less the threshold, so that rounding moves none across it.
    """
    halves = {}
    for split, values in margins.items():
        distance = values - (record.logit_threshold or 0)
        rounded = distance.clip(_HALF.min, _HALF.max).astype(np.float16)
        rounded[(distance > 0) & (rounded == 0)] = _HALF.smallest_subnormal
        halves[split] = rounded
    folder.write(folder.scores_file(record), safetensors.numpy.save(halves))


def read_margins(folder: SearchFolder, record: Record, split: str) -> NDArray[np.float64] | None:
    """Return a run's margins for `test`, or for its fold's `val`, or None if they are not stored.

    They have three significant digits, and each lies on its own side of the run's threshold.
    """
    try:
        distance = safetensors.numpy.load(folder.scores_file(record).read_bytes())[split]
    except (FileNotFoundError, SafetensorError):
        return None
    return np.asarray(distance.astype(float) + (record.logit_threshold or 0))
