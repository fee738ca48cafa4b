"""The order of summary.csv, as a text by which MLflow can sort.

MLflow's table sorts by one column. A rank would do, but one new result would then change the runs
of most configurations. This text depends on a configuration's own results alone.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterable, Mapping

from privtune.results.store.objectives import direction

_LAST = 10**12 - 1


def sort_key(finished: int, objective: str, mean: float, parameters: int | None) -> str:
    """Return digits that put more runs first, then the better mean, then the smaller model."""
    loss = math.inf if math.isnan(mean) else -direction(objective) * mean
    size = _LAST if parameters is None else parameters
    return f"{_LAST - finished:012}{_ordinal(loss):020}{size:012}"


def places_among_equals(keys: Mapping[str, str], ranked: Iterable[str]) -> dict[str, int]:
    """Return for each id in `ranked` how many ids before it have the same sort key."""
    seen: Counter[str] = Counter()
    places = {}
    for id_ in ranked:
        places[id_] = seen[keys[id_]]
        seen[keys[id_]] += 1
    return places


def _ordinal(value: float) -> int:
    """Return a float's place among all floats."""
    bits = int.from_bytes(struct.pack(">d", abs(value)))
    return 2**63 + (bits if value > 0 else -bits)
