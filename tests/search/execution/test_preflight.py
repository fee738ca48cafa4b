"""What a search makes of a dataset's groups, before it trains anything."""

from dataclasses import replace

import numpy as np
import pytest

from privtune.core import InputError
from privtune.models.inputs.examples import TEST, TRAIN, VAL
from privtune.search.execution.preflight import examples_for
from privtune.search.spec.loading import load_spec

from support import small_dataset

DATA = small_dataset(180, 60)
POSITIONS = np.arange(300, dtype=np.int32)


def examples_of(dataset, folds=1):
    return examples_for(load_spec({"folds": folds, "space": {}}), dataset)


@pytest.mark.parametrize("groups", [None, POSITIONS[:26]], ids=["no groups", "groups of one"])
def test_without_groups_the_folds_are_those_of_the_first_release(groups):
    fold_of = examples_of(replace(small_dataset(14, 6), groups=groups), 3).fold_of(3)
    assert fold_of[:20].tolist() == [0, 2, 0, 2, 0, 2, 1, 1, 2, 2, 0, 1, 1, 0, 1, 1, 0, 2, 1, 0]


def test_the_folds_of_a_grouped_dataset_never_change():
    """A stored search that is resumed must meet the folds on which its runs were trained."""
    dataset = replace(small_dataset(14, 6), groups=POSITIONS[:26] // 2)
    assert examples_of(dataset, 3).fold_of(3)[:20:2].tolist() == [1, 0, 2, 1, 0, 0, 2, 2, 0, 1]


def test_a_fold_never_validates_on_a_group_that_it_trains_on(caplog):
    groups = POSITIONS // 6
    examples = examples_of(replace(DATA, groups=groups), 4)
    splits = np.array([examples.in_fold(fold, 4).splits for fold in range(4)])
    for in_fold in splits:
        assert set(groups[in_fold == TRAIN]).isdisjoint(groups[in_fold == VAL])
    assert ((splits == VAL).sum(axis=0) == (DATA.splits != TEST)).all()
    for label in (0, 1):
        assert np.ptp(((splits == VAL) & (DATA.labels == label)).sum(axis=1)) <= 2
    assert caplog.messages == []


def test_folds_need_enough_groups_and_say_when_they_are_uneven(caplog):
    dataset = replace(DATA, groups=np.repeat(POSITIONS[:4], [180, 30, 30, 60]))
    with pytest.raises(InputError, match=r"small: 4 folds need as many groups .* lie in 3"):
        examples_of(dataset, 4)
    examples_of(dataset, 3)
    assert "the folds are uneven" in caplog.text


def test_a_search_warns_of_copies_and_groups_across_the_splits(caplog):
    digests = ["same", *DATA.images[1:-1], "same"]
    names = [None] * 179 + ["anna", "anna"] + [None] * 119
    groups = POSITIONS.copy()
    groups[[180, 299]] = 179, 0
    dataset = replace(DATA, digests=digests, group_names=names, groups=groups)

    examples_of(dataset)
    copies, owners = caplog.messages
    assert "'image-0000' (train) and 'image-0299' (test)" in copies
    assert "'image-0179' (train) and 'image-0180' (val) of 'anna'" in owners

    # Folds replace train and val, so only what reaches into the test split still leaks.
    caplog.clear()
    examples_of(dataset, 3)
    (copies,) = caplog.messages
    assert "'image-0299' (test)" in copies
