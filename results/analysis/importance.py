"""Where the variance of a run's score comes from: the seed, and each key.

The configurations' means are regressed on all the keys at once, so a key gets no credit for going
along with another, as keys do under TPE. Optuna's importances always sum to 1 and have no test
against chance, so they name a leading key even where nothing matters.
"""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import fdtrc

SEED_SHARE = "seed_variance_share"

_LEVEL = 0.02
"""The chance that any key without an effect gets a share."""
_MAX_LEVELS = 8
"""A number with more values than this is fitted by a polynomial of its rank."""
_DEGREE = 3
_MIN_FREEDOM = 2
_ORDERS = 32

Floats = NDArray[np.float64]


def variance_shares(keys: pd.DataFrame, scores: "pd.Series[float]") -> dict[str, float]:
    """Return the seed's share, and `importance_KEY` for each key's main effect.

    A key's share is 0 if its effect is within chance, and NaN if the runs cannot show it at all.

    Args:
        keys: a row for each configuration, with the value of each key as text.
        scores: indexed by configuration and seed.
    """
    groups = scores.groupby(level=0)
    means = groups.mean()
    seed_counts = groups.size()

    # With one seed for each configuration, the seed's variance is unknown and counts as 0.
    seed_freedom = int((seed_counts - 1).sum())
    seed_variance = (groups.var() * (seed_counts - 1)).sum() / max(1, seed_freedom)

    # The means scatter by their seeds too, and that part is not caused by the keys.
    key_variance = 0.0
    if len(means) > 1:
        key_variance = max(0, means.var() - seed_variance * (1 / seed_counts).mean())
    total = key_variance + seed_variance

    explained = dict.fromkeys(keys.columns, math.nan)
    if total and len(means) > 1:
        keys = keys.reindex(means.index)
        regression = _Regression(keys, np.asarray(means, np.float64))
        if _is_full_grid(keys) and seed_counts.nunique() == 1:
            regression.add_seeds(seed_variance / seed_counts.iloc[0], seed_freedom)
        explained |= regression.explained_variances()

    # Sampling noise can put the keys' sum above their joint part.
    explained_total = np.nansum(list(explained.values()))
    scale = min(1, key_variance / explained_total) / total if explained_total else 1
    shares = {f"importance_{key}": float(scale * part) for key, part in explained.items()}
    seed_share = seed_variance / total if total and seed_freedom else math.nan
    return {SEED_SHARE: float(seed_share), **shares}


def _is_full_grid(keys: pd.DataFrame) -> bool:
    """Say whether each model has every combination of its keys' values."""
    parts = [part for _, part in keys.groupby("model")] if "model" in keys else [keys]
    return all(len(part) == math.prod(map(int, part.nunique(dropna=False))) for part in parts)


