"""Numba's cache, when processes that differ compile at the same moment."""

import numba
import numpy as np
import pytest
from numba.core import codegen

from privtune.models.backends.numba.cache import keep_on_disk


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def first(values):
    return values[0]


def in_new_process(dtype):
    """Compile `first` or load it. Return whether it was loaded."""
    compiled = numba.njit(first, _nrt=False)
    keep_on_disk(compiled)
    assert compiled(np.array([7], dtype)) == 7
    return bool(compiled.stats.cache_hits)


@pytest.mark.parametrize("differs_in", ["cpu", "types"])
def test_processes_that_cannot_see_each_other_write_different_files(
    differs_in, tmp_path, monkeypatch
):
    assert not in_new_process(np.float32)
    written = {file: file.read_bytes() for file in tmp_path.rglob("*.nb?")}
    for file in written:
        file.unlink()

    with monkeypatch.context() as other_node:
        if differs_in == "cpu":
            other_node.setattr(codegen.JITCPUCodegen, "_get_host_cpu_name", lambda _: "other")
        assert not in_new_process(np.float32 if differs_in == "cpu" else np.float64)
    assert written.keys().isdisjoint(tmp_path.rglob("*.nb?"))

    for file, content in written.items():
        file.write_bytes(content)
    assert in_new_process(np.float32)
