"""The function behind `privtune predict`."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from privtune.core.errors import InputError
from privtune.features import Dataset, ExtractionProgress
from privtune.search.reporting.tables import write_csv
from privtune.search.winner.inputs import dataset_for
from privtune.search.winner.model import Model

_COLUMNS = "image,label,probability"


def predict(
    out: str | Path,
    source: str | Path | Dataset,
    *,
    to: str | Path | None = None,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> pd.DataFrame:
    """Apply a search's model. `attrs["synthetic"]` of the result says what it was trained on.

    Args:
        out: a search folder, or its `model` folder.
        source: a dataset, a folder of photos or one photo.
        to: a CSV file to write. It may replace earlier predictions, and nothing else.

    Returns:
        `image`, the predicted `label`, and the `probability` of the positive class.
    """
    model = Model(out)
    if to is not None:
        _check_target(Path(to))
    with dataset_for(model.card, source, on_progress) as dataset:
        predictions = model.predict(dataset)
    predictions.attrs["synthetic"] = model.card.synthetic
    if to is not None:
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        write_csv(predictions, Path(to))
    return predictions


def _check_target(file: Path) -> None:
    if file.is_dir():
        raise InputError(f"--to {file}: a folder. Name a file, such as predictions.csv.")
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as there:
            if there.read(len(_COLUMNS)) != _COLUMNS.encode():
                raise InputError(f"--to {file}: holds something other than predictions.")
