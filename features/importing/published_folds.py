"""The folds in the label table of a published dataset."""

import csv
import logging
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.dataset import Dataset
from privtune.features.importing.archives import Member
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.table_files import as_number

log = logging.getLogger("privtune")


def with_published_folds(dataset: Dataset, labels: Member) -> Dataset:
    """Return a dataset with the folds of the columns `Fold 0`, `Fold 1` and so on, if any."""
    header, *rows = filter(None, csv.reader(labels.text().splitlines()))
    columns = list(Columns().numbered_folds(header).values())
    if len(columns) < 2:
        return dataset

    # In each fold, an image that is listed several times stays in its earliest split.
    positions = {image: position for position, image in enumerate(dataset.images)}
    splits = np.full((len(positions), len(columns)), np.inf)
    for row in rows:
        cells = dict(enumerate(row))
        image = PurePosixPath(cells.get(header.index("Image Name"), "").strip()).stem
        if image in positions:
            listed = [as_number(cells.get(column, "")) for column in columns]
            codes = [code if code in (0, 1, 2) else np.inf for code in listed]
            splits[positions[image]] = np.minimum(splits[positions[image]], np.array(codes, float))

    is_val = splits == VAL
    is_odd = np.isinf(splits) | ((splits == TEST) != (dataset.splits == TEST)[:, None])
    if is_odd.any() or (is_val.sum(axis=1) > 1).any() or not is_val.any(axis=0).all():
        log.warning(
            "%s: its folds do not divide the same images outside one test split, so they are left "
            "out, and --folds draws others.",
            labels.where,
        )
        return dataset
    folds = np.where(is_val.any(axis=1), is_val.argmax(axis=1), -1)
    return replace(dataset, given_folds=folds.astype(np.int8))
