"""What a search makes of a dataset's groups, before it trains anything."""

from dataclasses import replace

import numpy as np
import pytest

from privtune.core import InputError
from privtune.dataset.assignments import TEST, TRAIN, VAL, Assignments
from privtune.results.store.folder import SearchFolder
from privtune.search.execution.preflight import examples_for
from privtune.search.spec.loading import load_spec

from support import begun_search, small_dataset

DATA = small_dataset(180, 60)
POSITIONS = np.arange(300, dtype=np.int32)


def examples_of(dataset, folds=1):
    return examples_for(load_spec({"folds": folds, "space": {}}), dataset, SearchFolder("out"))


@pytest.mark.parametrize("groups", [None, POSITIONS[:26]], ids=["no groups", "groups of one"])
def test_without_groups_the_folds_are_those_of_the_first_release(groups):
    fold_of = examples_of(replace(small_dataset(14, 6), groups=groups), 3).fold_of
    assert fold_of[:20].tolist() == [0, 2, 0, 2, 0, 2, 1, 1, 2, 2, 0, 1, 1, 0, 1, 1, 0, 2, 1, 0]


def test_the_folds_of_a_grouped_dataset_never_change():
    """A stored search that is resumed must meet the folds on which its runs were trained."""
    dataset = replace(small_dataset(14, 6), groups=POSITIONS[:26] // 2)
    assert examples_of(dataset, 3).fold_of[:20:2].tolist() == [1, 0, 2, 1, 0, 0, 2, 2, 0, 1]


def test_a_fold_never_validates_on_a_group_that_it_trains_on(caplog):
    groups = POSITIONS // 6
    examples = examples_of(replace(DATA, groups=groups), 4)
    splits = np.array([examples.in_fold(fold).splits for fold in range(4)])
    for in_fold in splits:
        assert set(groups[in_fold == TRAIN]).isdisjoint(groups[in_fold == VAL])
    assert ((splits == VAL).sum(axis=0) == (DATA.splits != TEST)).all()
    for label in (0, 1):
        assert np.ptp(((splits == VAL) & (DATA.labels == label)).sum(axis=1)) <= 2
    assert caplog.messages == []


def test_folds_need_enough_groups_and_say_when_they_are_uneven(caplog):
    dataset = replace(DATA, groups=np.repeat(POSITIONS[:4], [180, 30, 30, 60]))
    with pytest.raises(InputError, match=r"small: each of the 4 folds needs .* only 3 folds"):
        examples_of(dataset, 4)
    examples_of(dataset, 3)
    assert "the folds are uneven" in caplog.text


def test_a_search_keeps_the_folds_that_it_began_on():
    spec = {"folds": 3, "space": {}}
    _, first, _, _ = begun_search(spec, DATA, "out")
    others = {3: np.where(DATA.splits == TEST, -1, POSITIONS % 3).astype(np.int8)}
    assignments = Assignments(DATA.images, [None] * 300, DATA.splits, others)
    same_content = replace(DATA, assignments=assignments)
    assert begun_search(spec, same_content, "out")[1].fold_of.tolist() == first.fold_of.tolist()
    assert begun_search(spec, same_content, "new")[1].fold_of.tolist() == others[3].tolist()


def test_old_splits_that_leak_take_no_new_search_but_a_stored_one_resumes(caplog):
    groups = POSITIONS.copy()
    groups[180] = 179
    owners = replace(DATA, groups=groups)
    with pytest.raises(InputError, match=r"'image-0179' \(train\) and 'image-0180' \(val\)"):
        examples_of(owners)
    examples_of(owners, 3)  # Folds replace train and val, and keep the group together.

    copies = replace(DATA, digests=["same", *DATA.images[1:-1], "same"])
    for folds in (1, 3):
        with pytest.raises(InputError, match=r"1 photo .* 'image-0299' \(test\)"):
            examples_of(copies, folds)

    begun_search({"space": {}}, DATA, "out")
    examples_of(copies)
    assert "scores are too good" in caplog.text
