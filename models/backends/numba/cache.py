"""A cache of compiled kernels that many processes, on different kinds of CPU, can share.

Numba numbers a function's compiled files, and notes in an index which is which. Two processes that
compile at once take the same number, so the index can lead one to the other's code: code for other
argument types, or for a CPU with instructions that this one lacks. Here a file is named after all
that its code depends on, so there is no index to go wrong.

This overrides names that are private to Numba.
"""

import hashlib
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from privtune.models import update_rules

_FILES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(update_rules.__file__)]
_SOURCE = b"".join(file.read_bytes() for file in _FILES)
"""Numba would notice a change in a function's own file, but not in what it calls."""


class _FilesNamedByKey(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A key holds the argument types, and the CPU's name and features."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name_for(key), data)

    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name_for(key))
        except OSError:
            return None

    def _name_for(self, key: Any) -> str:
        described = repr((key, numba.__version__, self._source_stamp)).encode()
        digest = hashlib.sha256(described + _SOURCE).hexdigest()[:16]
        return f"{Path(self._index_name).stem}.{digest}.nbc"


def keep_on_disk(dispatcher: Any) -> None:
    """Cache what `numba.njit` returned, in the folder that `cache=True` would use."""
    try:
        cache = caching.FunctionCache(dispatcher.py_func)
    except RuntimeError:  # No folder can be written, so each process compiles for itself.
        return
    stamp = cache._impl.locator.get_source_stamp()
    cache._cache_file = _FilesNamedByKey(cache.cache_path, cache._impl.filename_base, stamp)
    dispatcher._cache = cache
