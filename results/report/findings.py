"""What a search has found, in the sentences that the report, the terminal and a notebook share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from privtune.core.words import counted
from privtune.dataset.measures import measure_of
from privtune.dataset.paired import margin_for
from privtune.results.analysis.importance import SEED_SHARE
from privtune.results.report import text

THE_SEED = "the seed"
_LEAST_SHARE = 0.005
"""A smaller share of the variance would be written as 0%."""


@dataclass(frozen=True)
class Findings:
    answer: list[str]
    """The sentences that open the report and end the terminal's output."""
    details: list[str]
    """A paragraph on the best row's rivals, or one for each ablated key."""
    sources: list[str]
    """What each source adds, for where there is no room for the report's table of that."""
    progress: str | None
    """How far the search is, if it is still running."""


def margin_of(best: Mapping[Any, Any], objective: str) -> str:
    """Return the gap under which a row is level with the best, such as "2.0 points"."""
    margin = margin_for(measure_of(objective), best[f"{objective}_mean"])
    return text.points(margin, objective)


def rival_findings(summary: pd.DataFrame, objective: str) -> list[str]:
    """Say how the other configurations stand to the best, and what would settle the open ones."""
    scored = summary[summary["n"] > 0]
    if len(scored) < 2:
        return []
    best, *others = scored.to_dict("records")

    sentences = [_count_verdicts(others, margin_of(best, objective))]
    remedies = Counter(row["to_settle"] for row in others if row["verdict"] == "undecided")
    if len(remedies) == 1:
        sentences.append(f"It takes {next(iter(remedies))} to settle that.")
    elif remedies:
        clauses = [f"{remedy} to settle {count:,}" for remedy, count in remedies.most_common()]
        sentences.append(f"It takes {text.listed(clauses)}.")

    for row in others:
        if row["smallest_within_noise"] and row["parameters"] is not None:
            sentences.append(
                f"The smallest that is level with it is {row['configuration']}, with "
                f"{counted(row['parameters'], 'parameter')}."
            )
    if not scored["image_noise"].all():
        sentences.append(
            "Some runs have no stored score for each image, so the comparison misses most of the "
            "noise from the choice of images. A new --out trains them again, and keeps their "
            "scores."
        )
    return sentences


def _count_verdicts(others: list[dict[Any, Any]], margin: str) -> str:
    states = {
        "level": f"level with the best (within {margin})",
        "behind": "behind",
        "undecided": "undecided",
    }
    counts = Counter(row["verdict"] for row in others)
    found = {state: counts[verdict] for verdict, state in states.items() if counts[verdict]}

    if len(others) == 1:
        return f"The other configuration, {others[0]['configuration']}, is {next(iter(found))}."
    if len(found) == 1:
        every = "Both" if len(others) == 2 else f"All {len(others):,}"
        return f"{every} other configurations are {next(iter(found))}."
    clauses = [f"{n:,} {'is' if n == 1 else 'are'} {state}" for state, n in found.items()]
    return f"Of the {len(others):,} other configurations, {text.listed(clauses)}."


def variance_shares(summary: pd.DataFrame) -> dict[str, float]:
    """Return the shares of the variance worth naming, by key or `THE_SEED`, the largest first."""
    if summary["n"].gt(0).sum() < 2:
        return {}
    # Every row holds the same shares, so `max` only turns each column into its one value.
    shares = summary.filter(regex=f"^importance_|^{SEED_SHARE}$").max()
    ranked = shares[shares > _LEAST_SHARE].sort_values(ascending=False, kind="stable")
    return {_name_of_share(column): share for column, share in ranked.items()}


def _name_of_share(column: object) -> str:
    return THE_SEED if column == SEED_SHARE else str(column).removeprefix("importance_")
