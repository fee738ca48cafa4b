"""Holding Triton's interpreter to what a GPU needs, and its results alone would not show."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves


class AccessError(AssertionError):
    pass


class Accesses:
    """Follows the addresses that the programs of a launch load and store."""

    def __init__(self, arguments):
        tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.numel()]
        bounds = sorted({(x.data_ptr(), x.data_ptr() + x.nbytes) for x in tensors})
        self._starts, self._ends = np.array(bounds, np.uint64).T
        self._program = None
        self._loaded, self._stored = [], []
        self._owners = {}
        self.barriers = 0

    def begin(self, program):
        self._check_since_barrier()
        self._program = program

    def load(self, addresses):
        self._loaded.append(self._within_a_tensor(addresses))

    def store(self, addresses):
        self._stored.append(self._within_a_tensor(addresses))

    def barrier(self):
        self.barriers += 1
        self._check_since_barrier()

    def end(self):
        self._check_since_barrier()
        written = {
            program: set(np.concatenate(it["stored"])) for program, it in self._owners.items()
        }
        for program, accesses in self._owners.items():
            touched = set(np.concatenate(accesses["loaded"] + accesses["stored"]))
            if any(touched & theirs for other, theirs in written.items() if other != program):
                raise AccessError("two programs share a place that is written")

    def _within_a_tensor(self, addresses):
        tensor = np.searchsorted(self._starts, addresses, "right") - 1
        if ((tensor < 0) | (addresses >= self._ends[tensor])).any():
            raise AccessError("an address lies outside the kernel's tensors")
        return addresses

    def _check_since_barrier(self):
        nothing = np.empty(0, np.uint64)
        loaded = np.unique(np.concatenate([nothing, *self._loaded]))
        stored = np.concatenate([nothing, *self._stored])
        self._loaded, self._stored = [], []
        if len(np.unique(stored)) < len(stored):
            raise AccessError("a place is stored to twice between two barriers")
        if np.isin(stored, loaded).any():
            raise AccessError("a place is stored to and loaded between two barriers")
        accesses = self._owners.setdefault(self._program, {"loaded": [], "stored": []})
        accesses["loaded"].append(loaded)
        accesses["stored"].append(stored)


def watch_accesses(monkeypatch):
    """Check each launch of a `TritonPack` from now on. Return the growing list of their records."""
    from triton.runtime.interpreter import InterpreterBuilder

    from privtune.models.backends.triton.pack import TritonPack

    launches = []

    def before(kind, name, note):
        original = getattr(kind, name)

        def method(self, *arguments):
            note(*arguments)
            return original(self, *arguments)

        monkeypatch.setattr(kind, name, method)

    def addresses(pointers, mask):
        return pointers.data[mask.data.astype(bool)].astype(np.uint64).ravel()

    builder = InterpreterBuilder
    before(builder, "set_grid_idx", lambda *program: launches[-1].begin(program))
    before(
        builder, "create_masked_load", lambda at, mask, *_: launches[-1].load(addresses(at, mask))
    )
    before(
        builder,
        "create_masked_store",
        lambda at, _, mask, *__: launches[-1].store(addresses(at, mask)),
    )
    before(builder, "create_barrier", lambda: launches[-1].barrier())
    launch = TritonPack._launch

    def watched_launch(pack, job):
        launches.append(Accesses(pack.arguments(job)))
        launch(pack, job)
        launches[-1].end()

    monkeypatch.setattr(TritonPack, "_launch", watched_launch)
    return launches
