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
    """The numbers from `low` to `high`, both included. They are whole if the ends are `int`."""

    low: float
    high: float
    log: bool
    step: float | None

    def __iter__(self) -> Iterator[float]:
        """Yield the two ends, which stand for the range where a space is listed."""
        return iter((self.low, self.high))

    def rounded(self, drawn: float) -> float:
        """Round a drawn number to what a person would write, and could type again."""
        if isinstance(self.low, int):
            return int(drawn)

        # Three digits could miss a step, and would leave few values in a range like 0.99 to 0.999.
        is_narrow = self.high - self.low < 0.1 * abs(self.high)
        digits = 10 if self.step or is_narrow else 3
        rounded = float(f"{drawn:.{digits}g}")
        return min(max(rounded, self.low), self.high)


def parse_range(written: Mapping[Any, Any], keys: Sequence[Key], where: str) -> Range:
    """Check a range such as `{low: 1, high: 4}`.

    Args:
        keys: the key as each of the block's families declares it. Their limits may differ.
    """
    name = keys[0].name
    if not all(key.is_number for key in keys):
        raise InputError(f"{where}: {name} is no number, so it takes a list and not a range.")

    problem = f"{where}: the range for {name}"
    given = {fold(field): value for field, value in written.items()}
    for field in given:
        if field not in _FIELDS:
            raise InputError(f"{problem} has no {field!r}. {suggest(field, _FIELDS)}")

    for key in keys:
        low = key.check(given["low"], where) if "low" in given else None
        high = key.check(given["high"], where) if "high" in given else None
    if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
        raise InputError(f"{problem} needs a low and a high number, the low one smaller.")
    if type(low) is not type(high):  # a key that takes both kinds of number
        low, high = float(low), float(high)

    log = Key("log", bool).check(given.get("log", False), where)
    step = Key("step", type(low) | None, {"gt": 0}).check(given.get("step"), where)
    if log and (step or low <= 0):
        raise InputError(f"{problem} is logarithmic, so it needs a low above 0 and takes no step.")
    if step:
        step_count = (high - low) / step
        if abs(step_count - round(step_count)) > 1e-6:
            raise InputError(f"{problem} does not reach {high} from {low} in steps of {step}.")
    return Range(low, high, log, step)
