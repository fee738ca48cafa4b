"""What a comparison knows of a configuration: its scores by seed and by image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.measures import Answers, Floats, Measure
from privtune.dataset.resampling import degrees_of_freedom, image_weights
from privtune.dataset.target import Labels, Target
from privtune.models.catalog import families
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins
from privtune.results.store.named_measures import measure_in
from privtune.results.store.records import Record
from privtune.results.store.stand_ins import answers_with, nameless_images

RESAMPLES = 400
"""The resamples only give a variance, for which a few hundred are enough."""
_RESAMPLES_OF_A_USERS_FUNCTION = 100


def _resamples_for(measure: Measure) -> int:
    return _RESAMPLES_OF_A_USERS_FUNCTION if measure.is_users else RESAMPLES


@dataclass(frozen=True, eq=False)
class PairedScores:
    """One configuration's objective, with the sign that makes more better."""

    seeds: tuple[int, ...]
    scores: Floats
    """`[seeds]`. With folds, a seed's score is the mean of its folds."""
    shifts: NDArray[np.float32]
    """`[seeds, resamples]`: how far each score moves on each resample of the validation images.
    All configurations get the same resamples."""
    is_solved: bool = False
    """Whether it is a rule, or is fitted by a solver, so that its seed plays next to no part."""
    has_image_scores: bool = True
    """Whether `shifts` are from each run's own scores, and none from a stand-in."""

    def at(self, seeds: Sequence[int]) -> tuple[Floats, NDArray[np.float32]]:
        """Return the `scores` and the `shifts` of some seeds. A single run stands for them all."""
        places = [self.seeds.index(seed) if len(self.seeds) > 1 else 0 for seed in seeds]
        return self.scores[places], self.shifts[places]


class Images(NamedTuple):
    """How much the validation images can tell."""

    freedom: float
    least_error: float
    """What one more image of the rarest class, on which two models disagree, does to a share."""

    @classmethod
    def of(cls, labels: Labels, groups: NDArray[np.integer] | None, measure: Measure) -> Self:
        freedom = max(1, min(degrees_of_freedom(len(labels), groups), _resamples_for(measure) - 1))
        sizes = Target.present_sizes(labels)
        is_bounded = measure.is_share and len(sizes) > 0
        return cls(freedom, 1 / (len(sizes) * sizes.min()) if is_bounded else 0)


class PairedScoresReader:
    """Makes `PairedScores` from a search folder's runs.

    Args:
        resamples_one_seed: whether a trained configuration with one seed gets `shifts` other than
            0. The ranking cannot test it, and most rows of a large race are such.
        split: `val`, or `test` for two configurations that were chosen on validation.
    """

    def __init__(
        self, folder: SearchFolder, resamples_one_seed: bool = False, split: str = "val"
    ) -> None:
        self._split = split
        self._resamples_one_seed = resamples_one_seed
        manifest = folder.manifest()
        self._folder = folder
        self._objective = manifest.objective.replace("val_", f"{split}_", 1)
        self._folds = manifest.folds
        self._target = manifest.target
        self._measure = measure_in(folder, manifest.objective)
        self._resamples = _resamples_for(self._measure)
        stored_images = HeldOutImages.read(folder, split)
        self._has_images = stored_images is not None
        self._images = stored_images or nameless_images(folder, split)

    @property
    def images(self) -> Images:
        return Images.of(self._images.labels, self._images.groups, self._measure)

    def read(self, family: str, finished: Sequence[Record]) -> PairedScores:
        """Take a configuration's finished runs. A seed counts only if it has all the folds."""
        runs_by_seed = defaultdict(list)
        for record in sorted(finished, key=lambda record: (record.seed, record.fold)):
            runs_by_seed[record.seed].append(record)
        complete = {seed: runs for seed, runs in runs_by_seed.items() if len(runs) == self._folds}

        sign = self._measure.direction
        scores = [
            sign * np.mean([run.measures().get(self._objective, np.nan) for run in runs])
            for runs in complete.values()
        ]
        is_solved = family in families() and not families()[family].depends_on_seed
        shifts, has_image_scores = np.zeros((len(complete), self._resamples), np.float32), True
        if len(complete) > 1 or is_solved or self._resamples_one_seed:
            shifts, has_image_scores = self._shifts(list(complete.values()))
        return PairedScores(
            tuple(complete), np.array(scores, float), sign * shifts, is_solved, has_image_scores
        )

    def _shifts(self, runs_by_seed: list[list[Record]]) -> tuple[NDArray[np.float32], bool]:
        """Return `shifts` without their sign, and `has_image_scores`."""
        shifts = np.zeros((len(runs_by_seed), self._resamples), np.float32)
        has_image_scores = True
        for row, runs in enumerate(runs_by_seed):
            for run in runs:
                labels, groups, weights = self._by_fold[run.fold]
                margins = read_margins(self._folder, run, self._split) if self._has_images else None
                is_tuned_here = run.config.get("tune_threshold") and self._split == "val"
                if margins is None:
                    counts = run.counts(self._split)
                    assert counts, "a finished run has been measured on both splits"
                    answers = answers_with(counts, labels, self._target)
                    has_image_scores = False
                elif is_tuned_here and self._measure.count_function:
                    answers = Answers.cross_fitted(labels, margins, groups)
                else:
                    answers = Answers.at(run.logit_threshold or 0, labels, margins)
                resampled = self._measure.resampled(answers, weights)
                shifts[row] += (resampled - resampled.mean()) / self._folds
        return shifts, has_image_scores

    @cached_property
    def _by_fold(self) -> list[tuple[Labels, NDArray[np.int64] | None, NDArray[np.float32]]]:
        """Each fold's labels and groups, and its images' weights in each resample."""
        labels, groups = self._images.labels, self._images.groups
        weights = np.concatenate(
            list(image_weights(Target.strata(labels), groups, self._resamples))
        )
        # Every fold's model is tested on all test images.
        in_folds = (
            (self._images.folds == fold) | (self._split == "test") for fold in range(self._folds)
        )
        return [
            (labels[at], None if groups is None else groups[at], weights.compress(at, axis=1))
            for at in in_folds
        ]
