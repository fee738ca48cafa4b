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
"""A number with more values, or with few that recur, is fitted by a polynomial of its rank."""
_DEGREE = 3
_MIN_FREEDOM = 2
_ORDERS = 32
_ROUNDING = 1e-20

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
        shown = [
            key
            for key in keys.columns
            if _matched_p_value(keys, key, means, seed_counts, seed_variance, seed_freedom)
            < _LEVEL / len(keys.columns)
        ]
        explained |= _Regression(keys, np.asarray(means, np.float64), shown).explained_variances()

    # Sampling noise can put the keys' sum above their joint part.
    explained_total = np.nansum(list(explained.values()))
    scale = min(1, key_variance / explained_total) / total if explained_total else 1
    shares = {f"importance_{key}": float(scale * part) for key, part in explained.items()}
    seed_share = seed_variance / total if total and seed_freedom else math.nan
    return {SEED_SHARE: float(seed_share), **shares}


def _matched_p_value(
    keys: pd.DataFrame,
    key: str,
    means: "pd.Series[float]",
    seed_counts: "pd.Series[int]",
    seed_variance: float,
    seed_freedom: int,
) -> float:
    """Test a key on the configurations that differ in it alone, against the noise of the seeds."""
    others = keys.drop(columns=key).assign(_all="")
    group = others.groupby(list(others.columns), dropna=False).ngroup().to_numpy()
    freedom = len(group) - len(np.unique(group))
    if not (freedom and seed_freedom):
        return 1.0
    group_means = np.bincount(group, seed_counts * means) / np.bincount(group, seed_counts)
    squares = float((seed_counts * (means - group_means[group]) ** 2).sum())
    return float(fdtrc(freedom, seed_freedom, squares / freedom / max(seed_variance, _ROUNDING)))


class _Regression:
    """Least-squares fits of the configurations' means on any set of keys.

    Args:
        shown: the keys whose effect is beyond doubt already.
    """

    def __init__(self, keys: pd.DataFrame, means: Floats, shown: Collection[str]) -> None:
        bases = {key: _basis(keys, key) for key in keys.columns}
        self._keys = [key for key, basis in bases.items() if basis.shape[1]]
        self._key_of_column = np.repeat(list(bases), [basis.shape[1] for basis in bases.values()])
        self._count = len(means)
        # The triangular factor gives the same fits, at a cost that does not grow with the search.
        table = np.column_stack([*bases.values(), means - means.mean()])
        self._table = np.asarray(np.linalg.qr(table, mode="r"))
        self._shown = [key for key in self._keys if key in shown]
        self._fits: dict[frozenset[str], tuple[float, int]] = {}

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
        fitted = self._shown.copy()
        while True:
            others = (key for key in self._keys if key not in fitted)
            errors = {key: self._error([*fitted, key]) for key in others}
            allowed = {key: error for key, (error, freedom) in errors.items() if freedom >= needed}
            if not allowed:
                return fitted
            fitted.append(min(allowed, key=allowed.__getitem__))

    def _drop_insignificant(self, fitted: list[str]) -> list[str]:
        kept = fitted.copy()
        while doubted := [key for key in kept if key not in self._shown]:
            p_values = {key: self._p_value(key, kept) for key in doubted}
            weakest = max(doubted, key=p_values.__getitem__)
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
        freedom = self._count - 1 - rank
        return squares / max(1, freedom), freedom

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

    A key has one effect for all the models that have it, and is centred among them. Otherwise a key
    of one model would get the credit for the difference between the models.
    """
    values = keys[key]
    if "model" in keys and key != "model":
        # A model that ignores a key still has its default, which no other model need have tried.
        varies = values.groupby(keys["model"]).transform("nunique") > 1
        values = values.where(values.isin(values[varies]))

    has_key = values.notna().to_numpy()
    if values.nunique() < 2:
        return np.empty((len(keys), 0))
    columns = _encode(values[has_key])
    basis = np.zeros((len(keys), columns.shape[1]))
    basis[has_key] = columns - columns.mean(axis=0)
    return basis


def _encode(values: "pd.Series[str]") -> Floats:
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.nunique() <= min(_MAX_LEVELS, max(2, len(values) // 2)):
        return pd.get_dummies(values).to_numpy(float)

    # Ranks suit a logarithmic range as well as a linear one. A word, such as None, gets a column.
    ranks = (2 * numbers.rank(pct=True) - 1).fillna(0).to_numpy()
    powers = np.vander(ranks, min(_DEGREE, max(1, len(values) // 4)) + 1, increasing=True)[:, 1:]
    words = pd.get_dummies(values.where(numbers.isna())).to_numpy(float)
    return np.hstack([powers, words])
