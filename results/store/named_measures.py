"""The measures that only a search which names them has, such as the user's own functions.

They are taken from a run's margins where its record is stored, so no worker needs their code.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from privtune.core.errors import DamagedFileError
from privtune.dataset.measures import (
    MEASURES,
    Answers,
    Floats,
    Measure,
    measure_of,
    recall_at_precision,
)
from privtune.models.own.measures import REFERENCE_FILE, MeasureError, OwnMeasure, own_measure
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins
from privtune.results.store.records import Record

_SPLITS = ("val", "test")


def stored_function(folder: SearchFolder, name: str) -> OwnMeasure | None:
    """Return the user's function that a folder keeps under a name, without importing it."""
    its_folder = folder.measures / name
    if not (its_folder / REFERENCE_FILE).is_file():
        return None
    reference = (its_folder / REFERENCE_FILE).read_text(encoding="utf-8").strip()
    return own_measure(name, reference, [its_folder])


def store_functions(folder: SearchFolder, functions: Iterable[OwnMeasure]) -> None:
    for function in functions:
        if stored_function(folder, function.name) == function:
            continue
        for file in filter(Path.is_file, list((folder.measures / function.name).rglob("*"))):
            if file.relative_to(folder.measures).as_posix() not in function.files:
                folder.delete(file)
        for name, text in function.files.items():
            folder.write(folder.measures / name, text)


def measure_in(folder: SearchFolder, name: str) -> Measure:
    """Do as `measure_of`, and give a measure of the user's the function that this folder keeps."""
    measure = measure_of(name)
    if not measure.is_users:
        return measure
    function = stored_function(folder, measure.name)
    if function is None:
        raise DamagedFileError(
            f"{folder.measures / measure.name}: is missing. Run the search to write it anew."
        )
    return function.measure


def measures_of_model(metrics: Iterable[str], search: SearchFolder | None) -> dict[str, Measure]:
    """Return the measures of every model, and the others among the `metrics` of one's card.

    A function of the user's stays in the search folder, so an exported model lacks it.
    """
    measures = dict(MEASURES)
    for name in (column.removeprefix("val_") for column in metrics if column.startswith("val_")):
        function = stored_function(search, name) if search else None
        if measure := function.measure if function else recall_at_precision(name):
            measures[name] = measure
    return measures


class NamedMeasures:
    """Takes some measures of a folder's runs."""

    def __init__(
        self, folder: SearchFolder, names: Iterable[str], functions: Iterable[OwnMeasure]
    ) -> None:
        self._folder = folder
        self._names = list(names)
        self._functions = {function.name: function for function in functions}

    def of(
        self, fold: int, margins: Mapping[str, Floats]
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Return the values for a run's margins by split, and the error of each one that failed."""
        values, errors = {}, {}
        for split in margins if self._names else ():
            images = self._images[split]
            if images is None:
                continue
            labels = images.labels[(images.folds == fold) | (split == "test")]
            for name in self._names:
                try:
                    values[f"{split}_{name}"] = self._value(
                        name, Answers.at(0, labels, margins[split])
                    )
                except MeasureError as error:
                    errors[f"{split}_{name}"] = str(error)
        return values, errors

    def add_to_stored(self, record: Record) -> Record:
        """Measure a run that was trained before a measure was named, and store it again."""
        if all(f"val_{name}" in record.score_measures for name in self._names):
            return record
        stored = {split: read_margins(self._folder, record, split) for split in _SPLITS}
        margins = {split: values for split, values in stored.items() if values is not None}
        values, _ = self.of(record.fold, margins)
        if record.status != "finished" or values.keys() <= record.score_measures.keys():
            return record
        measured = dataclasses.replace(record, score_measures=values | record.score_measures)
        self._folder.add(measured, self._folder.curves(record), self._folder.correct(record))
        return measured

    def _value(self, name: str, answers: Answers) -> float:
        if name in self._functions:
            return self._functions[name].value(answers.labels, answers.margins)
        return measure_of(name).value(answers)

    @cached_property
    def _images(self) -> dict[str, HeldOutImages | None]:
        return {split: HeldOutImages.read(self._folder, split) for split in _SPLITS}
