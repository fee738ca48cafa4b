"""Calibrated logistic regression, with a held-out margin for each training image."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.target import Target
from privtune.models.inputs.examples import Indices

Doubles = NDArray[np.float64]
Labels = NDArray[np.int8]
Matrix = Any
"""`[images, columns]`, as an array or in SciPy's CSR format."""

_RELATIVE_CS = np.logspace(-1.5, 3.5, 11)
"""The candidates for C, each times the total variance of the columns. So they suit any scale."""
_PATIENCE = 2
"""The search for C ends after this many candidates in a row that are worse than the best."""
_MAX_ITERATIONS = 300
_DENSE_SHARE = 0.5
"""A matrix that is fuller than this is both smaller and faster as an array."""
_SMALLEST_SLOPE = 1e-3
"""Calibration may flatten the scores, but it never reverses or erases their order."""


class Calibration(NamedTuple):
    """`slope * score + offset` is the log of the odds of the positive class."""

    slope: float
    offset: float
    loss: float


@dataclass(frozen=True, eq=False)
class Regression:
    """A row's margin, which is its log odds, is `row @ normal + offset`."""

    normal: Doubles
    offset: float
    c: float
    held_out: Doubles
    """Each training image's margin from a model that was fitted without its fold."""


@contextmanager
def solving() -> Iterator[None]:
    """Give solvers one thread, so that their results do not depend on the number of cores."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)  # the largest Cs may not settle
        yield


def column_means(matrix: Matrix) -> Doubles:
    return np.asarray(matrix.mean(axis=0), np.float64).ravel()


def total_variance(matrix: Matrix) -> float:
    """Return the sum of the columns' variances, or 1 if they are all constant."""
    if isinstance(matrix, np.ndarray):
        variance = matrix.var(axis=0).sum()
    else:
        variance = (column_means(matrix.power(2)) - column_means(matrix) ** 2).sum()
    return float(variance) if variance > 1e-12 else 1.0


def equalising_scales(matrix: Matrix, sources: Iterable[slice]) -> Doubles:
    """Return a factor for each column that gives every source the same share of the variance.

    The total stays as it is, so a single source keeps its scale. Other columns get 0.
    """
    variances = [(columns, total_variance(matrix[:, columns])) for columns in sources]
    mean = np.mean([variance for _, variance in variances])
    scales = np.zeros(matrix.shape[1])
    for columns, variance in variances:
        scales[columns] = np.sqrt(mean / variance)
    return scales


def scale_columns(matrix: Matrix, scales: Doubles) -> Matrix:
    return matrix * scales if isinstance(matrix, np.ndarray) else matrix.multiply(scales).tocsr()


def fit_regression(
    matrix: Matrix, labels: Labels, fold_of: Indices, c: float | None, balanced: bool
) -> Regression:
    """Fit a logistic regression with an L2 penalty, and calibrate it on held-out scores.

    Args:
        fold_of: from `draw_inner_folds`. With one fold nothing can be held out, so the model stays
            as the solver leaves it.
        c: the inverse of the penalty. With None, it is the one with the lowest held-out loss.
        balanced: whether both classes weigh the same in the fit. Calibration never weighs them.
    """
    if not isinstance(matrix, np.ndarray) and matrix.nnz > _DENSE_SHARE * np.prod(matrix.shape):
        matrix = matrix.toarray()
    candidates = [c] if c else (_RELATIVE_CS / total_variance(matrix)).tolist()
    if not fold_of.any():
        c = candidates[len(candidates) // 2]
        solver = _solver(balanced).set_params(C=c).fit(matrix, labels)
        margins = solver.decision_function(matrix)
        return Regression(solver.coef_[0], float(solver.intercept_[0]), c, margins)

    means = column_means(matrix)
    solvers = [_solver(balanced) for _ in range(fold_of.max() + 1)]
    tried: list[tuple[float, Doubles, Calibration]] = []
    best = 0
    for position, candidate in enumerate(candidates):
        scores = np.empty(len(labels))
        for fold, solver in enumerate(solvers):
            is_held_out = fold_of == fold
            # With a larger C for fewer images, the weights are as large as the final model's.
            solver.set_params(C=candidate / (1 - is_held_out.mean()))
            normal = solver.fit(matrix[~is_held_out], labels[~is_held_out]).coef_[0]
            # A fold's own intercept would give away the classes of the images that it left out.
            scores[is_held_out] = matrix[is_held_out] @ normal - means @ normal

        tried.append((candidate, scores, calibrate(scores, labels)))
        if tried[position][2].loss < tried[best][2].loss:
            best = position
        if position - best >= _PATIENCE:
            break

    c, scores, (slope, offset, _) = tried[best]
    normal = slope * _solver(balanced).set_params(C=c).fit(matrix, labels).coef_[0]
    return Regression(normal, float(offset - means @ normal), c, slope * scores + offset)


def calibrate(scores: Doubles, labels: Labels) -> Calibration:
    """Fit Platt's scaling to scores of images that the model did not train on."""
    # scikit-learn's version is private, and lets the slope of a useless model turn negative.
    from scipy.optimize import minimize

    targets = platt_targets(labels)
    mean = scores.mean()
    deviation = scores.std() if scores.std() > 1e-9 else 1.0
    standard = (scores - mean) / deviation

    def loss_and_gradient(line: Doubles) -> tuple[float, Doubles]:
        margins = line[0] * standard + line[1]
        errors = Target.probabilities(margins) - targets
        loss = np.mean(np.logaddexp(0, margins) - targets * margins)
        return float(loss), np.array([np.mean(errors * standard), errors.mean()])

    bounds = [(_SMALLEST_SLOPE, None), (None, None)]
    found = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds)
    slope = found.x[0] / deviation
    return Calibration(float(slope), float(found.x[1] - slope * mean), float(found.fun))


def platt_targets(labels: Labels) -> Doubles:
    """Return the labels a little way in from 0 and 1, so that no fit becomes infinitely sure."""
    negatives, positives = np.bincount(labels, minlength=2)
    targets: Doubles = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    return targets


def _solver(balanced: bool) -> Any:
    from sklearn.linear_model import LogisticRegression

    weights = "balanced" if balanced else None
    return LogisticRegression(class_weight=weights, max_iter=_MAX_ITERATIONS, warm_start=True)
