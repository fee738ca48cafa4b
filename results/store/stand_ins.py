"""The held-out images and a run's answers for them, even where their files are missing.

A record's counts then stand in. All runs are taken to err on the same images as far as their counts
allow, which gives a gap between two runs the least noise that it can have.
"""

import numpy as np

from privtune.dataset.measures import Answers, Counts
from privtune.dataset.target import Labels, Target
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages


def nameless_images(folder: SearchFolder, split: str) -> HeldOutImages:
    """Return as many images of each class and fold as the records count in `val` or `test`."""
    counts = {run.fold: of_run for run in folder.records() if (of_run := run.counts(split))}
    # All folds share the test images.
    kept_folds = sorted(counts) if split == "val" else sorted(counts)[:1]
    by_fold = {fold: counts[fold].as_labels() for fold in kept_folds}
    labels = np.concatenate(list(by_fold.values()) or [np.empty(0, np.int8)])
    folds = np.repeat(list(by_fold), [len(of_fold) for of_fold in by_fold.values()])
    return HeldOutImages([""] * len(labels), labels, None, folds)


def answers_with(counts: Counts, labels: Labels, target: Target) -> Answers:
    """Return answers that have these counts, and are wrong on the first images of each class."""
    margins = 2.0 * target.indicators(counts.as_decisions(labels)) - 1
    return Answers.at(0, labels, margins.reshape(-1, *target.shape))
