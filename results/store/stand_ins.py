"""The validation images and a run's answers for them, even where their files are missing.

A record's counts then stand in. All runs are taken to err on the same images as far as their counts
allow, which gives a gap between two runs the least noise that it can have.
"""

import numpy as np

from privtune.dataset.measures import Answers, Confusion
from privtune.dataset.target import Labels
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages


def labels_with(counts: Confusion) -> Labels:
    """Return labels for so many images of each class, with the positive ones first."""
    tp, fn, fp, tn = counts
    return np.repeat(np.array([1, 0], np.int8), [tp + fn, fp + tn])


def nameless_images(folder: SearchFolder) -> HeldOutImages:
    """Return as many validation images of each class and fold as the records count."""
    counts = {record.fold: record.val for record in folder.records() if record.val}
    by_fold = {fold: labels_with(counts[fold]) for fold in sorted(counts)}
    labels = np.concatenate([np.empty(0, np.int8), *by_fold.values()])
    folds = np.repeat(list(by_fold), [len(of_fold) for of_fold in by_fold.values()])
    return HeldOutImages([""] * len(labels), labels, None, folds)


def answers_with(counts: Confusion, labels: Labels) -> Answers:
    """Return answers that have these counts, and are wrong on the first images of each class."""
    margins = 2.0 * labels - 1
    margins[np.flatnonzero(labels == 1)[: counts.false_negative]] = -1
    margins[np.flatnonzero(labels == 0)[: counts.false_positive]] = 1
    return Answers.at(0, labels, margins)
