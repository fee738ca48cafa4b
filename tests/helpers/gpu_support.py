"""Stand-ins for a GPU: its packs on the CPU, its CUDA graphs, and a count of its launches."""

import uuid
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from privtune.models.catalog import family_of


def pack_as_a_gpu(monkeypatch):
    """Give the CPU the batched forms that a GPU takes."""
    monkeypatch.setattr(
        "privtune.models.backends.triton.forms.TritonForm.runs_on", lambda *_: False
    )
    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", ())
    monkeypatch.setattr("privtune.models.backends.stacked.vmapped.DEVICES", ("cpu", "cuda"))


def own_family(layers="", forward="pass"):
    """Return the family of a user's module that runs `forward` on `x`, `[images, 6]`."""
    module = f"own_{uuid.uuid4().hex}"
    Path(f"{module}.py").write_text(
        "import torch\n"
        "from torch import nn\n"
        "from torch.nn import functional as F\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, inputs, dropout=0.0):\n"
        "        super().__init__()\n"
        "        self.first = nn.Linear(inputs, 6)\n"
        "        self.dropout = nn.Dropout(dropout)\n"
        "        self.last = nn.Linear(6, 2)\n"
        f"        {layers}\n"
        "    def forward(self, x):\n"
        "        x = self.first(x).tanh()\n"
        f"        {forward}\n"
        "        return self.last(self.dropout(x))\n"
    )
    return family_of(f"{module}:Net", [Path()])


class OperatorCount(TorchDispatchMode):
    """Counts operators below vmap and autograd, where each is about one launch on a GPU."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[str(operator)] += 1
        return operator(*args, **(kwargs or {}))


class RecordedGraph(TorchDispatchMode):
    """Does as a CUDA graph: it repeats the recorded operators on the recorded memory.

    No Python of the step runs again, so a graph that reads a stale tensor gives wrong numbers.
    """

    def __init__(self):
        super().__init__()
        self._calls = []
        self._has_just_run = True  # unlike CUDA's capture, the recording computes

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in operator.tags, "a graph cannot read back"
        given = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}))
        result = operator(*args, **(kwargs or {}))
        if torch.Tag.inplace_view not in operator.tags:
            self._calls.append((operator, given, tree_map_only(torch.Tensor, torch.detach, result)))
        return result

    @torch.inference_mode()
    def replay(self):
        if self._has_just_run:
            self._has_just_run = False
            return
        for operator, (args, kwargs), recorded in self._calls:
            results = tree_leaves(operator(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def record_graphs(monkeypatch):
    """Make the packs capture their steps as `RecordedGraph`s. Return the growing list of those."""
    graphs = []

    @contextmanager
    def capture(graph, stream):
        graphs.append(graph)
        with graph:
            yield

    stream = SimpleNamespace(wait_stream=lambda other: None)
    monkeypatch.setattr(
        "privtune.models.backends.stacked.pack.uses_cuda_graphs", lambda device: True
    )
    monkeypatch.setattr(torch.cuda, "Stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    return graphs
