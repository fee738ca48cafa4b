"""Searches in which the truth is known, with noise from seeds and from images."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from privtune.dataset.measures import MEASURES
from privtune.dataset.paired import MARGIN
from privtune.dataset.resampling import image_weights
from privtune.results.analysis import racing
from privtune.results.analysis.paired_scores import RESAMPLES, Images, PairedScores
from privtune.results.analysis.verdicts import judge

LABELS = (np.arange(1000) % 2).astype(np.int8)
IMAGES = Images.of(LABELS, None, MEASURES["balanced_accuracy"])


@dataclass(frozen=True)
class Kind:
    """A kind of configuration. Its balanced accuracy is its accuracy, as the classes are equal."""

    skill: float = 0.75
    """The expected score of a seed that does not collapse."""
    seed_noise: float = 0.01
    """The deviation of a seed's own skill."""
    image_noise: float = 0.3
    """The share of what decides an image that differs from seed to seed."""
    collapse_rate: float = 0.0
    heavy_tails: bool = False


SOLVED = Kind(seed_noise=0, image_noise=0)


@functools.cache
def _weights():
    return np.concatenate(list(image_weights(LABELS, None, RESAMPLES))).T / len(LABELS)


def simulate(rng, kinds, seeds):
    """Return `PairedScores` for each kind, on one new set of images."""
    shape, images = (len(kinds), seeds), len(LABELS)

    def column(name):
        return np.array([getattr(kind, name) for kind in kinds])[:, None]

    luck = np.where(column("heavy_tails"), rng.standard_t(3, shape), rng.normal(size=shape))
    skill = column("skill") + column("seed_noise") * luck

    # Half of an image's difficulty is the same for all, and the rest is the row's or the seed's.
    by_seed = column("image_noise")[..., None].astype(np.float32)
    difficulty = np.sqrt(by_seed) * rng.standard_normal((*shape, images), np.float32)
    difficulty += np.sqrt(0.5 - by_seed) * rng.standard_normal((len(kinds), 1, images), np.float32)
    difficulty += np.sqrt(0.5) * rng.standard_normal(images, np.float32)
    correct = (difficulty < ndtri(skill.clip(0.01, 0.99))[..., None]).astype(np.float32)
    correct[rng.random(shape) < column("collapse_rate")] = LABELS

    scores = correct.mean(axis=2, dtype=float)
    resampled = (correct.reshape(-1, images) @ _weights()).reshape(*shape, -1)
    shifts = resampled - resampled.mean(axis=2, keepdims=True)
    return [
        PairedScores(tuple(range(seeds)), scores[row], shifts[row], is_solved=kind == SOLVED)
        for row, kind in enumerate(kinds)
    ]


def raced(rows):
    """Return the rows with only the seeds that a race would have given them."""
    scores = np.array([row.scores for row in rows])[..., None]
    counts = np.ones(len(rows), int)
    contenders = np.arange(len(rows))
    for seeds in racing.seeds_by_stage(scores.shape[1]):
        done = counts[contenders[0]]
        contenders = contenders[racing.survivors(scores[contenders, :done], len(rows))]
        counts[contenders] = seeds
    return [
        replace(row, seeds=row.seeds[:n], scores=row.scores[:n], shifts=row.shifts[:n])
        for row, n in zip(rows, counts, strict=True)
    ]


def verdicts(rows, images=IMAGES):
    """Rank the rows as a summary does, and return their verdicts in the order given."""
    order = sorted(range(len(rows)), key=lambda at: (-len(rows[at].seeds), -rows[at].scores.mean()))
    judgements = judge([rows[at] for at in order], images, MARGIN)
    by_position = dict(zip(order, judgements, strict=True))
    return [by_position[at].verdict for at in range(len(rows))]
