"""Each configuration's gap to the best, and the verdict on it. docs/statistics.md explains them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from privtune.dataset.paired import LEVEL, NO_SEEDS, Gap, Verdict, paired_gap, verdict_of
from privtune.results.analysis.paired_scores import Images, PairedScores
from privtune.results.analysis.pooling import SeedPool

MORE_SEEDS, MORE_IMAGES = "more seeds", "more validation images"


class Judgement(NamedTuple):
    """The columns of the summary that compare a row with the best."""

    verdict: Verdict
    gap: float
    gap_low: float
    gap_high: float
    p_value: float
    to_settle: str | None


def judge(rows: Sequence[PairedScores], images: Images, margin: float) -> list[Judgement]:
    """Compare each row with the first.

    Args:
        rows: in the order of the ranking, and with every configuration that could have won.
    """
    gaps = _gaps_to_first(rows, images)
    p_values = np.array([1 if gap.mean <= 0 and gap.error else gap.p_value for gap in gaps], float)
    p_values[[math.isnan(gap.freedom) for gap in gaps]] = np.nan

    # The best was picked for leading, so any pair of rows might have been this one. From the
    # clearest gap on, a row that is behind could not have won, and no longer counts for the rest.
    judgements = {}
    rows_left, corrected = len(rows), 0.0
    for position in np.argsort(p_values, kind="stable").tolist():
        pairs = max(1, math.comb(rows_left, 2))
        corrected = float(np.clip(pairs * p_values[position], corrected, 1))
        judgements[position] = _judgement(gaps[position], LEVEL / pairs, corrected, margin)
        rows_left -= judgements[position].verdict == "behind"

    best = Judgement("best", 0, 0, 0, 1, None)
    return [best, *(judgements[position] for position in range(len(gaps)))]


def _judgement(gap: Gap, level: float, p_value: float, margin: float) -> Judgement:
    # Picking the best makes a gap too large and never too small, so only the low end is corrected.
    low, high = gap.bounds(level)[0], gap.bounds()[1]
    verdict = verdict_of(low, high, margin)
    to_settle = None
    if verdict == "undecided":
        with_every_seed = (
            gap.mean + ndtri(level / 2) * gap.image_error,
            gap.mean - ndtri(LEVEL / 2) * gap.image_error,
        )
        seeds_suffice = verdict_of(*with_every_seed, margin) != "undecided"
        to_settle = MORE_SEEDS if seeds_suffice or math.isnan(low) else MORE_IMAGES
    return Judgement(verdict, gap.mean, low, high, p_value, to_settle)


def _gaps_to_first(rows: Sequence[PairedScores], images: Images) -> list[Gap]:
    best = rows[0]
    pools: dict[tuple[int, ...], tuple[SeedPool, int]] = {}

    def pool_down_to(position: int, seeds: tuple[int, ...]) -> SeedPool:
        """Return the pool of the trained rows up to a position, of those that have some seeds."""
        pool, pooled_rows = pools.get(seeds, (SeedPool(len(seeds)), 0))
        for row in rows[pooled_rows : position + 1]:
            if not row.is_solved and set(seeds).issubset(row.seeds):
                pool.add(row.at(seeds)[0])
        pools[seeds] = pool, position + 1
        return pool

    gaps = []
    for position, row in enumerate(rows[1:], 1):
        seeds = _seeds_to_compare(best, row)
        if not seeds:
            gaps.append(Gap(math.nan, math.nan, math.nan))
            continue

        trained = [one for one in (best, row) if not one.is_solved]
        variance = None if trained else NO_SEEDS
        if trained and len(seeds) > 1:
            variance = pool_down_to(position, seeds).variance_of_gaps(len(trained))
        (its_scores, its_shifts), (scores, shifts) = best.at(seeds), row.at(seeds)
        gaps.append(
            paired_gap(
                its_scores - scores,
                its_shifts - shifts,
                images.freedom,
                variance,
                images.least_error,
            )
        )
    return gaps


def _seeds_to_compare(first: PairedScores, second: PairedScores) -> tuple[int, ...]:
    """Return the seeds that both have. A solved model's one run stands for any seed."""
    for one, other in ((first, second), (second, first)):
        if one.is_solved and len(one.seeds) == 1:
            return other.seeds
    return tuple(seed for seed in first.seeds if seed in second.seeds)
