"""Inputs as their differences from an image with no entity, and batches of them.

In a batch, slot 0 is that empty image. Each other slot stands for all images with one row.
"""

from typing import NamedTuple

import numpy as np

from privtune.models.compiled.algebra import Array, kernel
from privtune.models.compiled.simd import prefetch
from privtune.models.inputs.examples import Floats

_BLOCK = 4096
"""The rows that are compared at once, which limits the size of the temporary array."""


class SparseRows(NamedTuple):
    """The first entries are the whole empty image. Then come each row's exceptions."""

    starts: Array
    """Where each row's entries start, and then where the last one's end."""
    nodes: Array
    """The node of each entry."""
    values: Array
    """`[entries, features]`"""
    slots: Array
    """Room for each row's slot. Between two batches it is all 0."""

    @classmethod
    def of(cls, rows: Floats, empty: Floats, dtype: np.dtype[np.floating]) -> "SparseRows":
        """Take `[rows, nodes, features]` and `[nodes, features]`."""
        found = [
            start * empty.size + np.flatnonzero(rows[start : start + _BLOCK] != empty)
            for start in range(0, len(rows), _BLOCK)
        ]
        nodes, features = empty.shape
        # A node is an exception if any of its features differs.
        exceptions = np.unique(np.concatenate(found) // features)
        row, node = np.divmod(exceptions, nodes)
        return cls(
            nodes + np.searchsorted(row, np.arange(len(rows) + 1)),
            np.concatenate([np.arange(nodes), node]),
            np.concatenate([empty, rows[row, node]]).astype(dtype),
            np.zeros(len(rows), np.int64),
        )

    def most_entries(self, images: int) -> int:
        """Return the most entries that a batch of so many images can have."""
        return int(self.starts[0] + np.sort(np.diff(self.starts))[-images:].sum())


SLOT, NODE, ENTRY, IMAGE_SLOT = range(4)
"""The rows of `index`: for each entry of a batch its slot, its node and its place in the table,
and for each image its slot."""


@kernel
def gather_batch(table: SparseRows, rows: Array, index: Array) -> tuple[int, int]:
    """Fill `index` for a batch, and return the numbers of its slots and of its entries."""
    # A large table is not in the cache. Asked for together, its rows arrive together.
    for row in rows:
        prefetch(table.slots, row)
        prefetch(table.nodes, table.starts[row])
        prefetch(table.values, table.starts[row] * table.values.shape[1])

    slots = 1
    count = table.starts[0]
    for node in range(count):
        index[SLOT, node], index[NODE, node], index[ENTRY, node] = 0, node, node

    for image in range(len(rows)):
        row = rows[image]
        if not table.slots[row]:
            table.slots[row] = slots
            for entry in range(table.starts[row], table.starts[row + 1]):
                index[SLOT, count], index[ENTRY, count] = slots, entry
                index[NODE, count] = table.nodes[entry]
                count += 1
            slots += 1
        index[IMAGE_SLOT, image] = table.slots[row]

    for image in range(len(rows)):
        table.slots[rows[image]] = 0
    return slots, count
