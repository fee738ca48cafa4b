"""Where the variance of a run's score comes from: the seed, and each key."""

import math
from collections.abc import Sequence

import pandas as pd

SEED_SHARE = "seed_variance_share"
_MOST_LEVELS = 8
_BINS = 4


def variance_shares(keys: pd.DataFrame, scores: "pd.Series[float]") -> dict[str, float]:
    """Return the seed's share, and `importance_KEY` for each key's main effect.

    Args:
        keys: a row per configuration.
        scores: by configuration and seed.
    """
    groups = scores.groupby(level=0)
    means, seeds = groups.mean(), groups.size()
    freedom = (seeds - 1).sum()
    within = (groups.var() * (seeds - 1)).sum() / freedom if freedom else math.nan
    noise = within if freedom else 0
    # The means scatter by their seeds too, which is no doing of the keys.
    among = means.var() if len(means) > 1 else 0
    between = max(0, among - noise * (1 / seeds).mean()) if among else 0
    if not (total := between + noise):
        return dict.fromkeys(share_columns(list(keys)), math.nan)
    keys = keys.reindex(means.index)
    models = keys["model"] if "model" in keys else pd.Series("", means.index)
    shares = [within / total]
    for key in keys:
        # Within each model, or a key that only one of them varies would get the credit for it.
        parts = [means] if key == "model" else [part for _, part in means.groupby(models)]
        squares = sum(_explained(keys[key][part.index], part) for part in parts)
        shares.append(min(squares / max(1, len(means) - 1), between) / total)
    return dict(zip(share_columns(list(keys)), map(float, shares), strict=True))


def share_columns(keys: Sequence[object]) -> list[str]:
    return [SEED_SHARE, *(f"importance_{key}" for key in keys)]


def _explained(levels: "pd.Series[str]", own: "pd.Series[float]") -> float:
    """Return the sum of squares that a key's levels explain, less what chance would."""
    numbers = pd.to_numeric(levels, errors="coerce")
    if levels.nunique() > _MOST_LEVELS and numbers.notna().all():
        levels = pd.qcut(numbers, _BINS, duplicates="drop").astype(str)
    if (count := levels.nunique()) < 2:
        return 0
    fitted = own.groupby(levels).transform("mean")
    chance = ((own - fitted) ** 2).sum() / (len(own) - count) if len(own) > count else 0
    explained = ((fitted - own.mean()) ** 2).sum() - (count - 1) * chance
    return max(0.0, float(explained))
