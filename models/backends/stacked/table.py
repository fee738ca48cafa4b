"""A table of inputs on the device that trains, from which a step takes its dense batch."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privtune.models.inputs.tables import SparseTable, Table


class DeviceTable:
    """Holds `[rows, width]`. Dense or sparse, it gives the same bits, and reads nothing back.

    Attributes:
        like: a tensor with the device and the dtype to train in.
    """

    def __init__(self, table: Table, device: torch.device, dtype: torch.dtype) -> None:
        self.like = torch.empty(0, device=device, dtype=dtype)
        self.width = table.shape[1]
        self._sparse = _Exceptions(table, self.like) if isinstance(table, SparseTable) else None
        self._dense = upload(table.dense if isinstance(table, SparseTable) else table, self.like)

    def take(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """Return `[*rows.shape, width]`, in `out` if that is given."""
        if out is None:
            out = self.like.new_empty(*rows.shape, self.width)
        positions = rows.flatten()
        batch = out.view(-1, self.width)
        if self._sparse is None:
            torch.index_select(self._dense, 0, positions, out=batch)
            return out

        self._sparse.fill(batch, positions)
        if self._dense.shape[1]:
            batch.index_copy_(1, self._sparse.dense_columns, self._dense.index_select(0, positions))
        return out


class _Exceptions:
    """The sparse part of a `SparseTable`.

    No shape may depend on the rows of a batch, which only the device knows. Every row therefore
    writes as many exceptions as the fullest one has, and repeats its last to make up the number.
    """

    def __init__(self, table: SparseTable, like: Tensor) -> None:
        # A row with no exception gets one to repeat, which changes nothing.
        counts = np.diff(table.starts)
        gaps = table.starts[:-1][counts == 0]
        counts = np.maximum(counts, 1)
        ends = np.cumsum(counts)

        self.dense_columns = upload(table.dense_columns, like)
        self._empty = upload(table.empty, like)
        self._columns = upload(np.insert(table.columns.astype(np.int64), gaps, 0), like)
        self._values = upload(np.insert(table.values, gaps, table.empty[0]), like)
        self._bounds = upload(np.stack([ends - counts, ends - 1], axis=1), like)
        self._steps = torch.arange(int(counts.max()), device=like.device)

    def fill(self, batch: Tensor, rows: Tensor) -> None:
        first, last = self._bounds.index_select(0, rows).chunk(2, dim=1)
        entries = torch.minimum(first + self._steps, last)
        batch.copy_(self._empty)
        batch.scatter_(1, self._columns[entries], self._values[entries])


def upload(array: NDArray[Any], like: Tensor) -> Tensor:
    """Return an array on the device, with floats in the dtype of `like`.

    On a CPU it stays in the same memory, also if that is Ray's and cannot be written.
    """
    with warnings.catch_warnings(action="ignore"):
        tensor = torch.from_numpy(array)
    return tensor.to(like) if tensor.is_floating_point() else tensor.to(like.device)
