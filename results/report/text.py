"""How the report and the terminal write a result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

SYNTHETIC_NOTE = "Synthetic data"
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}

_MEASURE_NAMES = {
    "auc": "AUC",
    "f1": "F1",
    "precision_negative": "negative-class precision",
    "recall_negative": "negative-class recall",
    "f1_negative": "negative-class F1",
}


def shown_metrics(objective: str) -> list[str]:
    """Return the objective, its measure on the test split, and the paper's three test measures."""
    papers = ["test_balanced_accuracy", "test_recall", "test_accuracy"]
    return list(dict.fromkeys([objective, on_test(objective), *papers]))


def on_test(objective: str) -> str:
    """Return `test_auc` for `val_auc`."""
    return "test_" + objective.removeprefix("val_")


def measure_name(metric: str) -> str:
    """Return a measure in words and without its split, such as "AUC" for `val_auc`."""
    measure = metric.removeprefix("val_").removeprefix("test_")
    return _MEASURE_NAMES.get(measure, measure.replace("_", " "))


def metric_name(metric: str) -> str:
    """Return a measure in words with its split, such as "validation AUC"."""
    split = metric.partition("_")[0]
    if split not in ("val", "test"):
        return measure_name(metric)
    return f"{SPLIT_NAMES[split]} {measure_name(metric)}"


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Return "a", "a and b" or "a, b and c", or "a, b and 7 more" if `most` is 2."""
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def p_value(value: float) -> str:
    if math.isnan(value):
        return "–"
    if value < 0.001:
        return "<0.001"
    # Rounding down keeps a difference at 0.0497 from being shown as 0.050.
    return f"{math.floor(round(1000 * value, 9)) / 1000:.3f}"


def percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{100 * value:.1f}"


def is_percentage(metric: str) -> bool:
    """Say whether a measure is a share. Only the loss is not."""
    return not metric.endswith("loss")


def formatted(value: float, metric: str) -> str:
    """Write a share as a percentage without its sign, and a loss with three decimals."""
    return percent(value) if is_percentage(metric) or math.isnan(value) else f"{value:.3f}"


def signed(value: float, metric: str) -> str:
    """Write a difference in a measure, such as "+2.3"."""
    return ("+" if value > 0 else "") + formatted(value, metric)


def with_unit(value: float, metric: str) -> str:
    """Write a measure for a sentence, such as "76.1%" or "0.412"."""
    return formatted(value, metric) + ("%" if is_percentage(metric) else "")


def with_spread(row: Mapping[Any, Any], metric: str) -> str:
    """Return a summary row's mean ± deviation. One run has no deviation."""
    mean = formatted(row[f"{metric}_mean"], metric)
    std = row[f"{metric}_std"]
    return mean if math.isnan(std) else f"{mean} ± {formatted(std, metric)}"


def interval(row: Mapping[Any, Any], metric: str, kind: str) -> str:
    """Return a summary row's interval of a `kind`, which is `ci` or `boot`."""
    low, high = (row.get(f"{metric}_{kind}_{end}", math.nan) for end in ("low", "high"))
    return between(low, high, metric)


def between(low: float, high: float, metric: str) -> str:
    return "–" if math.isnan(low) else f"{formatted(low, metric)} to {formatted(high, metric)}"
