"""The verdicts on simulated searches. benchmarks/calibration.py has more, and real runs too."""

from dataclasses import replace

import numpy as np
import pytest
from calibration import EQUAL_ROWS, STEADY, false_share, found_share
from scipy import stats
from simulation import IMAGES, SOLVED, Kind, simulate, verdicts

from privtune.dataset.paired import MARGIN, paired_gap
from privtune.results.analysis.verdicts import judge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_without_images_a_gap_is_students_paired_test():
    first, second = np.array([0.8, 0.83, 0.81, 0.86]), np.array([0.79, 0.8, 0.8, 0.81])
    gap, expected = paired_gap(first - second), stats.ttest_rel(first, second)
    assert gap.p_value == pytest.approx(expected.pvalue)
    assert gap.bounds() == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.system
@pytest.mark.parametrize("seeds", [2, 5])
@pytest.mark.parametrize(
    "name", ["one erratic row in 12", "12 that collapse at 25%", "mixed families"]
)
def test_equal_rows_are_seldom_told_apart(name, seeds, rng):
    assert false_share(lambda: simulate(rng, EQUAL_ROWS[name], seeds), 100) <= 0.05


@pytest.mark.system
def test_a_gap_of_five_standard_errors_is_found(rng):
    assert found_share(lambda: simulate(rng, EQUAL_ROWS["12 erratic rows"], 5), 100) >= 0.8


def test_a_row_that_scatters_is_never_level_and_more_seeds_would_settle_it(rng):
    best, erratic, collapsed = simulate(rng, [Kind(0.83), Kind(0.83), Kind(collapse_rate=1)], 3)
    erratic = replace(erratic, scores=np.array([0.5, 0.5, 0.824]))
    _, *judgements = judge([best, erratic, collapsed], IMAGES, MARGIN)
    assert (judgements[0].verdict, judgements[0].to_settle) == ("undecided", "more seeds")
    assert judgements[1].verdict in ("behind", "undecided")


def test_erratic_rows_far_down_do_not_blur_the_leaders(rng):
    kinds = [Kind(0.85, 0.003), Kind(0.72, 0.003), *[Kind(0.7, collapse_rate=0.5)] * 10]
    assert verdicts(simulate(rng, kinds, 5))[:2] == ["best", "behind"]


def test_one_seed_is_enough_only_where_the_seed_plays_no_part(rng):
    best, trained, solved = simulate(rng, [Kind(0.85, 0.002, 0.01), Kind(0.7), Kind(0.7, 0, 0)], 3)

    def first_run(row, **fields):
        return replace(row, seeds=(0,), scores=row.scores[:1], shifts=row.shifts[:1], **fields)

    rows = [best, first_run(trained), first_run(solved, is_solved=True)]
    _, of_trained, of_solved = judge(rows, IMAGES, MARGIN)
    assert (of_trained.verdict, of_trained.to_settle) == ("undecided", "more seeds")
    assert np.isnan([of_trained.gap_low, of_trained.p_value]).all()
    assert of_solved.verdict == "behind"
    assert of_solved.gap_low < 0.15 < of_solved.gap_high


def test_level_needs_evidence_that_the_gap_is_small(rng):
    best, other = simulate(rng, [SOLVED] * 2, 1)
    twin = replace(best, scores=best.scores - 0.001)
    unrelated = replace(other, scores=best.scores - 0.001)
    _, of_twin, of_unrelated = judge([best, twin, unrelated], IMAGES, MARGIN)
    assert of_twin.verdict == "level"
    assert (of_unrelated.verdict, of_unrelated.to_settle) == ("undecided", "more validation images")


def test_the_interval_the_p_value_and_the_verdict_agree(rng):
    kinds = [replace(STEADY, skill=skill) for skill in np.linspace(0.85, 0.7, 20)]
    _, *judgements = judge(simulate(rng, kinds, 5), IMAGES, MARGIN)
    assert {one.verdict for one in judgements} >= {"behind", "undecided"}
    for one in judgements:
        assert (one.verdict == "behind") == (one.gap_low > 0) == (one.p_value < 0.05)
