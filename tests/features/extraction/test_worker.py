"""Which errors a worker holds against a photo. The errors are torch's, and no GPU raises them."""

import io
import os
from unittest.mock import patch

import pytest
import torch

from privtune.cluster.worker_size import WorkerSize
from privtune.core import InputError, PrivtuneError
from privtune.features.extraction.networks.loading import NetworkLoader
from privtune.features.extraction.stages import OutputSchema, Stage
from privtune.features.extraction.tasks import DeviceFault, PhotoTask
from privtune.features.extraction.weights import Weights
from privtune.features.extraction.worker import Worker

from support import picture


def host_memory_error():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    return raised.value


DEVICE_ERRORS = [
    (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), False),
    (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), False),
    (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
    (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
    (host_memory_error(), True),
    (MemoryError(), True),
]


class FailingNetwork:
    schema = OutputSchema(1)

    def __init__(self, error, step):
        self._error = error
        self._step = step
        self._fail_in("load")

    def prepare(self, image):
        self._fail_in("prepare")

    def infer(self, prepared):
        self._fail_in("infer")

    def _fail_in(self, step):
        if step == self._step:
            raise self._error


def extract_two_photos(error, step, gpus=0):
    photo = io.BytesIO()
    picture(0).save(photo, "PNG")
    stage = Stage("scenes", Weights("mine.pth", "checkpoint", {}), {"precision": "bfloat16"})
    with (
        patch.dict(os.environ),
        patch.object(NetworkLoader, "load", lambda *_: FailingNetwork(error, step)),
        torch.backends.cudnn.flags(),
    ):
        worker = Worker(WorkerSize(1, gpus))
        worker.load([stage], {stage.weights.digest: {}})
        return worker.extract([PhotoTask(photo.getvalue(), ("scenes",))] * 2)


@pytest.mark.parametrize("step", ["prepare", "infer"])
@pytest.mark.parametrize(("error", "is_out_of_memory"), DEVICE_ERRORS)
def test_an_error_of_the_device_is_held_against_no_photo(error, is_out_of_memory, step):
    cause = (str(error) or repr(error)).splitlines()[0][:200].rstrip(".")
    assert extract_two_photos(error, step) == DeviceFault(cause, is_out_of_memory)


@pytest.mark.parametrize("error", [error for error, _ in DEVICE_ERRORS])
def test_an_error_of_the_device_is_not_held_against_the_weights(error):
    with pytest.raises(PrivtuneError, match=r"Node \S+ cannot load mine\.pth") as raised:
        extract_two_photos(error, "load")
    assert not isinstance(raised.value, InputError)


def test_any_other_error_is_held_against_the_photo():
    results = extract_two_photos(ValueError("odd shape"), "infer")
    assert [result.failure for result in results] == ["a model failed on it: odd shape"] * 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_no_error_is_held_against_a_photo_while_the_gpu_fails_its_probe():
    fault = extract_two_photos(ArithmeticError("not finite"), "infer", gpus=1)
    assert "has a GPU that torch" in fault.cause
