"""Tables of inputs whose memory follows their entries, and not their rows times their columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from privtune.models.inputs.examples import Floats, Indices

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

NARROW_COLUMNS = 256
SMALL_TABLE_FLOATS = 2**24
"""With no more sparse columns, or no more numbers in all, a dense table is cheap and faster."""
_FLOATS_PER_ENTRY = 4
"""An entry's value and its column, with room for a fast form's own copy."""


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Rows as an empty image's row and their exceptions to it. Indexing gives dense rows.

    The columns are those of the flattened row. Sources with a value in every column of every row,
    such as an embedding, lie beside the exceptions as a plain matrix.
    """

    empty: Floats
    """It has the shape of one row, and is 0 in the `dense_columns`."""
    starts: Indices
    """Where each row's exceptions start, and then where the last one's end."""
    columns: NDArray[np.int32]
    values: Floats
    """Each exception's own value, from which a row comes out without any rounding."""
    dense_columns: Indices
    dense: Floats
    """`[rows, dense columns]`"""

    @classmethod
    def of(
        cls, empty: Floats, rows: int, row: Indices, column: NDArray[Any], values: Floats
    ) -> Self:
        """Take the exceptions, which are sorted by their `row`."""
        starts = np.searchsorted(row, np.arange(rows + 1))
        no_columns = np.empty(0, np.int64)
        no_values = np.empty((rows, 0), np.float32)
        return cls(empty, starts, column.astype(np.int32), values, no_columns, no_values)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.empty.shape)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: Indices | slice | int) -> Floats:
        positions = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        flat_positions = np.ravel(positions)
        row, entry = self.entries_of(flat_positions)

        batch = np.tile(self.empty.ravel(), (len(flat_positions), 1))
        batch[row, self.columns[entry]] = self.values[entry]
        batch[:, self.dense_columns] = self.dense[flat_positions]
        return batch.reshape(*np.shape(positions), *self.empty.shape)

    def entries_of(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return, for each exception of some rows, its place among `rows` and in `values`."""
        starts = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - starts
        row = np.repeat(np.arange(len(rows)), counts)
        first_of_row = np.cumsum(counts) - counts
        return row, np.arange(len(row)) + (starts - first_of_row)[row]

    def select(self, rows: Indices) -> Self:
        """Return a table of these rows, which may repeat."""
        row, entry = self.entries_of(rows)
        return replace(
            self,
            starts=np.searchsorted(row, np.arange(len(rows) + 1)),
            columns=self.columns[entry],
            values=self.values[entry],
            dense=self.dense[rows],
        )


Table = Floats | SparseTable
"""Inputs that are in memory."""


def flattened(table: Table, multiple: int = 1) -> Table:
    """Return `[rows, columns]`, padded with zeros to a multiple of so many columns."""
    width = math.prod(table.shape[1:])
    padding = (0, -width % multiple)
    if isinstance(table, SparseTable):
        return replace(table, empty=np.pad(table.empty.ravel(), padding))
    flat = table.reshape(len(table), width)
    return np.pad(flat, ((0, 0), padding)) if padding[1] else flat


def as_sparse(table: Table) -> SparseTable:
    """Return a table as a `SparseTable`, in which a dense one has no exceptions."""
    if isinstance(table, SparseTable):
        return table
    nothing = np.empty(0, np.int64)
    empty = np.zeros(table.shape[1:], np.float32)
    sparse = SparseTable.of(empty, len(table), nothing, nothing, nothing.astype(np.float32))
    return replace(sparse, dense_columns=np.arange(empty.size), dense=table.reshape(len(table), -1))


def dense_if_small(table: Table) -> Table:
    if not isinstance(table, SparseTable):
        return table
    sparse_columns = table.empty.size - len(table.dense_columns)
    is_small = sparse_columns <= NARROW_COLUMNS or len(table) * sparse_columns <= SMALL_TABLE_FLOATS
    return table[:] if is_small else table


def stored_floats(columns: int, entries_per_row: float) -> float:
    """Estimate the floats that a row of a sparse source takes in memory."""
    return min(columns, max(NARROW_COLUMNS, _FLOATS_PER_ENTRY * entries_per_row))


def side_by_side(parts: Sequence[tuple[Table, Indices]]) -> tuple[Table, Indices]:
    """Join what several encoders return into flat rows. The result is sparse if any part is."""
    if len(parts) == 1:
        return flattened(parts[0][0]), parts[0][1]

    images = np.arange(len(parts[0][1]))
    if not any(isinstance(table, SparseTable) for table, _ in parts):
        return np.hstack([flattened(table)[row_of] for table, row_of in parts]), images

    empty, rows, columns, values = [], [], [], []
    dense_columns = [np.empty(0, np.int64)]
    dense = [np.empty((len(images), 0), np.float32)]
    offset = 0
    for table, row_of in parts:
        width = math.prod(table.shape[1:])
        if isinstance(table, SparseTable):
            row, entry = table.entries_of(row_of)
            empty.append(table.empty.ravel())
            rows.append(row)
            columns.append(offset + table.columns[entry])
            values.append(table.values[entry])
            dense_columns.append(offset + table.dense_columns)
            dense.append(table.dense[row_of])
        else:
            empty.append(np.zeros(width, np.float32))
            dense_columns.append(offset + np.arange(width))
            dense.append(flattened(table)[row_of])
        offset += width

    row = np.concatenate(rows)
    order = np.argsort(row, kind="stable")
    column, value = np.concatenate(columns)[order], np.concatenate(values)[order]
    joined = SparseTable.of(np.concatenate(empty), len(images), row[order], column, value)
    joined = replace(joined, dense_columns=np.concatenate(dense_columns), dense=np.hstack(dense))
    return joined, images


def rows_as_matrix(
    rows: Any, positions: Indices
) -> tuple["csr_matrix | NDArray[np.float64]", NDArray[np.float64]]:
    """Return some of `Inputs.rows` for a solver, as `(matrix, base)` in float64.

    The flat rows are `matrix + base`. The matrix is sparse if the rows are, and `base` is then the
    empty image's row. Otherwise the matrix is dense and `base` is 0.
    """
    if not isinstance(rows, SparseTable):
        matrix = np.reshape(rows[positions], (len(positions), -1)).astype(np.float64)
        return matrix, np.zeros(matrix.shape[1])

    from scipy.sparse import csr_matrix  # applying a model does not need SciPy

    table = rows.select(positions)
    base = table.empty.ravel().astype(np.float64)
    shape = len(table), len(base)
    sparse = csr_matrix((table.values - base[table.columns], table.columns, table.starts), shape)
    if len(table.dense_columns):
        starts = len(table.dense_columns) * np.arange(len(table) + 1)
        columns = np.tile(table.dense_columns.astype(np.int32), len(table))
        sparse += csr_matrix((table.dense.ravel(), columns, starts), shape)
    sparse.eliminate_zeros()
    sparse.sort_indices()
    return sparse, base
