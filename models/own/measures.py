"""A user's own function of labels and probabilities, as a measure."""

import hashlib
import inspect
import math
import numbers
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.measures import (
    Answers,
    Floats,
    ImageWeights,
    Measure,
    declare_users_measures,
    users_measure,
)
from privtune.dataset.target import Labels, Target
from privtune.models import user_code

FOLDER = "measures"
"""Beside a stored spec, it has a folder for each measure, with `REFERENCE_FILE` and the code."""
REFERENCE_FILE = "function.txt"

_MOST_REMEMBERED = 20_000
_CALLING = threading.Lock()
"""A running search makes its views in a second thread, and `in_use` affects all threads."""


class MeasureError(InputError):
    """A user's function cannot be imported, has raised, or has returned no number."""


@dataclass(frozen=True)
class OwnMeasure:
    """Get one from `own_measure`, which gives the same object for the same code."""

    name: str
    reference: str
    """As in `module:function`."""
    code: user_code.Code
    """It is empty for a function of an installed package."""

    @property
    def files(self) -> dict[str, str]:
        """The text of each file that it has in `FOLDER`."""
        files = [*self.code, (REFERENCE_FILE, f"{self.reference}\n")]
        return {f"{self.name}/{file}": text for file, text in files}

    @cached_property
    def measure(self) -> Measure:
        declare_users_measures([self.name])
        return replace(users_measure(self.name), of_all_columns=self._resampled)

    @cached_property
    def function(self) -> Callable[..., Any]:
        module, _, name = self.reference.partition(":")
        try:
            function: Callable[..., Any] = getattr(user_code.load(module, self.code), name)
        except (Exception, SystemExit) as error:  # whatever the user's module raises
            raise self._error(f"cannot be imported: {type(error).__name__}: {error}") from None
        if not callable(function):
            raise self._error("is no function")
        with suppress(ValueError, KeyError):
            # scikit-learn's AUC must be told to take each class against the rest.
            if inspect.signature(function).parameters["multi_class"].default == "raise":
                return partial(function, multi_class="ovr")
        return function

    def value(self, labels: Labels, margins: Floats) -> float:
        """Return the function's value, or raise `MeasureError`."""
        function = self.function
        with _CALLING, user_code.in_use(self.code):
            return self._call(function, labels.astype(int), _probabilities(labels, margins))

    def _call(self, function: Callable[..., Any], labels: Any, probabilities: Floats) -> float:
        try:
            value = function(labels, probabilities)
        except (Exception, SystemExit) as error:  # whatever the user's function raises
            raise self._error(f"raised {type(error).__name__}: {error}") from None
        if getattr(value, "ndim", None) == 0:  # NumPy's and torch's single numbers
            value = value.item()
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            shown = " ".join(repr(value).split())[:60]
            raise self._error(f"returned {shown}, and not one finite number")
        return float(value)

    def _resampled(self, answers: Answers, weights: ImageWeights) -> Floats:
        """Call the function once for each resample, with each image as often as it was drawn."""
        # A search's views are made again and again, and ask for the same resamples each time.
        digest = hashlib.sha256()
        for array in (answers.labels, answers.margins, weights):
            digest.update(array.tobytes())
        key = digest.digest()
        if key in self._remembered:
            return self._remembered[key].copy()

        function = self.function
        labels = answers.labels.astype(int)
        probabilities = _probabilities(answers.labels, answers.margins)
        values = np.full(len(weights), np.nan)
        with _CALLING, user_code.in_use(self.code), warnings.catch_warnings(action="ignore"):
            for row, repeats in enumerate(np.rint(weights).astype(int)):
                drawn = np.repeat(np.arange(len(labels)), repeats)
                with suppress(MeasureError):
                    values[row] = self._call(function, labels[drawn], probabilities[drawn])

        # A resample may lack what the function needs, such as a rare label. Others stand in for it.
        failed = np.isnan(values)
        if not failed.all():
            values[failed] = np.resize(values[~failed], failed.sum())
        if len(self._remembered) < _MOST_REMEMBERED:
            self._remembered[key] = values.copy()
        return values

    @cached_property
    def _remembered(self) -> dict[bytes, Floats]:
        return {}

    def _error(self, problem: str) -> MeasureError:
        return MeasureError(f"The measure {self.name} ({self.reference}) {problem.rstrip('.')}.")


def own_measure(name: str, reference: str, folders: Iterable[Path]) -> OwnMeasure:
    """Find `module:function` in one of `folders`, or else take it for an installed one."""
    module, _, function = reference.partition(":")
    return with_code(name, reference, user_code.of_model(module, function, folders))


@cache
def with_code(name: str, reference: str, code: user_code.Code) -> OwnMeasure:
    return OwnMeasure(name, reference, code)


def _probabilities(labels: Labels, margins: Floats) -> Floats:
    probabilities = Target.probabilities(margins)
    if margins.ndim > labels.ndim:
        # Stored margins are rounded, and scikit-learn checks that an image's classes add up to 1.
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities
