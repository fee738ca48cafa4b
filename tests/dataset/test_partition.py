import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from privtune.dataset.partition import class_counts, divide_groups, groups_per_class, is_uneven


def divide(labels, groups, shares):
    """Return the parts, the images of each class in them, and how many were wanted."""
    labels, groups = np.array(labels), np.unique(groups, return_inverse=True)[1]
    wanted = np.outer(shares, np.bincount(labels)).round().astype(int)
    parts = divide_groups(labels, groups, wanted)
    return parts, class_counts(labels, parts, len(shares)), wanted


@settings(max_examples=20)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 30), st.integers(0, 5)), min_size=3, max_size=7),
    shares=st.sampled_from([(0.6, 0.2, 0.2), (0.5, 0.5)]),
)
def test_no_group_is_cut_and_every_part_has_both_classes(sizes, shares):
    groups, labels = np.divmod(np.repeat(np.arange(2 * len(sizes)), np.ravel(sizes)), 2)
    assume(min(groups_per_class(labels, groups)) >= len(shares))
    parts, counts, _ = divide(labels, groups, shares)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert counts.all()


def test_owners_of_very_different_sizes_still_give_the_wanted_parts():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(500), rng.zipf(1.8, 500).clip(max=200))
    labels = (rng.random(len(groups)) < rng.beta(0.3, 0.9, 500)[groups]).astype(int)
    _, counts, wanted = divide(labels, groups, [0.2] * 5)
    assert np.abs(counts - wanted).max() <= 2


def test_a_few_groups_are_divided_exactly_where_that_is_possible():
    # The only way is 7 + 3, 6 + 4 and 5 + 3 + 2.
    groups = np.repeat(np.arange(7), 2 * np.array([7, 6, 5, 4, 3, 3, 2]))
    _, counts, _ = divide(np.arange(60) % 2, groups, [1 / 3] * 3)
    assert counts.tolist() == [[10, 10]] * 3


def test_a_huge_group_goes_to_the_largest_part_and_the_others_share_the_rest():
    groups = np.maximum(np.arange(200), 159)
    _, counts, wanted = divide(np.arange(200) % 2, groups, [0.2, 0.6, 0.2])
    assert counts.tolist() == [[10, 10], [80, 80], [10, 10]]
    assert is_uneven(counts, wanted)
