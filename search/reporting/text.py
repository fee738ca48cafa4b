"""How the report and the terminal write a result."""

import math
from collections.abc import Mapping
from typing import Any


def shown_metrics(objective: str) -> list[str]:
    """Return the objective, then the paper's three test measures."""
    return [objective, "test_balanced_accuracy", "test_recall", "test_accuracy"]


def percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{100 * value:.1f}"


def with_spread(row: Mapping[Any, Any], metric: str) -> str:
    """Return a summary row's mean ± deviation. One run has no deviation."""
    mean = row[f"{metric}_mean"]
    std = row[f"{metric}_std"]
    if math.isnan(std):
        return percent(mean)
    return f"{percent(mean)} ± {percent(std)}"


def interval(row: Mapping[Any, Any], name: str) -> str:
    """Return a summary row's interval, from its columns `NAME_low` and `NAME_high`."""
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    return "–" if math.isnan(low) else f"{percent(low)} to {percent(high)}"
