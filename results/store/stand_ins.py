"""The validation images and a run's answers for them, even where their files are missing.

A record's counts then stand in. All runs are taken to err on the same images as far as their counts
allow, which gives a gap between two runs the least noise that it can have.
"""

import numpy as np

from privtune.dataset.measures import Answers, Counts
from privtune.dataset.target import Labels, Target
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages


def nameless_images(folder: SearchFolder) -> HeldOutImages:
    """Return as many validation images of each class and fold as the records count."""
    counts = {record.fold: record.val for record in folder.records() if record.val}
    by_fold = {fold: counts[fold].as_labels() for fold in sorted(counts)}
    labels = np.concatenate(list(by_fold.values()) or [np.empty(0, np.int8)])
    folds = np.repeat(list(by_fold), [len(of_fold) for of_fold in by_fold.values()])
    return HeldOutImages([""] * len(labels), labels, None, folds)


def answers_with(counts: Counts, labels: Labels, target: Target) -> Answers:
    """Return answers that have these counts, and are wrong on the first images of each class."""
    margins = 2.0 * target.indicators(counts.as_decisions(labels)) - 1
    return Answers.at(0, labels, margins.reshape(-1, *target.shape))
