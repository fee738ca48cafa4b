"""The function behind `privtune predict`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.features import Dataset, ExtractionProgress
from privtune.models.training.measures import probability
from privtune.models.training.results import image_margins
from privtune.models.training.trainer import repeatable
from privtune.search.reporting.tables import write_csv
from privtune.search.winner.blank_images import warn_about_blank_images
from privtune.search.winner.inputs import dataset_for
from privtune.search.winner.matching import (
    MAX_UNKNOWN_SHARE,
    matching_examples,
)
from privtune.search.winner.model import Model

_CSV_HEADER = "image,label,probability"


def predict(
    out: str | Path,
    source: str | Path | Dataset,
    *,
    to: str | Path | None = None,
    tags: str | Path | pd.DataFrame | None = None,
    tag_separator: str | None = None,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> pd.DataFrame:
    """Apply a search's model to a dataset or to photos.

    Args:
        out: a model folder, a search folder, or `OUT@N` for row N of a search's summary.
        source: a dataset, a folder of photos or one photo.
        to: a CSV file to write. It may replace earlier predictions, and nothing else.
        tags: a table with the images' tags, for a model that reads them.
        tag_separator: what parts the tags in one of its cells, if that is not clear from them.

    Returns:
        The columns `image`, the predicted `label`, and the `probability` of the positive class.
        The table's `attrs["synthetic"]` says whether the model was trained on synthetic data.
    """
    model = Model(out, source)
    if to is not None:
        check_target(Path(to))

    with dataset_for(model.card, source, on_progress, tags, tag_separator) as dataset:
        margins = dataset_margins(model, dataset)
        warn_about_blank_images(model.card, dataset)
    labels = np.take(model.card.classes, margins > model.card.cut)
    predictions = pd.DataFrame(
        {"image": dataset.images, "label": labels, "probability": probability(margins)}
    )
    predictions.attrs["synthetic"] = model.card.synthetic

    if to is not None:
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        write_csv(predictions, Path(to))
    return predictions


def dataset_margins(
    model: Model, dataset: Dataset, *, max_unknown_share: float = MAX_UNKNOWN_SHARE
) -> NDArray[np.float64]:
    """Return each image's positive logit minus its negative one, in the dataset's order.

    An image is positive if its margin is above `model.card.cut`.

    Args:
        max_unknown_share: the largest share of detections that may be of entities which the
            training data does not have. Up to it, a warning gives the share. With 1, it is
            enough that some are known.

    Raises:
        InputError: the dataset's features are not those that the model was trained on.
    """
    examples = matching_examples(model.card, dataset, max_unknown_share=max_unknown_share)
    rows, row_of = model.encoder.encode(examples)
    like = torch.empty(0)  # The inputs take this tensor's device and dtype.

    # Rounding depends on which images share a batch. The search measured each split on its own,
    # so doing the same here gives the same bits.
    margins = np.empty(len(row_of))
    with repeatable(like.device):
        for split in np.unique(examples.splits):
            images = examples.within(split)
            margins[images] = image_margins(
                model.module, rows, row_of[images], model.config.eval_rows, like
            )
    return margins


def check_target(file: Path) -> None:
    """Refuse to overwrite anything but an empty file or earlier predictions."""
    if file.is_dir():
        raise InputError(f"--to {file}: a folder. Name a file, such as predictions.csv.")
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as existing:
            if existing.read(len(_CSV_HEADER)) != _CSV_HEADER.encode():
                raise InputError(f"--to {file}: holds something other than predictions.")
