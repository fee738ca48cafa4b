"""From a name to its measure, also for those that only a search which names them has."""

import re
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from privtune.core.errors import InputError
from privtune.dataset.measures import scores
from privtune.dataset.measures.measure import MEASURES, SHARE, Measure

_RECALL_AT_PRECISION = re.compile(r"recall_at_precision_([1-9][0-9]?|100)")
_USERS_NAMES: set[str] = set()
"""Only names are kept here, so searches with different functions under one name stay apart."""


def measure_of(name: str) -> Measure:
    """Return the measure of a name such as `auc`, `val_auc` or `test_auc`.

    Raises:
        InputError: it is unknown, as when a search was run with a package that is now missing.
    """
    split, _, rest = name.partition("_")
    for bare in (rest, name) if split in ("val", "test") else (name,):
        if bare in _USERS_NAMES:
            return users_measure(bare)
        if measure := MEASURES.get(bare) or recall_at_precision(bare):
            return measure
    raise InputError(f"The measure {name} is unknown. Install the package that adds it.")


def recall_at_precision(name: str) -> Measure | None:
    """Return the measure of a name such as `recall_at_precision_75`, or None for any other name."""
    match = _RECALL_AT_PRECISION.fullmatch(name)
    if not match:
        return None
    function = partial(scores.recall_at_precision, int(match[1]) / 100)
    return Measure(name, function, bounds=SHARE, title=f"recall at {match[1]}% precision")


def declare_users_measures(names: Iterable[str]) -> None:
    """Let `measure_of` describe the measures that a spec or a search folder names."""
    _USERS_NAMES.update(name for name in names if not recall_at_precision(name))


def users_measure(name: str) -> Measure:
    """Describe a user's measure. Its function is not here, but with its spec or its search."""

    def function(*_: object) -> NoReturn:
        raise InputError(f"The measure {name} can only be taken with the search that names it.")

    return Measure(name, function, is_users=True)
