"""What a model is measured on: a labelled dataset, or photos in a folder for each class."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.assignments import TEST
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.dataset.store import MANIFEST
from privtune.features import Dataset, ExtractionProgress, open_dataset
from privtune.features.photos.discovery import find_photos
from privtune.inference.card import ModelCard
from privtune.inference.inputs import dataset_for

_log = logging.getLogger("privtune")


def dataset_or_photos(data: str | Path | Dataset) -> Dataset | Path:
    """Open a dataset. A folder that holds none is taken for photos, and is returned as it is."""
    if isinstance(data, Dataset) or not Path(data).is_dir() or Path(data, MANIFEST).exists():
        return open_dataset(data)
    return Path(data)


@contextmanager
def labelled_dataset(
    card: ModelCard,
    source: Dataset | Path,
    on_progress: Callable[[ExtractionProgress], None] | None,
    tags: str | Path | pd.DataFrame | None,
    tag_separator: str | None,
) -> Iterator[Dataset]:
    """Yield `source` for a model. Photos are extracted, and labelled by their folders."""
    if isinstance(source, Dataset):
        with dataset_for(card, source, on_progress, tags, tag_separator) as dataset:
            yield dataset
        return

    # This is checked first, because an extraction may take hours.
    if not card.target.is_exclusive:
        raise InputError(
            f"{source}: not a dataset, and folders cannot give a photo several labels. Use "
            "`privtune extract --labels FILE --multi-label` first."
        )
    photos = find_photos(source, ignored=source).photos
    found = _labels([photo.name for photo in photos], card.classes)
    absent = [name for label, name in enumerate(card.classes) if label not in found]
    if len(card.classes) - len(absent) < 2:
        raise InputError(
            f"{source}: not a dataset, and no photo is in a folder called {absent[0]!r}. Put the "
            "photos in a folder for each class, or use `privtune extract --labels` first."
        )

    with dataset_for(card, source, on_progress, tags, tag_separator) as dataset:
        labels = _labels(dataset.images, card.classes)
        if unlabelled := np.flatnonzero(labels < 0).tolist():
            _log.warning(
                "%s: the photos that are not in exactly one class folder are left out: %s, such "
                "as %r.",
                *(source, f"{len(unlabelled):,}", dataset.images[unlabelled[0]]),
            )
        splits = np.where(labels < 0, -1, _splits(dataset.images)).astype(np.int8)
        yield dataclasses.replace(dataset, classes=card.classes, labels=labels, splits=splits)


def _labels(images: Sequence[str], classes: Sequence[str]) -> NDArray[np.int8]:
    """Return the class whose folder is on each image's path, or -1 unless there is exactly one."""
    names = [class_key(name) for name in classes]
    is_in = np.array(
        [[name in map(class_key, _folders(image)) for name in names] for image in images], bool
    )
    is_in = is_in.reshape(len(images), len(classes))
    return np.where(is_in.sum(1) == 1, is_in.argmax(1), -1).astype(np.int8)


def _splits(images: Sequence[str]) -> list[int]:
    """Return the split whose folder is on each image's path. Any other image is for testing."""
    splits = []
    for image in images:
        named = [SPLIT_SPELLINGS[name] for name in _folders(image) if name in SPLIT_SPELLINGS]
        splits.append(named[-1] if named else TEST)
    return splits


def _folders(image: str) -> list[str]:
    return image.casefold().split("/")[:-1]
