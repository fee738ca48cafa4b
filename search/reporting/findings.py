"""What the statistics say, in the sentences that the report and the terminal share."""

import pandas as pd

from privtune.search.reporting.text import with_spread
from privtune.search.stats.importance import SEED_SHARE


def noise_findings(summary: pd.DataFrame, objective: str) -> list[str]:
    """Say which configurations cannot be told from the best, and which of them is smallest."""
    scored = summary[summary["n"] > 0]
    if scored.empty:
        return []
    if scored["n_seeds"].iloc[0] < 2:
        return ["With one seed, nothing can be told from noise. Run it again with --seeds 5."]
    if len(scored) == 1:
        return []
    others = scored["within_noise"].iloc[1:]
    tested, close = others.count(), int(others.sum())
    findings = []
    if tested and not close:
        findings.append("The best is ahead of every configuration tested, by more than seed noise.")
    elif tested:
        (row,) = scored[scored["smallest_within_noise"]].to_dict("records")
        findings.append(f"{close} of the {tested} others tested cannot be told from the best.")
        if row["configuration"] != scored["configuration"].iloc[0]:
            findings[-1] += (
                f" The smallest steady one is {row['configuration']}, with "
                f"{row['parameters']:,} parameters and {with_spread(row, objective)} on validation."
            )
    if untested := len(others) - tested:
        findings.append(f"Configurations not tested, for want of a second seed: {untested}.")
    return findings


def variance_shares(summary: pd.DataFrame) -> dict[str, float]:
    """Return the known shares of the variance, the largest first."""
    shares = summary.filter(regex=f"^importance_|^{SEED_SHARE}$").max().dropna()
    return {
        "the seed" if name == SEED_SHARE else str(name).removeprefix("importance_"): share
        for name, share in shares.sort_values(ascending=False, kind="stable").items()
    }