class _Regression:
    """Least-squares fits of the configurations' means on any set of keys."""

    def __init__(self, keys: pd.DataFrame, means: Floats) -> None:
        bases = {key: _basis(keys, key) for key in keys.columns}
        self._keys = [key for key, basis in bases.items() if basis.shape[1]]
        self._key_of_column = np.repeat(list(bases), [basis.shape[1] for basis in bases.values()])
        self._count = len(means)
        # The triangular factor gives the same fits, at a cost that does not grow with the search.
        table = np.column_stack([*bases.values(), means - means.mean()])
        self._table = np.asarray(np.linalg.qr(table, mode="r"))
        self._seed_squares = 0.0
        self._seed_freedom = 0
        self._fits: dict[frozenset[str], tuple[float, int]] = {}

    def add_seeds(self, variance_of_a_mean: float, freedom: int) -> None:
        """Let the seeds measure the error too.

        That holds only in a full grid. Elsewhere a key can pick up what other keys do together,
        and only the scatter of the configurations around the fit shows how much that is.
        """
        self._seed_squares = variance_of_a_mean * freedom
        self._seed_freedom = freedom

    def explained_variances(self) -> dict[str, float]:
        """Return the variance that each key explains. Keys that cannot be judged are left out."""
        fitted = self._keys_that_fit()
        significant = self._drop_insignificant(fitted)
        variances = dict.fromkeys(fitted, 0.0)
        for key, squares in self._average_over_orders(significant).items():
            variances[key] = max(0.0, squares) / (self._count - 1)
        return {key: value for key, value in variances.items() if not self._has_a_twin(key)}

    def _keys_that_fit(self) -> list[str]:
        """Take in the keys, the most telling first, while enough is left to measure the error."""
        needed = max(_MIN_FREEDOM, self._count // 4)
        fitted: list[str] = []
        while True:
            others = (key for key in self._keys if key not in fitted)
            errors = {key: self._error([*fitted, key]) for key in others}
            allowed = {key: error for key, (error, freedom) in errors.items() if freedom >= needed}
            if not allowed:
                return fitted
            fitted.append(min(allowed, key=allowed.__getitem__))

    def _drop_insignificant(self, fitted: list[str]) -> list[str]:
        kept = fitted.copy()
        while kept:
            p_values = {key: self._p_value(key, kept) for key in kept}
            weakest = max(kept, key=p_values.__getitem__)
            if p_values[weakest] < _LEVEL / len(self._keys):
                break
            kept.remove(weakest)
        return kept

    def _p_value(self, key: str, keys: list[str]) -> float:
        """Return the F-test of what `key` adds to the other `keys`."""
        squares, added = self._gain(key, [other for other in keys if other != key])
        error, freedom = self._error(keys)
        rounding = 1e-12 * self._fit([])[0]
        if not added or squares <= rounding:
            return 1.0
        return float(fdtrc(added, freedom, squares / added / max(error, rounding)))

    def _average_over_orders(self, keys: list[str]) -> dict[str, float]:
        """Return each key's Shapley value: its mean gain over orders of entry, less chance."""
        error, _ = self._error(keys)
        generator = np.random.default_rng(0)
        orders = [generator.permutation(keys).tolist() for _ in range(_ORDERS // 2)]
        totals = dict.fromkeys(keys, 0.0)
        for order in [*orders, *(order[::-1] for order in orders)]:
            for position, key in enumerate(order):
                squares, added = self._gain(key, order[:position])
                totals[key] += (squares - added * error) / _ORDERS
        return totals

    def _has_a_twin(self, key: str) -> bool:
        """Say whether the key always changes together with another, so that either may act."""
        return any(not self._gain(key, [other])[1] for other in self._keys if other != key)

    def _gain(self, key: str, others: list[str]) -> tuple[float, int]:
        """Return the squares that a key explains beyond `others`, and the parameters it adds."""
        squares_without, rank_without = self._fit(others)
        squares_with, rank_with = self._fit([*others, key])
        return squares_without - squares_with, rank_with - rank_without

    def _error(self, keys: Collection[str]) -> tuple[float, int]:
        """Return the variance of a mean around the fit, and its degrees of freedom."""
        squares, rank = self._fit(keys)
        freedom = self._count - 1 - rank + self._seed_freedom
        return (squares + self._seed_squares) / max(1, freedom), freedom

    def _fit(self, keys: Collection[str]) -> tuple[float, int]:
        """Return the residual sum of squares, and the number of parameters."""
        subset = frozenset(keys)
        if subset not in self._fits:
            columns = self._table[:, :-1][:, np.isin(self._key_of_column, list(subset))]
            means = self._table[:, -1]
            solution, _, rank, _ = np.linalg.lstsq(columns, means, rcond=1e-9)
            residuals = means - columns @ solution
            self._fits[subset] = (float(residuals @ residuals), int(rank))
        return self._fits[subset]


def _basis(keys: pd.DataFrame, key: str) -> Floats:
    """Return `[configurations, columns]`, which span the effects that a key may have.

    A key is centred within each model that has it. Otherwise a key that only one model has would
    get the credit for the difference between the models.
    """
    within_models = "model" in keys and key != "model"
    models = keys["model"] if within_models else pd.Series("", keys.index)
    blocks = [np.empty((len(keys), 0))]
    for model in models.unique():
        has_key = ((models == model) & keys[key].notna()).to_numpy()
        if keys[key][has_key].nunique() > 1:
            columns = _encode(keys[key][has_key])
            block = np.zeros((len(keys), columns.shape[1]))
            block[has_key] = columns - columns.mean(axis=0)
            blocks.append(block)
    return np.hstack(blocks)


def _encode(values: "pd.Series[str]") -> Floats:
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.nunique() <= _MAX_LEVELS:
        return pd.get_dummies(values).to_numpy(float)

    # Ranks suit a logarithmic range as well as a linear one. A word, such as None, gets a column.
    ranks = (2 * numbers.rank(pct=True) - 1).fillna(0).to_numpy()
    powers = np.vander(ranks, _DEGREE + 1, increasing=True)[:, 1:]
    words = pd.get_dummies(values.where(numbers.isna())).to_numpy(float)
    return np.hstack([powers, words])
