"""Dividing images into stratified parts, such as splits or folds, without cutting a group.

scikit-learn's `StratifiedGroupKFold` makes only equal parts, and can leave one without a class.
Formats 1 and 2 did not store their folds, so `divide_groups` must go on drawing the same ones.
"""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]
Numbers = NDArray[np.number[Any]]

INNER_FOLDS = 5
_LARGE_SHARE = 0.1
"""A group is large if it would fill more than this share of the smallest part."""
_FEW_GROUPS = 40
_RESTART_BUDGET = 120
"""With few groups, the number of further starts times the number of pairs of parts."""
_MISSING_CLASS_COST = 10.0
"""This is more than any uneven shares can cost."""
_UNEVEN_SHARE = 0.25
_FEW_CLASSES = 4
"""With more, nearly every group has a size of its own, and comparing all sizes takes too long."""


def class_counts(
    labels: Integers, parts: Integers, part_count: int, classes: int = 2
) -> NDArray[np.int64]:
    """Return `[parts, classes]`: how many images of each class each part holds."""
    cells = classes * parts.astype(np.int64) + labels
    counts = np.bincount(cells, minlength=classes * part_count)
    return counts.reshape(part_count, classes).astype(np.int64)


def equal_parts(labels: Integers, part_count: int) -> NDArray[np.float64]:
    """Return `[parts, classes]`: the images of each class that equal parts hold, unrounded."""
    return np.tile(np.bincount(labels) / part_count, (part_count, 1))


def groups_per_class(labels: Integers, groups: Integers, classes: int = 2) -> list[int]:
    """Return how many groups hold an image of each class. No more parts can have all classes."""
    return [len(np.unique(groups[labels == label])) for label in range(classes)]


def most_parts(labels: Integers, groups: Integers) -> int:
    """Return how many parts can have both of the two classes that lie in the most groups.

    Of many classes, a rare one may be missing from some parts, so that the others still get them.
    """
    classes = int(labels.max(initial=1)) + 1
    return sorted(groups_per_class(labels, groups, classes))[-2]


def are_alike(labels: Integers) -> bool:
    """Return whether no two of these images differ in their labels, so no measure has a value."""
    return bool((labels == labels[:1]).all())


def is_uneven(counts: Integers, wanted: Numbers) -> bool:
    """Return whether a part misses its size by over one image and a quarter of the smallest."""
    tolerance = np.maximum(1, _UNEVEN_SHARE * wanted.min(axis=0))
    return bool((np.abs(counts - wanted) > tolerance).any())


