"""What the test against the best knows of a configuration: its scores by seed and by image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.resampling import count_groups, image_weights
from privtune.models.training.weighted_measures import weighted_measure
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record

RESAMPLES = 400
"""The resamples only give a variance, for which a few hundred are enough."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """One configuration's objective, with the sign that makes more better."""

    family: str
    seeds: NDArray[np.int64]
    """In rising order."""
    scores: NDArray[np.float64]
    """`[seeds]`. With folds, a seed's score is the mean of its folds."""
    collapsed: NDArray[np.bool_]
    """`[seeds]`: whether any of the seed's runs collapsed."""
    shifts: NDArray[np.float32] | None
    """`[seeds, resamples]`: how far each score moves on each resample of the validation images.
    All configurations get the same resamples. It is None if the images' scores are not stored."""

    @cached_property
    def deviation(self) -> float:
        """The sample deviation of the scores. It needs two seeds."""
        return float(self.scores.std(ddof=1))

    @cached_property
    def image_by_seed_variance(self) -> float:
        """The variance among the seeds that comes only from erring on different images."""
        if self.shifts is None or len(self.seeds) < 2:
            return 0.0
        return float(self.shifts.var(axis=0, ddof=1).mean())


class EvidenceReader:
    """Makes `Evidence` from a search folder's runs.

    Args:
        resamples_one_seed: whether a configuration with one seed gets `shifts` too. The test
            against the best never needs them, and most configurations of a large race have one.
    """

    def __init__(self, folder: SearchFolder, resamples_one_seed: bool = False) -> None:
        self._fewest_seeds = 1 if resamples_one_seed else 2
        manifest = folder.manifest()
        self._folder = folder
        self._objective = manifest.objective
        self._folds = manifest.folds
        self._images = HeldOutImages.read(folder, "val")

    def count_draws(self, finished: Record) -> int:
        """Return the number of validation images, or of their groups, given any finished run."""
        if self._images is None:
            assert finished.val is not None
            return sum(finished.val) * self._folds
        return count_groups(len(self._images.labels), self._images.groups)

    def read(self, family: str, finished: Sequence[Record]) -> Evidence:
        """Take a configuration's finished runs. A seed counts only if it has all the folds."""
        runs_by_seed = defaultdict(list)
        for record in sorted(finished, key=lambda record: (record.seed, record.fold)):
            runs_by_seed[record.seed].append(record)
        complete = {seed: runs for seed, runs in runs_by_seed.items() if len(runs) == self._folds}

        sign = direction(self._objective)
        scores = [
            sign * np.mean([run.metrics()[self._objective] for run in runs])
            for runs in complete.values()
        ]
        collapsed = [any(run.collapsed for run in runs) for runs in complete.values()]
        is_resampled = len(complete) >= self._fewest_seeds
        shifts = self._shifts(list(complete.values())) if is_resampled else None
        return Evidence(
            family,
            np.array(list(complete), np.int64),
            np.array(scores, float),
            np.array(collapsed, bool),
            None if shifts is None else sign * shifts,
        )

    def _shifts(self, runs_by_seed: list[list[Record]]) -> NDArray[np.float32] | None:
        if self._images is None:
            return None

        measure = self._objective.removeprefix("val_")
        shifts = np.zeros((len(runs_by_seed), RESAMPLES), np.float32)
        for row, runs in enumerate(runs_by_seed):
            for run in runs:
                margins = read_margins(self._folder, run, "val")
                if margins is None:
                    return None
                labels, weights = self._by_fold[run.fold]
                resampled = weighted_measure(measure, labels, margins, run.cut or 0, weights)
                shifts[row] += (resampled - resampled.mean()) / self._folds
        return shifts

    @cached_property
    def _by_fold(self) -> list[tuple[NDArray[np.int8], NDArray[np.float32]]]:
        """Each fold's labels, and its images' weights in each resample."""
        images = self._images
        assert images is not None
        weights = np.concatenate(list(image_weights(images.labels, images.groups, RESAMPLES)))
        in_folds = (images.folds == fold for fold in range(self._folds))
        return [(images.labels[in_fold], weights.compress(in_fold, axis=1)) for in_fold in in_folds]
