"""A range of numbers for a sampler to draw from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold
from privtune.search.spec.keys import Key

_FIELDS = ("low", "high", "log", "step")


@dataclass(frozen=True)
class Range:
    """Both ends belong to it. It holds whole numbers if they are `int`."""

    low: float
    high: float
    log: bool
    step: float | None

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def tidy(self, drawn: float) -> float:
        """Round a drawn number to what a person would write, and could type again."""
        if isinstance(self.low, int):
            return int(drawn)
        narrow = self.high - self.low < 0.1 * abs(self.high)
        digits = 10 if self.step or narrow else 3
        return min(max(float(f"{drawn:.{digits}g}"), self.low), self.high)


def parse_range(written: Mapping[Any, Any], keys: Sequence[Key], where: str) -> Range:
    """Check a range against the key of each model that takes it."""
    given, key = {fold(name): value for name, value in written.items()}, keys[0]
    problem = f"{where}: the range for {key.name}"
    if not all(one.number for one in keys):
        raise InputError(f"{where}: {key.name} is no number, so it takes a list and not a range.")
    for name in given.keys() - _FIELDS:
        raise InputError(f"{problem} has no {name!r}. {suggest(name, _FIELDS)}")
    for one in keys:
        low, high = (one.check(given[end], where) if end in given else None for end in _FIELDS[:2])
    if low is None or high is None or low >= high:
        raise InputError(f"{problem} needs a low and a high number, the low one smaller.")
    log = Key("log", bool).check(given.get("log", False), where)
    step = Key("step", type(low) | None, {"gt": 0}).check(given.get("step"), where)
    if log and (step or low <= 0):
        raise InputError(f"{problem} is logarithmic, so it needs a low above 0 and takes no step.")
    if step and abs((steps := (high - low) / step) - round(steps)) > 1e-6:
        raise InputError(f"{problem} does not reach {high} from {low} in steps of {step}.")
    return Range(low, high, log, step)
