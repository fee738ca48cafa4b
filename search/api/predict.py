"""The function behind `privtune predict`."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from privtune.core.errors import InputError
from privtune.features import Dataset, ExtractionProgress
from privtune.inference.inputs import dataset_for
from privtune.results.models.references import locate
from privtune.results.report.tables import write_csv

_CSV_HEADERS = (b"image,label,probability", b"image,label,true_label")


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
        on_progress: called as photos go through the networks.

    Returns:
        The columns `image`, the predicted `label`, and the `probability` of the positive class.
        With more classes or with many labels, each has a column `probability_NAME` in its place.
        A model that was exported with `accuracy` gives its doubtful images the label `unsure`.
        The table's `attrs["synthetic"]` says whether the model was trained on synthetic data.
    """
    model = locate(out).open(source)
    if to is not None:
        check_target(Path(to))

    with dataset_for(model.card, source, on_progress, tags, tag_separator) as dataset:
        predictions = model.predict(dataset)

    if to is not None:
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        write_csv(predictions, Path(to))
    return predictions


def check_target(file: Path) -> None:
    """Refuse to overwrite anything but an empty file or earlier predictions."""
    if file.is_dir():
        raise InputError(f"--to {file}: a folder. Name a file, such as predictions.csv.")
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as existing:
            if not existing.read(max(map(len, _CSV_HEADERS))).startswith(_CSV_HEADERS):
                raise InputError(f"--to {file}: holds something other than predictions.")
