"""Where the variance of a run's score comes from: the seed, and each key."""

import math

import pandas as pd

SEED_SHARE = "seed_variance_share"
_MAX_LEVELS = 8
"""A number with more values than this is grouped into `_BINS` quantiles."""
_BINS = 4


def variance_shares(keys: pd.DataFrame, scores: "pd.Series[float]") -> dict[str, float]:
    """Return the seed's share, and `importance_KEY` for each key's main effect.

    Args:
        keys: a row for each configuration, with the value of each key as text.
        scores: indexed by configuration and seed.
    """
    columns = [SEED_SHARE, *(f"importance_{key}" for key in keys)]
    groups = scores.groupby(level=0)
    means = groups.mean()
    seed_counts = groups.size()

    # With one seed for each configuration, the seed's variance is unknown and counts as 0.
    freedom = (seed_counts - 1).sum()
    seed_variance = (groups.var() * (seed_counts - 1)).sum() / freedom if freedom else 0

    # The means scatter by their seeds too, and that part is not caused by the keys.
    key_variance = 0.0
    if len(means) > 1:
        key_variance = max(0, means.var() - seed_variance * (1 / seed_counts).mean())
    total = key_variance + seed_variance
    if not total:
        return dict.fromkeys(columns, math.nan)

    keys = keys.reindex(means.index)
    models = keys["model"] if "model" in keys else pd.Series("", means.index)
    shares = [seed_variance / total if freedom else math.nan]
    for key in keys:
        # A key is judged within each model. Otherwise a key that only one model has would get the
        # credit for the difference between the models.
        parts = [means] if key == "model" else [part for _, part in means.groupby(models)]
        squares = sum(_explained_squares(keys[key][part.index], part) for part in parts)
        explained_variance = squares / max(1, len(means) - 1)
        shares.append(min(explained_variance, key_variance) / total)
    return dict(zip(columns, map(float, shares), strict=True))


def _explained_squares(levels: "pd.Series[str]", means: "pd.Series[float]") -> float:
    """Return the sum of squares that a key's levels explain, less what chance would explain."""
    numbers = pd.to_numeric(levels, errors="coerce")
    if levels.nunique() > _MAX_LEVELS and numbers.notna().all():
        levels = pd.qcut(numbers, _BINS, duplicates="drop").astype(str)
    level_count = levels.nunique()
    if level_count < 2:
        return 0

    fitted = means.groupby(levels).transform("mean")
    freedom = len(means) - level_count
    residual_variance = ((means - fitted) ** 2).sum() / freedom if freedom > 0 else 0
    explained = ((fitted - means.mean()) ** 2).sum() - (level_count - 1) * residual_variance
    return max(0.0, float(explained))
