"""The order of summary.csv, as a text by which MLflow can sort.

MLflow's table sorts by one column. A rank would do, but one new result would then change the runs
of most configurations. This text depends on a configuration's own results alone.
"""

import math
import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from privtune.results.store.objectives import direction

_LAST = 10**12 - 1


@dataclass(frozen=True)
class Standing:
    """What decides a configuration's place."""

    name: str
    finished: int
    mean: float
    parameters: int | None


class Ranking:
    """The configurations by their ids. While a search runs, this is ahead of its summary.csv."""

    def __init__(self, objective: str) -> None:
        self._objective = objective
        self._standings: dict[str, Standing] = {}
        self._keys: dict[str, str] = {}

    def put(self, config_id: str, standing: Standing) -> None:
        self._standings[config_id] = standing
        self._keys[config_id] = self._sort_key(standing)

    def order_of(self, config_id: str) -> str:
        """Return the text to sort a configuration by, or "" if it is not ranked."""
        return self._keys.get(config_id, "")

    def leader(self, rows: Mapping[str, Mapping[str, str]]) -> Standing | None:
        """Return the first configuration, if it has a score. `rows` decide a tie."""
        first = min([*rows, *self._keys], key=self._keys.__getitem__, default=None)
        if first is None or math.isnan(self._standings[first].mean):
            return None
        return self._standings[first]

    def orders_and_verdicts(
        self, rows: Mapping[str, Mapping[str, str]]
    ) -> dict[str, tuple[str, str]]:
        """Return each configuration's text to sort by, and its verdict.

        Args:
            rows: those of summary.csv, which orders the configurations that tie. A verdict is left
                empty if its row has got more runs since, or another configuration now leads.
        """
        best = next(iter(rows), None)
        has_same_best = best is not None and self._keys[best] == min(self._keys.values())

        outcome = {config_id: (key, "") for config_id, key in self._keys.items()}
        ties: Counter[str] = Counter()
        for config_id, row in rows.items():
            key = self._keys[config_id]
            order = f"{key}{ties[key]:07}" if ties[key] else key
            ties[key] += 1
            holds = has_same_best and int(row["n"]) == self._standings[config_id].finished
            outcome[config_id] = (order, row.get("verdict", "") if holds else "")
        return outcome

    def _sort_key(self, standing: Standing) -> str:
        """Return digits that put more runs first, then the better mean, then the smaller model."""
        loss = -direction(self._objective) * standing.mean
        place = _place_among_floats(math.inf if math.isnan(loss) else loss)
        size = _LAST if standing.parameters is None else standing.parameters
        return f"{_LAST - standing.finished:012}{place:020}{size:012}"


def _place_among_floats(value: float) -> int:
    bits = int.from_bytes(struct.pack(">d", abs(value)))
    return 2**63 + (bits if value > 0 else -bits)
