"""What the statistics say, in the sentences that the report and the terminal share."""

import pandas as pd

from privtune.results.analysis.importance import SEED_SHARE
from privtune.results.report.text import listed, with_spread


def noise_findings(summary: pd.DataFrame, objective: str, named: int = 0) -> list[str]:
    """Say which configurations cannot be told from the best, and which of them is smallest.

    Args:
        named: how many of them to give by name.
    """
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
        finding = f"{within_noise} of the {tested} others tested cannot be told from the best"
        if named:
            names = scored["configuration"].iloc[1:][others.fillna(False)]
            finding += f": {listed(names.tolist(), named)}"
        finding += "."

        (smallest,) = scored[scored["smallest_within_noise"]].to_dict("records")
        if smallest["configuration"] != scored["configuration"].iloc[0]:
            finding += (
                f" The smallest steady one is {smallest['configuration']}, with "
                f"{smallest['parameters']:,} parameters and {with_spread(smallest, objective)} on "
                "validation."
            )
        else:
            finding += " No steady one that comes close to the best is smaller than it."
        findings.append(finding)
    elif tested:
        findings.append("The best is ahead of every configuration tested, by more than noise.")
    if untested:
        findings.append(
            f"Configurations not tested: {untested}. They have one seed, or all their seeds "
            "collapsed in a family where that can be bad luck."
        )
    if not scored["image_noise"].all():
        findings.append(
            "Some runs have no stored score for each image, so the test misses most of the noise "
            "from the choice of images. A new --out trains them again, and keeps their scores."
        )
    return findings


def importance_findings(summary: pd.DataFrame) -> list[str]:
    """Say which keys have no effect beyond chance, and which ones the runs cannot judge."""
    shares = summary.filter(regex="^importance_").max().rename(_name_of_share)
    within_chance = ", ".join(map(str, shares.index[shares == 0]))
    unknown = ", ".join(map(str, shares.index[shares.isna()]))

    findings = []
    if within_chance:
        findings.append(f"The runs cannot tell these keys' effect from chance: {within_chance}.")
    if unknown:
        findings.append(
            f"The runs cannot tell whether these keys matter: {unknown}. There are too few "
            "configurations, or the keys only change together with others."
        )
    return findings


def variance_shares(summary: pd.DataFrame) -> dict[str, float]:
    """Return the shares of the variance above 0, by key or as "the seed", the largest first."""
    # Every row holds the same shares, so `max` only turns each column into its one value.
    shares = summary.filter(regex=f"^importance_|^{SEED_SHARE}$").max()
    ranked = shares[shares > 0].sort_values(ascending=False, kind="stable")
    return {_name_of_share(column): share for column, share in ranked.items()}


def _name_of_share(column: object) -> str:
    return "the seed" if column == SEED_SHARE else str(column).removeprefix("importance_")
