"""How the report and the terminal write a result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from privtune.dataset.measures import measure_of
from privtune.results.store.objectives import PARAMETERS

SYNTHETIC_NOTE = "Synthetic data"
UNKNOWN = "–"
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def on_test(objective: str) -> str:
    """Return `test_auc` for `val_auc`."""
    return "test_" + objective.removeprefix("val_")


def measure_name(name: str) -> str:
    """Return a measure in words and without its split, such as "AUC" for `val_auc`."""
    measure = measure_of(name)
    return measure.title or measure.name.replace("_", " ")


def full_name(name: str) -> str:
    """Return an objective or a measure in words with its split, such as "validation AUC"."""
    if name == PARAMETERS:
        return name
    split = name.partition("_")[0]
    if split not in ("val", "test"):
        return measure_name(name)
    return f"{SPLIT_NAMES[split]} {measure_name(name)}"


def listed(items: Sequence[str], most: int | None = None, joint: str = "and") -> str:
    """Return "a", "a and b" or "a, b and c", or "a, b and 7 more" if `most` is 2."""
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def p_value(value: float) -> str:
    if math.isnan(value):
        return UNKNOWN
    if value < 0.001:
        return "<0.001"
    # Rounding down keeps a difference at 0.0497 from being shown as 0.050.
    return f"{math.floor(round(1000 * value, 9)) / 1000:.3f}"


def percent(value: float) -> str:
    return UNKNOWN if math.isnan(value) else f"{100 * value:z.1f}"


def parameters(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def is_percentage(measure: str) -> bool:
    return measure_of(measure).is_share


def lower_is_better(measure: str) -> bool:
    return not measure_of(measure).higher_is_better


def unit(measure: str, of_a_share: str = "%") -> str:
    """Say how to read a measure's figures, such as "%" or "lower is better"."""
    if not is_percentage(measure):
        return "lower is better" if lower_is_better(measure) else "higher is better"
    return f"{of_a_share}, lower is better" if lower_is_better(measure) else of_a_share


def except_for(shown: Iterable[str]) -> str:
    """Return the end of a statement that figures are percentages, such as ", except the loss"."""
    others = (name for name in shown if name != PARAMETERS and not is_percentage(name))
    names = list(dict.fromkeys(f"the {measure_name(name)}" for name in others))
    return f", except {listed(names)}" if names else ""


def formatted(value: float, measure: str) -> str:
    """Write a share as a percentage without its sign, and any other with three decimals."""
    return percent(value) if is_percentage(measure) or math.isnan(value) else f"{value:z.3f}"


def signed(value: float, measure: str) -> str:
    """Write a difference in a measure, such as "+2.3"."""
    return ("+" if value > 0 else "") + formatted(value, measure)


def points(difference: float, measure: str) -> str:
    """Write a difference for a sentence, such as "2.3 points" or "0.012"."""
    return formatted(difference, measure) + (" points" if is_percentage(measure) else "")


def with_unit(value: float, measure: str) -> str:
    """Write a measure for a sentence, such as "76.1%" or "0.412"."""
    return formatted(value, measure) + ("%" if is_percentage(measure) else "")


def with_spread(row: Mapping[Any, Any], measure: str) -> str:
    """Return a summary row's mean ± deviation. One run has no deviation."""
    mean = formatted(row[f"{measure}_mean"], measure)
    std = row[f"{measure}_std"]
    return mean if math.isnan(std) else f"{mean} ± {formatted(std, measure)}"


def interval(row: Mapping[Any, Any], measure: str, kind: str) -> str:
    """Return a summary row's interval of a `kind`, which is `ci` or `boot`."""
    low, high = (row.get(f"{measure}_{kind}_{end}", math.nan) for end in ("low", "high"))
    return between(low, high, measure)


def between(low: float, high: float, measure: str) -> str:
    """Write an interval, unless it is unknown or both ends would read the same."""
    start, end = formatted(low, measure), formatted(high, measure)
    return UNKNOWN if start == end else f"{start} to {end}"


def verdict(row: Mapping[Any, Any]) -> str:
    """Return a summary row's verdict or, if it has no score, what became of its runs."""
    if isinstance(row["verdict"], str):
        return row["verdict"]
    if row["n"]:
        return UNKNOWN
    return next((status for status in ("failed", "pruned") if row[status]), "skipped")
