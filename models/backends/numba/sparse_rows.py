"""Inputs as their differences from an image with no entity, and batches of them.

In a batch, slot 0 is that empty image. Each other slot stands for all images with one row.
"""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.simd import prefetch
from privtune.models.inputs.tables import SparseTable


class SparseRows(NamedTuple):
    """The first entries are the empty image. Then come each row's exceptions."""

    starts: Array
    """Where each row's entries start, and then where the last one's end."""
    nodes: Array
    """The node of each entry."""
    values: Array
    """`[entries, features]`"""
    slots: Array
    """Room for each row's slot. Between two batches it is all 0."""

    @classmethod
    def of(cls, table: SparseTable, dtype: np.dtype[np.floating]) -> "SparseRows":
        """Take a table whose rows are `[nodes, features]`."""
        nodes, features = table.empty.shape
        node = table.columns[::features].astype(np.int64) // features
        values = table.values.reshape(-1, features)
        # A node is an exception if any of its features differs.
        kept = np.flatnonzero((values != table.empty[node]).any(axis=1))
        return cls(
            nodes + np.searchsorted(kept, table.starts // features),
            np.concatenate([np.arange(nodes), node[kept]]),
            np.concatenate([table.empty, values[kept]]).astype(dtype),
            np.zeros(len(table), np.int64),
        )

    def as_differences(self) -> "SparseRows":
        """Return the table for a linear layer, of which each node must have one feature.

        An exception becomes its difference from the empty image, and that image loses its zeros.
        """
        nodes = self.starts[0]
        empty = self.values[:nodes]
        filled = np.flatnonzero(empty)
        return SparseRows(
            self.starts - nodes + len(filled),
            np.concatenate([filled, self.nodes[nodes:]]),
            np.concatenate([empty[filled], self.values[nodes:] - empty[self.nodes[nodes:]]]),
            self.slots,
        )

    def most_entries(self, images: int) -> int:
        """Return the most entries that a batch of so many images can have."""
        return int(self.starts[0] + np.sort(np.diff(self.starts))[-images:].sum())


SLOT, NODE, ENTRY, IMAGE_SLOT = range(4)
"""The rows of `index`: for each entry of a batch its slot, its node and its place in the table,
and for each image its slot."""


@kernel
def prefetch_rows(table: SparseRows, rows: Array) -> None:
    """A large table is not in the cache. Asked for together, its rows arrive together."""
    features = table.values.shape[1]
    for row in rows:
        first, last = table.starts[row], table.starts[row + 1] - 1
        prefetch(table.slots, row)
        prefetch(table.nodes, first)
        prefetch(table.nodes, last)
        prefetch(table.values, first * features)
        prefetch(table.values, last * features)


@kernel
def gather_batch(table: SparseRows, rows: Array, index: Array) -> tuple[int, int]:
    """Fill `index` for a batch, and return the numbers of its slots and of its entries."""
    prefetch_rows(table, rows)
    slots = 1
    count = table.starts[0]
    for entry in range(count):
        index[SLOT, entry], index[NODE, entry], index[ENTRY, entry] = 0, table.nodes[entry], entry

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
