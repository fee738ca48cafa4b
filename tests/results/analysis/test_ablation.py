"""The ranks and intervals of a controlled random search, on synthetic scores."""

import numpy as np
import pytest
from scipy import stats

from privtune.results.analysis.ablation import KeyComparison, compare_values, holm
from privtune.results.analysis.paired_scores import Images, PairedScores

IMAGES = Images(np.inf, 0)


def comparison(scores, shifts=None):
    shifts = np.zeros((*np.shape(scores), 2)) if shifts is None else shifts
    scores = np.array(scores, float)
    return KeyComparison("key", range(scores.shape[1]), [], scores, shifts, IMAGES)


def test_ranks_are_shared_among_ties():
    compared = comparison([[0.9, 0.8, 0.7], [0.5, 0.5, 0.6]])
    assert compared.rank_shares.tolist() == [[0.5, 0.25, 0.25], [0, 0.75, 0.25], [0.5, 0, 0.5]]
    assert compared.mean_ranks.tolist() == [1.75, 2.25, 2]


def test_without_images_the_interval_is_the_paired_t_tests():
    scores = np.random.default_rng(0).normal(size=(9, 2))
    expected = stats.ttest_rel(scores[:, 1], scores[:, 0])
    gap = comparison(scores).difference(1)
    assert gap.bounds() == pytest.approx(tuple(expected.confidence_interval()))
    assert gap.p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("of_settings", "of_images"), [(0.03, 0), (0.002, 0.01), (0.02, 0.005)])
def test_the_interval_covers_the_truth_whichever_noise_leads(of_settings, of_images):
    generator = np.random.default_rng(0)

    def luck_with_images(resamples):
        """Part of it is the same for a value on all settings, and part is each model's own."""
        shared = generator.normal(0, of_images, (1, 2, resamples))
        return shared + generator.normal(0, 0.005, (12, 2, resamples))

    covered = []
    for _ in range(600):
        scores = np.array([0.7, 0.72]) + generator.normal(0, 0.1, (12, 1))
        scores += generator.normal(0, of_settings, (12, 2)) + luck_with_images(1)[..., 0]
        low, high = comparison(scores, luck_with_images(200)).difference(1).bounds()
        covered.append(low < 0.02 < high)
    assert 0.92 < np.mean(covered) < 0.98


def test_a_setting_is_compared_on_the_seeds_that_all_its_values_have():
    def paired(**by_seed):
        seeds = tuple(int(name[1:]) for name in by_seed)
        shifts = np.zeros((len(seeds), 2))
        return PairedScores(seeds, np.array(list(by_seed.values())), shifts)

    rows = {"a": paired(s1=0.6, s2=0.9), "b": paired(s1=0.7), "c": paired(s2=0.1)}
    compared = compare_values("key", [1, 2], [["a", "b"], ["b", "c"]], rows, IMAGES)
    assert compared.scores.tolist() == [[0.6, 0.7]]
    assert np.isnan(compared.difference(1).p_value)


def test_holms_correction():
    corrected = holm([0.04, np.nan, 0.01, 0.03, 0.9])
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.9])