def divide_groups(labels: Integers, groups: Integers, wanted: Numbers) -> NDArray[np.int64]:
    """Return each image's part, so that a group stays whole and the parts come near `wanted`.

    With a few classes, every part gets all of them if `groups_per_class` allows that.

    Args:
        groups: each image's group, from 0 and without gaps. Low numbers go to the first parts,
            so the numbers should be in a random order.
        wanted: `[parts, classes]`, the images of each class that each part should get.
    """
    sizes = class_counts(labels, groups, int(groups.max()) + 1, wanted.shape[1])
    if wanted.shape[1] > _FEW_CLASSES:
        return _place_in_turn(sizes, wanted, wanted.sum(axis=0))[groups]

    best = _Division(sizes, wanted, _first_draft(sizes, wanted))
    best.improve()

    # Among a few groups, a better division is often more than one exchange away.
    if len(sizes) <= _FEW_GROUPS:
        generator = np.random.default_rng(0)
        for _ in range(_RESTART_BUDGET // len(best.pairs)):
            if best.cost() == 0:
                break
            other = _Division(sizes, wanted, generator.integers(len(wanted), size=len(sizes)))
            other.improve()
            best = min(best, other, key=_Division.cost)
    return best.part_of[groups]


def draw_inner_folds(labels: Integers, groups: Integers | None, seed: int) -> NDArray[np.int64]:
    """Return each image's fold within one split. They are stratified, and no group is cut.

    There are up to `INNER_FOLDS`. If one of two classes lies in a single group, all are in fold 0.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    present, labels = np.unique(labels, return_inverse=True)
    # Of many classes, a rare one may be missing from some folds, so that the others still get them.
    groups_of_classes = sorted(groups_per_class(labels, groups, len(present)))
    count = min(INNER_FOLDS, *groups_of_classes[-2:])
    if count < 2:
        return np.zeros(len(labels), np.int64)

    distinct, group_of = np.unique(groups, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(distinct))[group_of]
    return divide_groups(labels, shuffled, equal_parts(labels, count))


def add_groups(labels: Integers, groups: Integers, parts: Integers, wanted: Numbers) -> Integers:
    """Return `parts` with each -1 filled in, so that the parts come near `wanted`.

    An image that has a part keeps it. The other arguments are those of `divide_groups`, and a
    group must be new as a whole.
    """
    is_new = parts < 0
    room = (wanted - class_counts(labels[~is_new], parts[~is_new], *wanted.shape)).astype(float)
    class_weights = 1 / wanted.sum(axis=0) ** 2

    new_groups, group_of = np.unique(groups[is_new], return_inverse=True)
    sizes = class_counts(labels[is_new], group_of, len(new_groups), wanted.shape[1])
    filled = parts.copy()
    if wanted.shape[1] > _FEW_CLASSES:
        filled[is_new] = _place_in_turn(sizes, room, wanted.sum(axis=0))[group_of]
        return filled

    part_of = np.empty(len(new_groups), np.int64)
    # All groups of one size are placed at once. They get their share of each part's room, and each
    # goes where most of that is left.
    for size in sorted(np.unique(sizes, axis=0), key=np.sum, reverse=True):
        members = np.flatnonzero((sizes == size).all(axis=1))
        their_room = room * len(members) * size / room.sum(axis=0).clip(min=1)
        weights = size * class_weights
        room_after = (their_room @ weights)[:, None] - (size @ weights) * np.arange(len(members))
        best_places = np.argsort(-room_after, axis=None, kind="stable")[: len(members)]
        part_of[members] = best_places // len(members)
        np.subtract.at(room, part_of[members], size)

    filled[is_new] = part_of[group_of]
    return filled


def lowest_part_of_group(groups: Integers, parts: Integers) -> Integers:
    """Return for each image the lowest part in its group, or -1 if the group has only -1."""
    unknown = np.iinfo(parts.dtype).max
    lowest = np.full(groups.max() + 1, unknown, parts.dtype)
    np.minimum.at(lowest, groups[parts >= 0], parts[parts >= 0])
    lowest[lowest == unknown] = -1
    return lowest[groups]


def _place_in_turn(sizes: Integers, room: Numbers, totals: Numbers) -> NDArray[np.int64]:
    """Put each group where its classes have most room, those with most of a class first."""
    left = room.astype(float)
    shares = sizes / totals
    part_of = np.empty(len(sizes), np.int64)
    for group in np.argsort(-shares.sum(axis=1), kind="stable"):
        # The small addition gives a tie to the part that has most room for all classes together.
        part_of[group] = (left @ (shares[group] + 1e-12)).argmax()
        left[part_of[group]] -= sizes[group]
    return part_of


def _first_draft(sizes: Integers, wanted: Numbers) -> NDArray[np.int64]:
    """Place the large groups where there is most room, and fill up with the others in order.

    Filling in order means that a few added images move only a few others to another part.
    """
    part_of = np.full(len(sizes), len(wanted) - 1, np.int64)
    room = wanted.astype(float)
    totals = wanted.sum(axis=0)

    is_large = (sizes > _LARGE_SHARE * wanted.min(axis=0)).any(axis=1) & (sizes.sum(axis=1) > 1)
    large = np.flatnonzero(is_large)
    for group in large[np.argsort(-(sizes[large] / totals).sum(axis=1), kind="stable")]:
        part = (room * sizes[group] / totals**2).sum(axis=1).argmax()
        part_of[group] = part
        room[part] -= sizes[group]

    # What a huge group has put into one part beyond its share, the other parts lack equally.
    for class_room in room.T:
        while class_room.min() < 0 < class_room.max():
            excess = -class_room[class_room < 0].sum()
            has_room = class_room > 0
            class_room[~has_room] = 0
            class_room[has_room] -= excess / has_room.sum()

    waiting = np.flatnonzero(~is_large)
    for part, part_room in enumerate(room[:-1].round().clip(min=0)):
        candidates = waiting
        while len(candidates := candidates[(sizes[candidates] <= part_room).all(axis=1)]):
            fitting = (sizes[candidates].cumsum(axis=0) <= part_room).all(axis=1)
            part_of[candidates[fitting]] = part
            part_room -= sizes[candidates[fitting]].sum(axis=0)
            candidates = candidates[~fitting]
        waiting = waiting[part_of[waiting] != part]
    return part_of


class _Division:
    """The part of each group, which exchanges of groups between two parts improve."""

    def __init__(self, sizes: Integers, wanted: Numbers, part_of: NDArray[np.int64]) -> None:
        self.part_of = part_of
        self.pairs = list(itertools.combinations(range(len(wanted)), 2))
        self._wanted = wanted
        self._totals = wanted.sum(axis=0)
        self._counts = np.zeros(wanted.shape, np.int64)
        np.add.at(self._counts, part_of, sizes)

        # Groups of one size are interchangeable, so an exchange only has to choose among sizes.
        self._groups_by_size: list[dict[tuple[int, ...], list[int]]] = [
            defaultdict(list) for _ in wanted
        ]
        for group, (part, size) in enumerate(zip(part_of.tolist(), sizes.tolist(), strict=True)):
            self._groups_by_size[part][tuple(size)].append(group)

    def cost(self) -> float:
        """Return the sum of the squared errors in the share of each class that each part has."""
        costs = (self._part_cost(part, counts) for part, counts in enumerate(self._counts))
        return round(float(sum(costs)), 15)

    def improve(self) -> None:
        """Make exchanges until none lowers the cost."""
        has_changed = True
        while has_changed:
            has_changed = False
            # The worst pair comes first. Otherwise its error would spread over all the parts.
            for first, second in sorted(self.pairs, key=lambda pair: -self._imbalance(*pair)):
                while self._exchange(first, second):
                    has_changed = True

    def _imbalance(self, first: int, second: int) -> float:
        """Return by how many images of a class the gap between two parts misses the wanted gap."""
        gap = self._counts[first] - self._counts[second]
        return float(np.abs(gap - (self._wanted[first] - self._wanted[second])).max())

    def _part_cost(self, part: int, counts: Integers) -> NDArray[np.float64]:
        errors = (counts - self._wanted[part]) / self._totals
        return np.asarray((errors**2 + _MISSING_CLASS_COST * (counts == 0)).sum(axis=-1))

    def _exchange(self, first: int, second: int) -> bool:
        """Make the best move of a group or swap of two, and return whether there was one."""
        counts = self._counts[[first, second]]
        if counts.all() and self._imbalance(first, second) <= 1:
            return False

        # A swap for the empty size is a move.
        empty = (0,) * len(self._totals)
        given = [empty, *self._groups_by_size[first]]
        taken = [empty, *self._groups_by_size[second]]
        change = np.array(taken)[None] - np.array(given)[:, None]
        costs = self._part_cost(first, counts[0] + change)
        costs = costs + self._part_cost(second, counts[1] - change)
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        if np.isclose(costs[row, column], costs[0, 0], rtol=1e-12, atol=0):
            return False

        if row:
            self._move(given[row], first, second)
        if column:
            self._move(taken[column], second, first)
        return True

    def _move(self, size: tuple[int, ...], source: int, target: int) -> None:
        group = self._groups_by_size[source][size].pop()
        if not self._groups_by_size[source][size]:
            del self._groups_by_size[source][size]
        self._groups_by_size[target][size].append(group)
        self._counts[source] -= size
        self._counts[target] += size
        self.part_of[group] = target
