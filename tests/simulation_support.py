"""The kinds of seed noise that the simulations of the statistics use."""

import numpy as np

NOISES = {
    "normal": lambda rng, shape: rng.normal(0, 0.01, shape),
    "heavy tails": lambda rng, shape: 0.01 * rng.standard_t(3, shape),
    "collapses": lambda rng, shape: rng.normal(0, 0.01, shape) - 0.2 * (rng.random(shape) < 0.2),
    "shared seeds": lambda rng, shape: rng.normal(0, 0.01, shape) + rng.normal(0, 0.05, shape[1]),
}


def ranked(scores):
    """Sort the rows of `[configurations, seeds]` by their mean, the best first."""
    return scores[np.argsort(-np.nanmean(scores, axis=1))]
