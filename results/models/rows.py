"""The model of a row of a search's summary."""

import csv
from contextlib import suppress
from pathlib import Path

from privtune.core.errors import InputError
from privtune.features import Dataset
from privtune.inference.card import read_card_content
from privtune.inference.model import FittedModel
from privtune.results.models.assembly import assemble_model
from privtune.results.models.search_data import SearchData
from privtune.results.store.folder import SearchFolder
from privtune.results.store.upgrade import with_current_inputs
from privtune.results.store.weights import best_run

NO_MODEL_YET = "has no model yet. Run its search until a run has finished."


def ranked_names(search: SearchFolder) -> list[str]:
    """Return the configurations in the order of summary.csv, which is what the user counts in."""
    try:
        with search.summary_file.open(encoding="utf-8-sig", newline="") as file:
            return [with_current_inputs(row["configuration"]) for row in csv.DictReader(file)]
    except (OSError, KeyError, UnicodeError, csv.Error):
        raise InputError(
            f"its {search.summary_file.name} cannot be read. `privtune report` writes it again."
        ) from None


def model_of_row(search: SearchFolder, row: int, data: str | Path | Dataset | None) -> FittedModel:
    """Return the model of a row's best run. No other run ever takes its place.

    Args:
        row: counted from 1.
        data: what may be the search's dataset, which only a run with lost parts needs.

    Raises:
        InputError: with a message that is to follow the search's name.
    """
    names = ranked_names(search)
    if not names:
        raise InputError(NO_MODEL_YET)
    if not 1 <= row <= len(names):
        raise InputError(f"no such row. Its summary has the rows 1 to {len(names):,}.")

    name = names[row - 1]
    records = [record for record in search.records() if record.name == name]
    record = best_run(search, records, [name])
    if record is None:
        statuses = " or ".join(sorted({record.status for record in records})) or "missing"
        raise InputError(f"{name} has no model, because its runs are all {statuses}.")

    # The search's own model needs neither the dataset nor the folder of weights.
    with suppress(InputError):
        if read_card_content(search.model).get("run") == record.id:
            return FittedModel.load(search.model)

    try:
        return assemble_model(search, record, SearchData(search, data))
    except InputError as error:
        raise InputError(f"{name} cannot be made a model, because {error}") from None
