"""Simulated searches in which the truth is known, with noise from seeds and from images."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from privtune.dataset.resampling import image_weights
from privtune.results.analysis.noise import against_best
from privtune.results.analysis.paired_scores import RESAMPLES, PairedScores

IMAGES = 1000
LABELS = (np.arange(IMAGES) % 2).astype(np.int8)


@dataclass(frozen=True)
class Kind:
    """A kind of configuration. Its balanced accuracy is its accuracy, as the classes are equal."""

    skill: float = 0.75
    """The expected score of a seed that does not collapse."""
    family: str = "mlp"
    seed_noise: float = 0.01
    """The deviation of a seed's own skill."""
    image_noise: float = 0.3
    """The share of what decides an image that differs from seed to seed."""
    collapse_rate: float = 0.0
    heavy_tails: bool = False


@functools.cache
def _weights():
    return np.concatenate(list(image_weights(LABELS, None, RESAMPLES))).T / IMAGES


def simulate(rng, kinds, seeds, shared_seed_noise=0.0):
    """Return `PairedScores` for each kind, on one new set of images."""
    shape = (len(kinds), seeds)

    def column(name):
        return np.array([getattr(kind, name) for kind in kinds])[:, None]

    luck = np.where(column("heavy_tails"), rng.standard_t(3, shape), rng.normal(size=shape))
    skill = column("skill") + column("seed_noise") * luck + rng.normal(0, shared_seed_noise, seeds)

    # Half of an image's difficulty is the same for all, and the rest is the row's or the seed's.
    by_seed = column("image_noise")[..., None]
    difficulty = (
        np.sqrt(0.5) * rng.normal(size=IMAGES)
        + np.sqrt(0.5 - by_seed) * rng.standard_normal((len(kinds), 1, IMAGES), np.float32)
        + np.sqrt(by_seed) * rng.standard_normal((*shape, IMAGES), np.float32)
    )
    correct = (difficulty < ndtri(skill.clip(0.01, 0.99))[..., None]).astype(np.float32)
    collapsed = rng.random(shape) < column("collapse_rate")
    correct[collapsed] = LABELS

    scores = correct.mean(axis=2, dtype=float)
    resampled = (correct.reshape(-1, IMAGES) @ _weights()).reshape(*shape, -1)
    shifts = resampled - resampled.mean(axis=2, keepdims=True)
    return [
        PairedScores(kind.family, np.arange(seeds), scores[row], collapsed[row], shifts[row])
        for row, kind in enumerate(kinds)
    ]


def with_seeds(row, count):
    """Return a row as a race leaves it that gave it only its first seeds."""
    parts = (row.seeds, row.scores, row.collapsed, row.shifts)
    return PairedScores(row.family, *(part[:count] for part in parts))


def p_values(rows):
    """Rank the rows as a summary does, and return their p-values in the order given."""
    order = sorted(
        range(len(rows)), key=lambda row: (-len(rows[row].seeds), -rows[row].scores.mean())
    )
    result = np.empty(len(rows))
    result[order] = against_best([rows[row] for row in order], IMAGES)
    return result
