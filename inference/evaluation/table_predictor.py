"""A table of predictions in the place of a model: which class its labels and columns mean."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from privtune.core.errors import InputError
from privtune.dataset.measures import Answers, Floats
from privtune.dataset.spelling import class_key
from privtune.dataset.target import LABEL_SEPARATOR, Labels, Target
from privtune.features import Dataset
from privtune.features.importing.prediction_table import Prediction, PredictionTable, header_key
from privtune.features.importing.tabular.cell_lists import named_separator
from privtune.features.importing.tabular.frames import table_source
from privtune.inference.evaluation.predictors import Predictor
from privtune.inference.unsure import UNSURE
from privtune.models.inputs.examples import Indices

_CERTAIN_MARGIN = 37.0
"""The log odds of the probabilities 0 and 1. No float below 1 has as much."""
_ROUNDING = 0.0051
"""How far each of several probabilities is off, if they were rounded to two decimals."""


def open_table(given: str | Path | pd.DataFrame, argument: str) -> PredictionTable | None:
    """Open a data frame or a file. Anything else is a model, which is always a folder."""
    if isinstance(given, str | Path):
        path = Path(given)
        if not path.is_file() and (path.is_dir() or path.suffix.lower() != ".csv"):
            return None
    return PredictionTable(table_source(given, argument))


def dataset_for_tables(source: Dataset | Path | None) -> Dataset:
    """Return the dataset that has the true labels, where there is no model to bring one."""
    if source is None:
        raise InputError("Tables of predictions need the true labels. Give a dataset with --data.")
    if isinstance(source, Path):
        raise InputError(
            f"{source}: not a dataset, which a table of predictions needs for the true labels. "
            "Make one with `privtune data import` or `privtune extract --labels`."
        )
    if source.target is None:
        raise InputError(f"{source.name}: has no labels to measure the predictions by.")
    return source


def positive_of_dataset(
    positive: str | None, dataset: Dataset, tables: Sequence[PredictionTable]
) -> str | None:
    """Return `positive`, unless it is a table's own word for the positive class, such as `1`."""
    classes = list(map(class_key, dataset.classes or ()))
    if positive is None or not tables or len(classes) != 2 or class_key(positive) in classes:
        return positive
    if any(class_key(positive) in table.labels() for table in tables):
        return None
    raise InputError(
        f"--positive {positive!r} is neither a class of {dataset.name} nor a table's label."
    )


