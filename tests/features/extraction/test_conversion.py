"""Moving a network to ONNX Runtime: its results, its cache, and the way back to torch."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
import torch
from torch import nn

from privtune.core.files import cache_folder
from privtune.features.extraction.conversion.graphs import Session
from privtune.features.extraction.conversion.store import move_to_onnx_runtime
from privtune.features.extraction.networks.base import Forward
from privtune.features.extraction.stages import Stage
from privtune.features.extraction.weights import Weights


def stage(weights=b"weights", **settings):
    path = Path(weights.decode())
    path.write_bytes(weights)
    return Stage("scenes", Weights("mine.pth", "checkpoint", {"model.pth": path}), settings)


def small_network(last_step=lambda rows: rows):
    """Return a network whose last two convolutions are rewritten, and the list of its tracings."""
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 80, 3, stride=2),
        nn.Conv2d(80, 96, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(96, 80, 3, padding=1, bias=False),
    ).requires_grad_(False)
    tracings = []

    def compute(images):
        if torch.jit.is_tracing():
            tracings.append(images.shape)
        return [last_step(module(images))]

    def inputs_of(photo):
        return [torch.tensor(np.array(photo.reduce(30))).permute(2, 0, 1)[None] / 255]

    return Forward(module, compute, inputs_of), tracings


def graph_file():
    (file,) = cache_folder().glob("onnx/*/graph.onnx")
    return file


def test_it_gives_torchs_results_for_any_shape_and_batch():
    forward, _ = small_network()
    assert move_to_onnx_runtime(forward, stage()) is None
    assert isinstance(forward.compute, Session)
    graph = onnx.load(graph_file(), load_external_data=False).graph
    assert [node.op_type for node in graph.node].count("Winograd") == 2

    for height, width in [(3, 3), (5, 19), (9, 17), (23, 7)]:
        images = torch.rand(2, 3, height, width)
        (rows,) = forward.compute(images)
        torch.testing.assert_close(rows, forward.module(images), atol=2e-5, rtol=0)
        assert torch.equal(forward.compute(images[1:])[0], rows[1:])


def test_workers_that_start_together_convert_once_and_start_no_thread():
    networks = [small_network() for _ in range(2)]
    one_stage = stage()
    with ThreadPoolExecutor() as threads:
        reasons = list(threads.map(lambda pair: move_to_onnx_runtime(pair[0], one_stage), networks))
    assert reasons == [None, None]
    assert sum(len(tracings) for _, tracings in networks) == 1

    threads_before = psutil.Process().num_threads()
    session = Session(graph_file().parent)
    session(torch.rand(1, 3, 9, 9))
    assert psutil.Process().num_threads() <= threads_before


@pytest.mark.system
def test_other_weights_or_sizes_are_converted_again_and_other_thresholds_are_not():
    counts = []
    for each in [stage(), stage(confidence=0.1), stage(b"other"), stage(size=96)]:
        forward, tracings = small_network()
        move_to_onnx_runtime(forward, each)
        counts.append(len(tracings))
    assert counts == [1, 0, 1, 1]


@pytest.mark.parametrize("name", ["graph.onnx", "kernels.bin", "outcome.json"])
def test_a_damaged_file_is_converted_again(name):
    move_to_onnx_runtime(small_network()[0], stage())
    with graph_file().with_name(name).open("r+b") as file:
        file.write(b"damage")
    forward, tracings = small_network()
    assert (move_to_onnx_runtime(forward, stage()), len(tracings)) == (None, 1)


@pytest.mark.parametrize(
    ("last_step", "cause"),
    [(torch.special.erfcx, "erfcx"), (lambda rows: rows * int(rows.shape[-1]), "differ")],
    ids=["unknown operator", "a shape that tracing fixes"],
)
def test_a_network_that_cannot_be_converted_stays_in_torch_and_is_tried_once(last_step, cause):
    for expected_tracings in (1, 0):
        forward, tracings = small_network(last_step)
        in_torch = forward.compute
        assert cause in move_to_onnx_runtime(forward, stage())
        assert (forward.compute, len(tracings)) == (in_torch, expected_tracings)


def test_a_cache_that_cannot_be_written_leaves_the_network_in_torch(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_CACHE", os.devnull)
    assert "PRIVTUNE_CACHE" in move_to_onnx_runtime(small_network()[0], stage())
