"""Reading the spec's key `measures`, and trying its functions before anything trains."""

import inspect
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from privtune.core.errors import InputError
from privtune.core.yaml_text import fold, located
from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.measures import MEASURES, declare_users_measures, recall_at_precision
from privtune.dataset.target import Labels, Target
from privtune.models import user_code
from privtune.models.inputs.examples import Examples
from privtune.models.own.class_source import source_of
from privtune.models.own.measures import FOLDER, MeasureError, OwnMeasure, own_measure, with_code
from privtune.results.store.objectives import PARAMETERS

_NAME = re.compile(r"(?!val_|test_)[a-z][a-z0-9_]{0,49}")
_COLUMN_SUFFIX = re.compile(r"_(mean|std|fold|fold_std|(ci|boot)_(low|high))$")


def parse_measures(
    value: object, source: str, folders: Sequence[Path], keys: Collection[str]
) -> list[OwnMeasure]:
    """Import the user's functions.

    Args:
        folders: where their modules may be, with the spec's own folder first.
        keys: those of the space, which have columns too.
    """
    if value in (None, ""):
        return []
    if not isinstance(value, Mapping):
        raise InputError(f"{located(value, source)}: write measures as {{NAME: module:function}}.")

    names = [fold(key) for key in value]
    measures = []
    for name, (key, written) in zip(names, value.items(), strict=True):
        where = located(key, source)
        _check_name(name, where, names, keys)
        try:
            measure = _find(name, written, folders)
            _ = measure.function
        except MeasureError as error:
            raise InputError(f"{where}: {error}") from None
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{where}: the measure {name} cannot be used: {error}.") from None
        measures.append(measure)
    declare_users_measures(names)
    return measures


def try_measures(measures: Iterable[OwnMeasure], examples: Examples, folds: int) -> None:
    """Refuse a function that fails on the labels that it will get, with made-up probabilities."""
    for measure in measures:
        assert examples.target, "a search's dataset has labels"
        for number in range(folds):
            labels = examples.labels[examples.in_fold(number).splits == VAL]
            _try(measure, examples.target, labels, "validation")
        _try(measure, examples.target, examples.labels[examples.splits == TEST], "test")


def _try(measure: OwnMeasure, target: Target, labels: Labels, split: str) -> None:
    has = target.indicators(labels)
    # These are the margins of a fair model, since a function may need some correct answers.
    margins = 2.0 * has - 1 + np.random.default_rng(0).normal(size=has.shape)
    margins = margins.reshape(len(labels), *target.shape)
    try:
        measure.value(labels, margins)
    except MeasureError as error:
        absent = [name for name, size in target.sizes(labels).items() if not size]
        hint = f" No {split} image has the {target.noun} {absent[0]}." if absent else ""
        raise InputError(
            f"{error} It was tried on the {split} labels, of shape {labels.shape}, and made-up "
            f"probabilities, of shape {margins.shape}.{hint}"
        ) from None


def _check_name(name: str, where: str, names: Sequence[str], keys: Collection[str]) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{where}: a measure cannot be called {name[:60]!r}. Its name has up to 50 letters, "
            "digits and _, starts with a letter, and has no val_ or test_ before it."
        )
    stem = _COLUMN_SUFFIX.sub("", name)
    is_built_in = stem in MEASURES or recall_at_precision(stem) or name == PARAMETERS
    is_column = (stem != name and stem in names) or f"val_{name}" in keys or f"test_{name}" in keys
    if is_built_in or is_column:
        raise InputError(
            f"{where}: the name {name} is taken by another measure or column. Call yours "
            f"something else, such as my_{name}."
        )


def _find(name: str, written: object, folders: Sequence[Path]) -> OwnMeasure:
    if callable(written):
        if not (inspect.isfunction(written) and written.__name__.isidentifier()):
            raise ValueError(
                "it is stored as source, so it must be a function made with def, and no lambda, "
                "partial or other object"
            )
        return with_code(name, *source_of(written))

    reference = str(written).strip()
    module, _, function = reference.partition(":")
    is_reference = all(part.isidentifier() for part in [*module.split("."), function])
    if not is_reference or module.endswith(".py"):
        raise ValueError("write it as my_module:my_function, without .py")
    if module == "__main__":
        raise ValueError(f'in Python, give the function itself: "{name}": {function}')
    first, *others = folders
    places = [first, first / FOLDER / name, *others, *user_code.own_folders(module)]
    return own_measure(name, reference, places)