class TablePredictor(Predictor):
    """A table's label is its decision. Without labels, it decides as a model does by default."""

    def __init__(
        self,
        table: PredictionTable,
        dataset: Dataset,
        positive: str | None,
        rival: Predictor | None = None,
    ) -> None:
        """Read the table.

        Args:
            positive: the dataset's positive class, or the table's word for it.
            rival: what it is compared with. The table must then answer for the same classes.
        """
        self._table = table
        self._dataset = dataset
        self._positive = positive
        self.origin = str(table.table.source)
        self.has_scores = bool(table.probability_columns)
        self.target, self.labels = (rival.target, rival.labels) if rival else self._own_target()
        self._is_reversed = not self.target.shape and bool((self.labels != dataset.labels).any())
        self._position_of = self._class_positions()

        predictions, self.unmatched = table.read(dataset.images, dataset.multi_label)
        self.is_seen = np.zeros(len(dataset.images), bool)
        self.is_missing = np.array([image not in predictions for image in dataset.images])
        self._rows = [predictions[image] for image in dataset.images if image in predictions]
        if not self._rows:
            example = f", such as {self.unmatched[0]!r}," if self.unmatched else ""
            raise InputError(
                f"{self.origin}: none of its images{example} is in {dataset.name}, whose names "
                f"are like {dataset.images[0]!r}."
            )

        self._is_unsure = np.array([self._says_unsure(row) for row in self._rows])
        self.may_be_unsure = bool(self._is_unsure.any())
        if self.may_be_unsure and not self.has_scores:
            raise self._error(
                f"an image that is {UNSURE!r} needs a probability, by which the measures of all "
                "images decide it. Add the probabilities, or take those rows out.",
                self._rows[int(self._is_unsure.argmax())],
            )

        if table.label_column is None:
            self._margins = _margins(self._probabilities())
            self._predicted = self.target.decide(self._margins)
            self.threshold = self.target.threshold(0)
            rule = "a threshold of 0.5" if self.threshold else "the highest"
            self.configuration = f"probabilities, decided by {rule}"
        elif self.has_scores:
            self._predicted = self._decisions()
            probabilities = self._probabilities()
            self._margins = _margins(probabilities)
            self._predicted[self._is_unsure] = self.target.decide(self._margins[self._is_unsure])
            self._check_labels_fit(probabilities)
            self.configuration = "probabilities, decided by their labels"
        else:
            self._predicted = self._decisions()
            signs = 2.0 * self.target.indicators(self._predicted) - 1
            self._margins = signs.reshape(-1, *self.target.shape)
            self.configuration = "labels without probabilities"

    def answers(self, images: Indices) -> Answers:
        rows = self._rows_of(images)
        groups = None if self._dataset.groups is None else self._dataset.groups[images]
        return Answers(self.labels[images], self._margins[rows], self._predicted[rows], groups)

    def unsure_among(self, images: Indices, answers: Answers) -> NDArray[np.bool_]:
        return self._is_unsure[self._rows_of(images)]

    def _rows_of(self, images: Indices) -> Indices:
        return np.asarray((np.cumsum(~self.is_missing) - 1)[images])

    def _says_unsure(self, row: Prediction) -> bool:
        """A class that is called `unsure` stays a class."""
        if self._table.label_column is None or not self.target.is_exclusive:
            return False
        return class_key(row.label) == UNSURE and UNSURE not in self._position_of

    def _own_target(self) -> tuple[Target, Labels]:
        """Return the dataset's target, with the positive class or the labels of the table."""
        given = self._dataset.target
        assert given, "a dataset without labels has been refused"
        classes = list(given.classes)
        if self._positive is not None and given.shape:
            raise InputError(
                f"--positive: {self._dataset.name} has {given.summary}, which are matched by name. "
                "Leave it out."
            )
        if self._positive is not None and class_key(self._positive) == class_key(classes[0]):
            classes.reverse()
        if not given.is_exclusive:
            columns = self._table.probability_columns
            classes = [name for name in classes if header_key(name) in columns] or classes
        target = Target.of(classes, self._dataset.multi_label)
        return target, target.translated(self._dataset.labels, given.classes)

    def _class_positions(self) -> dict[str, int]:
        """Return the position in `target` for the key of each name that a class goes by."""
        positions = {class_key(name): at for at, name in enumerate(self.target.classes)}
        if self.target.shape:
            return positions
        negative, positive = map(class_key, self._dataset.classes or ())
        positions |= {negative: int(self._is_reversed), positive: int(not self._is_reversed)}

        if self._positive is not None and class_key(self._positive) not in positions:
            # Which word means negative is clear only if the table has just one other.
            word = class_key(self._positive)
            others = self._table.labels() - {word, UNSURE}
            if len(others) == 1 and word in self._table.labels():
                positions = dict.fromkeys(others, 0) | positions
            positions[word] = 1
        return positions

    def _decisions(self) -> NDArray[Any]:
        if self.target.is_exclusive:
            positions = np.zeros(len(self._rows), np.int8)
            for at in np.flatnonzero(~self._is_unsure):
                positions[at] = self._position(self._rows[at].label, self._rows[at])
            return positions if self.target.shape else positions.astype(bool)

        # The dataset may have labels that are not measured.
        ignored = set(map(class_key, self._dataset.classes or ())) - self._position_of.keys()
        decisions = np.zeros((len(self._rows), *self.target.shape), bool)
        for decision, row in zip(decisions, self._rows, strict=True):
            for name in self._listed_labels(row):
                if class_key(name) not in ignored:
                    decision[self._position(name, row)] = True
        return decisions

    def _listed_labels(self, row: Prediction) -> list[str]:
        if row.label == "[]":
            return []
        try:
            return named_separator("semicolon", "").split(row.label)
        except ValueError:
            raise self._error(f"the list {row.label!r} cannot be read.", row) from None

    def _position(self, name: str, row: Prediction) -> int:
        if class_key(name) in self._position_of:
            return self._position_of[class_key(name)]
        advice = ""
        if not self.target.is_exclusive:
            advice = f" Separate an image's labels with {LABEL_SEPARATOR!r}."
        elif not self.target.shape and self._positive is None:
            advice = f" Say with --positive which of its labels means {self.target.classes[1]!r}."
        raise self._error(f"the label {name!r} is none of {self._listed()}.{advice}", row)

    def _probabilities(self) -> Floats:
        """Return the probabilities in the shape of margins."""
        values = np.array([row.probabilities for row in self._rows])
        position_of = {header_key(name): at for name, at in self._position_of.items()}
        ignored = set(map(header_key, self._dataset.classes or ()))
        by_class: dict[int, Floats] = {}
        for column, (name, at) in zip(
            values.T, self._table.probability_columns.items(), strict=True
        ):
            if name in position_of:
                by_class[position_of[name]] = column
            elif name and name not in ignored:
                header = self._table.table.header[at]
                raise self._error(f"the column {header!r} is for none of {self._listed()}.")

        if not self.target.shape:
            if by_class:
                return by_class[1] if 1 in by_class else 1 - by_class[0]
            if self._is_reversed and self._positive is None and self._table.label_column is None:
                raise self._unclear_class(f"{self._dataset.name} has another positive class")
            return values[:, 0]

        for at, header in enumerate(self.target.probability_columns):
            if at not in by_class:
                raise self._error(f"no column {header!r}. Each {self.target.noun} needs one.")
        probabilities = np.column_stack([by_class[at] for at in range(len(by_class))])
        if self.target.is_exclusive:
            sums = probabilities.sum(axis=1)
            for at in np.flatnonzero(abs(sums - 1) > _ROUNDING * len(by_class)).tolist():
                cause = f"the classes' probabilities sum to {sums[at]:.3g}, not to 1."
                raise self._error(cause, self._rows[at])
        return probabilities

    def _check_labels_fit(self, probabilities: Floats) -> None:
        """Refuse labels that are the true ones, and a `probability` of some other class."""
        called = self._predicted
        if self.target.shape or called.all() or not called.any():
            return
        of_positive, of_negative = probabilities[called], probabilities[~called]
        if of_positive.min() >= of_negative.max():
            return  # A threshold gives these labels.

        row = self._rows[int(np.where(called, -1, probabilities).argmax())]
        # Some tools give the probability of whichever class they chose.
        is_doubtful = of_positive.mean() < of_negative.mean() or probabilities.min() >= 0.5
        if is_doubtful and list(self._table.probability_columns) == [""]:
            raise self._unclear_class(f"it is high for this {row.label!r} image", row)
        if (called == self.labels[~self.is_missing]).all():
            raise self._error(
                "its labels are all the true ones, and do not follow from its probabilities. Take "
                "that column out, or add the decisions in a column 'prediction'.",
                row,
            )

    def _unclear_class(self, cause: str, row: Prediction | None = None) -> InputError:
        headers = " or ".join(f"'probability_{name}'" for name in self.target.classes[::-1])
        return self._error(
            f"the probability may not be that of {self.target.classes[1]!r}, since {cause}. Give "
            f"that of one class for all images, in a column {headers}.",
            row,
        )

    def _listed(self) -> str:
        return ", ".join(map(repr, self.target.classes))

    def _error(self, cause: str, row: Prediction | None = None) -> InputError:
        return self._table.table.error(cause, row.line if row else self._table.header_line)


def _margins(probabilities: Floats) -> Floats:
    """Return the log odds. Those of 0 and 1 are finite, and lie beyond all others."""
    margins = logit(probabilities)
    lowest = margins[np.isfinite(margins)].min(initial=1 - _CERTAIN_MARGIN) - 1
    return np.asarray(np.nan_to_num(margins, neginf=lowest, posinf=_CERTAIN_MARGIN))
