"""Making a search folder independent of its dataset, which may then grow, move or go."""

import dataclasses
from contextlib import suppress

from privtune.core.errors import InputError
from privtune.models.inputs.features import Reading
from privtune.results.models.assembly import gives_recorded_answers, run_of
from privtune.results.models.search_data import SearchData
from privtune.results.models.training_data import FoundData
from privtune.results.store.folder import SearchFolder
from privtune.results.store.preprocessing import Preprocessing
from privtune.results.store.weights import matches_checksum, weights_file, with_checksum


def keep_what_models_need(folder: SearchFolder, found: FoundData | None = None) -> None:
    """Store the description of a search's dataset, and upgrade a folder of format 1 or 2.

    Args:
        found: the dataset. Without it, a folder is upgraded if its dataset is where it was.
    """
    data = SearchData(folder, found.dataset if found else None)
    if not folder.dataset_file.exists():
        try:
            found = found or data.found
        except InputError:
            return
        _upgrade_runs(folder, data)
    if found:
        # This comes last, so that an upgrade which is cut short is begun again.
        data.store(found)


def _upgrade_runs(folder: SearchFolder, data: SearchData) -> None:
    """Give each run that has weights its preprocessing, and the weights a checksum."""
    names: dict[Reading, str] = {}
    for record in folder.stored_records():
        file = weights_file(folder, record)
        if record.preprocessing or not file.is_file():
            continue
        # A run whose code or photos are gone stays as it is, and says so when it is asked for.
        with suppress(InputError):
            run = run_of(folder, record)
            inputs = run.reading
            if inputs not in names:
                names[inputs] = Preprocessing.fit(inputs.features, data.examples(inputs)).write(
                    folder
                )

            weights = file.read_bytes()
            if matches_checksum(weights) is None and gives_recorded_answers(
                weights, record, run, data
            ):
                folder.write(file, with_checksum(weights))
            upgraded = dataclasses.replace(record, preprocessing=names[inputs])
            folder.add(upgraded, folder.curves(record), folder.correct(record))
