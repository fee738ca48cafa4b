"""Decoding runs ahead of the networks."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from privtune.features.extraction.pipeline import BATCHES_AT_ONCE, Pipeline
from privtune.features.extraction.tasks import PhotoTask


def task_of_width(width):
    file = io.BytesIO()
    Image.new("RGB", (width, 1)).save(file, "PNG")
    return PhotoTask(file.getvalue(), ("scenes",))


def test_the_next_batch_is_decoded_while_the_networks_run():
    is_inferring, is_last_prepared = threading.Event(), threading.Event()

    class Network:
        def prepare(self, image):
            if image.width == 4:
                is_last_prepared.set()
            return image.width

        def infer(self, widths):
            is_inferring.set()
            assert is_last_prepared.wait(10)
            return [np.array([[width]]) for width in widths]

    pipeline = Pipeline({"scenes": Network()}, torch.device("cpu"), decoders=1)
    with ThreadPoolExecutor(BATCHES_AT_ONCE) as threads:
        first = threads.submit(pipeline.extract, [task_of_width(1), task_of_width(2)])
        assert is_inferring.wait(10)
        second = threads.submit(pipeline.extract, [task_of_width(3), task_of_width(4)])
    results = first.result() + second.result()
    assert [result.features["scenes"].item() for result in results] == [1, 2, 3, 4]
