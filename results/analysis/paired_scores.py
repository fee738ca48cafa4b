"""What the test against the best knows of a configuration: its scores by seed and by image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.measures import Answers, measure_of
from privtune.dataset.resampling import count_groups, image_weights
from privtune.dataset.target import Target
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins
from privtune.results.store.records import Record
from privtune.results.store.stand_ins import answers_with, nameless_images

RESAMPLES = 400
"""The resamples only give a variance, for which a few hundred are enough."""


@dataclass(frozen=True, eq=False)
class PairedScores:
    """One configuration's objective, with the sign that makes more better."""

    family: str
    seeds: NDArray[np.int64]
    """In rising order."""
    scores: NDArray[np.float64]
    """`[seeds]`. With folds, a seed's score is the mean of its folds."""
    collapsed: NDArray[np.bool_]
    """`[seeds]`: whether any of the seed's runs collapsed."""
    shifts: NDArray[np.float32]
    """`[seeds, resamples]`: how far each score moves on each resample of the validation images.
    All configurations get the same resamples."""
    has_image_scores: bool = True
    """Whether `shifts` are from each run's own scores, and none from a stand-in."""

    @cached_property
    def deviation(self) -> float:
        """The sample deviation of the scores. It needs two seeds."""
        return float(self.scores.std(ddof=1))

    @cached_property
    def image_by_seed_variance(self) -> float:
        """The variance among the seeds that comes only from erring on different images."""
        if len(self.seeds) < 2:
            return 0.0
        return float(self.shifts.var(axis=0, ddof=1).mean())


class PairedScoresReader:
    """Makes `PairedScores` from a search folder's runs.

    Args:
        resamples_one_seed: whether a configuration with one seed gets `shifts` other than 0. The
            test against the best never needs them, and most rows of a large race have one.
    """

    def __init__(self, folder: SearchFolder, resamples_one_seed: bool = False) -> None:
        self._fewest_seeds = 1 if resamples_one_seed else 2
        manifest = folder.manifest()
        self._folder = folder
        self._objective = manifest.objective
        self._folds = manifest.folds
        self._measure = measure_of(manifest.objective)
        stored_images = HeldOutImages.read(folder, "val")
        self._has_images = stored_images is not None
        self._images = stored_images or nameless_images(folder)

    def count_draws(self) -> int:
        """Return the number of validation images, or of their groups."""
        return count_groups(len(self._images.labels), self._images.groups)

    def read(self, family: str, finished: Sequence[Record]) -> PairedScores:
        """Take a configuration's finished runs. A seed counts only if it has all the folds."""
        runs_by_seed = defaultdict(list)
        for record in sorted(finished, key=lambda record: (record.seed, record.fold)):
            runs_by_seed[record.seed].append(record)
        complete = {seed: runs for seed, runs in runs_by_seed.items() if len(runs) == self._folds}

        sign = self._measure.direction
        scores = [
            sign * np.mean([run.measures()[self._objective] for run in runs])
            for runs in complete.values()
        ]
        collapsed = [any(run.collapsed for run in runs) for runs in complete.values()]
        shifts, has_image_scores = self._shifts(list(complete.values()))
        return PairedScores(
            family,
            np.array(list(complete), np.int64),
            np.array(scores, float),
            np.array(collapsed, bool),
            sign * shifts,
            has_image_scores,
        )

    def _shifts(self, runs_by_seed: list[list[Record]]) -> tuple[NDArray[np.float32], bool]:
        """Return `shifts` without their sign, and `has_image_scores`."""
        shifts = np.zeros((len(runs_by_seed), RESAMPLES), np.float32)
        if len(runs_by_seed) < self._fewest_seeds:
            return shifts, False

        has_image_scores = True
        for row, runs in enumerate(runs_by_seed):
            for run in runs:
                labels, weights = self._by_fold[run.fold]
                margins = read_margins(self._folder, run, "val") if self._has_images else None
                if margins is None:
                    assert run.val, "a finished run has been measured on the validation split"
                    answers = answers_with(run.val, labels)
                    has_image_scores = False
                else:
                    answers = Answers.at(run.logit_threshold or 0, labels, margins)
                resampled = self._measure.resampled(answers, weights)
                shifts[row] += (resampled - resampled.mean()) / self._folds
        return shifts, has_image_scores

    @cached_property
    def _by_fold(self) -> list[tuple[NDArray[np.int8], NDArray[np.float32]]]:
        """Each fold's labels, and its images' weights in each resample."""
        images = self._images
        strata = Target.strata(images.labels)
        weights = np.concatenate(list(image_weights(strata, images.groups, RESAMPLES)))
        in_folds = (images.folds == fold for fold in range(self._folds))
        return [(images.labels[in_fold], weights.compress(in_fold, axis=1)) for in_fold in in_folds]
