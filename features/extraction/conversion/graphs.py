"""Converting a network to an ONNX graph, checking the graph, and running it."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from privtune.features.extraction.networks.base import Forward

_GRAPH_FILE = "graph.onnx"
_KERNEL_FILE = "kernels.bin"
_TRIAL_SIZES = ((640, 480), (150, 500))
"""Tracing can fix the first photo's shape in the graph, and the second one would show that."""
_TOLERANCE = 1e-3
"""The share of an output's size by which it may differ from torch's."""


class Session:
    """A graph in ONNX Runtime, on the calling thread alone. It is called as `Forward.compute`."""

    def __init__(self, folder: Path) -> None:
        # ONNX Runtime reports to its maker from the moment that it is imported, which is too early
        # for its own `disable_telemetry_events`.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        # A pattern would be planned and kept for each shape of photo.
        options.enable_mem_pattern = False
        # Errors are raised, so they need not be printed too.
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(
            folder / _GRAPH_FILE, options, providers=["CPUExecutionProvider"]
        )
        # The graph lacks any input that the network ignores.
        self._input_names = {item.name for item in self._session.get_inputs()}

    def __call__(self, *batches: Tensor) -> Sequence[Tensor]:
        """Run each image alone, so that not even its rounding depends on its batch."""
        outputs_by_image = []
        for inputs in zip(*(batch.split(1) for batch in batches), strict=True):
            named = zip(_input_names(inputs), inputs, strict=True)
            feed = {
                name: tensor.contiguous().numpy()
                for name, tensor in named
                if name in self._input_names
            }
            outputs_by_image.append(self._session.run(None, feed))
        by_output = zip(*outputs_by_image, strict=True)
        return [torch.from_numpy(np.concatenate(arrays)) for arrays in by_output]


def convert(forward: Forward, folder: Path) -> None:
    """Write the files that a `Session` reads. This raises if its results are not those of torch."""
    # Only a conversion needs ONNX itself.
    import onnx

    from privtune.features.extraction.conversion.winograd import OPSET, rewrite_convolutions

    trials = [forward.inputs_of(_trial_photo(size)) for size in _TRIAL_SIZES]
    expected = [forward.compute(*inputs) for inputs in trials]

    names = _input_names(trials[0])
    # Where photos keep their proportions, the last two axes are their height and width.
    varying_axes = {
        name: {tensor.ndim - 2: f"{name}_height", tensor.ndim - 1: f"{name}_width"}
        for name, tensor, other in zip(names, *trials, strict=True)
        if tensor.shape != other.shape
    }

    # The exporter that traces is many times as fast as the one that is built on `torch.export`.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Traceable(forward).eval(),
            tuple(trials[0]),
            folder / _GRAPH_FILE,
            input_names=names,
            dynamic_axes=varying_axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load(folder / _GRAPH_FILE, load_external_data=False)
    rewrite_convolutions(model, folder / _KERNEL_FILE)
    onnx.save(model, folder / _GRAPH_FILE)
    del model

    session = Session(folder)
    for inputs, outputs in zip(trials, expected, strict=True):
        if not all(map(_is_close, session(*inputs), outputs)):
            raise ArithmeticError("its results there differ from those of torch")


class _Traceable(nn.Module):
    def __init__(self, forward: Forward) -> None:
        super().__init__()
        # The exporter finds the weights through this attribute.
        self.module = forward.module
        self._compute = forward.compute

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._compute(*inputs))


def _input_names(inputs: Sequence[Tensor]) -> list[str]:
    return [f"input_{position}" for position in range(len(inputs))]


def _trial_photo(size: tuple[int, int]) -> Image.Image:
    colours = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    return Image.fromarray(colours).resize(size, Image.Resampling.BICUBIC)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape:
        return False
    usual_size = expected.abs().mean().item()
    return torch.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE * usual_size)
