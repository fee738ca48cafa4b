import numpy as np
import pytest
import torch

from privtune.models import randomness


def mask(p, seed=1, epoch=1, layer=0):
    images = torch.from_numpy(randomness.image_keys(seed, epoch, 4000))[:, None]
    units = torch.from_numpy(randomness.unit_keys(seed, layer, 64))
    return randomness.dropout_mask(images, units, randomness.dropout_threshold(p)).numpy()


@pytest.mark.parametrize("p", [0.05, 0.5, 0.9])
def test_dropout_drops_each_unit_at_its_rate_and_independently(p):
    kept = mask(p)
    assert kept.mean() == pytest.approx(1 - p, abs=0.005)
    assert np.abs(kept.mean(axis=0) - (1 - p)).max() < 0.035
    assert np.abs(np.corrcoef(kept.T) - np.eye(64)).max() < 0.08


@pytest.mark.parametrize("change", ["seed", "epoch", "layer"])
def test_masks_are_unrelated_across(change):
    assert (mask(0.5) == mask(0.5, **{change: 2})).mean() == pytest.approx(0.5, abs=0.005)


def test_seeding_leaves_the_callers_generator_as_it_was():
    before = torch.get_rng_state()
    with randomness.seeded(1):
        torch.rand(3)
    assert torch.equal(torch.get_rng_state(), before)
