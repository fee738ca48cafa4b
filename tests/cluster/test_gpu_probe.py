import socket

import pytest
import torch

from privtune.cluster.gpu_probe import advise, probe_gpu
from privtune.core import PrivtuneError


@pytest.mark.parametrize(
    ("error", "torch_cuda", "driver", "advice"),
    [
        ("Torch not compiled with CUDA enabled", None, "580.1", "Install a CUDA build"),
        ("Found no NVIDIA driver", "13.0", None, "finds no NVIDIA driver"),
        (
            "The NVIDIA driver is too old",
            "13.0",
            "550.54.15",
            "needs 580 or later. Update the driver, or install torch's build for CUDA 12.6",
        ),
        ("The NVIDIA driver is too old", "13.0", "470.1", "needs 580 or later. Update the driver."),
        ("no kernel image is available", "13.0", "580.1", "no kernels for that card"),
        ("CUDA error: out of memory", "13.0", "580.1", "Another process holds the GPU"),
        ("uncorrectable ECC error", "13.0", "580.1", "take the node out"),
    ],
)
def test_each_cause_has_its_fix(error, torch_cuda, driver, advice):
    assert advice in advise(error, torch_cuda, driver)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_the_probe_names_the_node_where_torch_has_no_gpu():
    with pytest.raises(PrivtuneError, match=f"Node {socket.gethostname()} has a GPU that torch"):
        probe_gpu()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_probe_names_a_gpu_that_works():
    assert probe_gpu() == torch.cuda.get_device_name()
