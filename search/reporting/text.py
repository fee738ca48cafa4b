"""How the report and the terminal write a result."""

import math
from collections.abc import Mapping
from typing import Any


def shown_metrics(objective: str) -> list[str]:
    """Return the objective, then the paper's three test measures."""
    return [objective, "test_balanced_accuracy", "test_recall", "test_accuracy"]


def percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{100 * value:.1f}"


def is_percentage(metric: str) -> bool:
    """Say whether a measure is a share. Only the loss is not."""
    return not metric.endswith("loss")


def formatted(value: float, metric: str) -> str:
    """Write a share as a percentage without its sign, and a loss with three decimals."""
    return percent(value) if is_percentage(metric) or math.isnan(value) else f"{value:.3f}"


def with_spread(row: Mapping[Any, Any], metric: str) -> str:
    """Return a summary row's mean ± deviation. One run has no deviation."""
    mean = formatted(row[f"{metric}_mean"], metric)
    std = row[f"{metric}_std"]
    return mean if math.isnan(std) else f"{mean} ± {formatted(std, metric)}"


def interval(row: Mapping[Any, Any], metric: str, kind: str) -> str:
    """Return a summary row's interval of a `kind`, which is `ci` or `boot`."""
    low = row[f"{metric}_{kind}_low"]
    high = row[f"{metric}_{kind}_high"]
    return "–" if math.isnan(low) else f"{formatted(low, metric)} to {formatted(high, metric)}"
