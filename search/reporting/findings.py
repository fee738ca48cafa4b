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

    # `within_noise` is empty for a configuration that could not be tested.
    others = scored["within_noise"].iloc[1:]
    tested = others.count()
    untested = len(others) - tested
    within_noise = int(others.sum())

    findings = []
    if within_noise:
        finding = f"{within_noise} of the {tested} others tested cannot be told from the best."
        (smallest,) = scored[scored["smallest_within_noise"]].to_dict("records")
        if smallest["configuration"] != scored["configuration"].iloc[0]:
            finding += (
                f" The smallest steady one is {smallest['configuration']}, with "
                f"{smallest['parameters']:,} parameters and {with_spread(smallest, objective)} on "
                "validation."
            )
        findings.append(finding)
    elif tested:
        findings.append("The best is ahead of every configuration tested, by more than seed noise.")
    if untested:
        findings.append(f"Configurations not tested, for want of a second seed: {untested}.")
    return findings


def variance_shares(summary: pd.DataFrame) -> dict[str, float]:
    """Return the known shares of the variance by key, or as "the seed", the largest first."""
    # Every row holds the same shares, so `max` only turns each column into its one value.
    shares = summary.filter(regex=f"^importance_|^{SEED_SHARE}$").max().dropna()

    named_shares = {}
    for column, share in shares.sort_values(ascending=False, kind="stable").items():
        name = "the seed" if column == SEED_SHARE else str(column).removeprefix("importance_")
        named_shares[name] = share
    return named_shares
