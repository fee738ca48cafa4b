"""The workload `pixels` of trainer.py: photos decoded ahead, against decoded in the training loop.

The photos are synthetic JPEGs of a camera's proportions, and the network is a small convolutional
one. A larger network hides more of the decoding, and gains less.
"""

import hashlib
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from common import FIRST_SEED, hardware, record
from torch import nn

from privtune.dataset.dataset import Photos
from privtune.dataset.target import Target
from privtune.models.config import Run
from privtune.models.families.resnet_ft import FineTuned
from privtune.models.inputs import decoding
from privtune.models.inputs.examples import Examples
from privtune.models.networks.adapters import ImageNetScale
from privtune.models.training.trainer import train

SPLIT_SIZES = (128, 32, 32)
PHOTO_SIZE = (1024, 768)
MOST_EPOCHS = 5
CHANNELS = (3, 16, 32, 64, 128)


class SmallBackbone:
    width = CHANNELS[-1]

    def load(self):
        layers = [ImageNetScale()]
        for inputs, outputs in itertools.pairwise(CHANNELS):
            layers += [nn.Conv2d(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def synthetic_photos(folder):
    """Write the photos to `folder`, and return them as examples with no entities."""
    from PIL import Image  # the other workloads do without Pillow

    generator = np.random.default_rng(FIRST_SEED)
    files = [f"{number}.jpg" for number in range(sum(SPLIT_SIZES))]
    for file in files:
        coarse = Image.fromarray(generator.integers(0, 256, (96, 128, 3), np.uint8))
        coarse.resize(PHOTO_SIZE, Image.Resampling.BILINEAR).save(Path(folder, file), quality=90)
    digests = [hashlib.sha256(Path(folder, file).read_bytes()).hexdigest() for file in files]

    nothing = np.empty(0, np.int64)
    return Examples(
        labels=(np.arange(len(files)) % 2).astype(np.int8),
        splits=np.repeat(np.arange(3, dtype=np.int8), SPLIT_SIZES),
        entities=[],
        image=nothing,
        entity=nothing,
        count=nothing.astype(np.float32),
        confidence=None,
        box=None,
        vectors={},
        photos=Photos(folder, files, digests),
        backbones={"scenes": SmallBackbone()},
        published=None,
        target=Target.of(("public", "private")),
    )


def compare_decoding(device, max_epochs):
    threads = decoding.THREADS["cuda"]  # a search gives a CPU none, so there this is only a trial

    def seconds(examples, threads, epochs):
        decoding.THREADS[device.partition(":")[0]] = threads
        config = FineTuned(image_size=224, batch_size=32, max_epochs=epochs)
        started = time.perf_counter()
        train([Run(config, FIRST_SEED)], examples, device)
        return time.perf_counter() - started

    epochs = min(max_epochs, MOST_EPOCHS)
    with tempfile.TemporaryDirectory() as folder:
        examples = synthetic_photos(folder)
        seconds(examples, threads, 1)  # the libraries set themselves up
        ahead, in_loop = (seconds(examples, count, epochs) for count in (threads, 0))

    print(f"pixels on {sum(SPLIT_SIZES)} synthetic photos, {epochs} epochs; {hardware(device)}")
    print(f"decoded ahead by {threads} threads {ahead:.1f} s, in the loop {in_loop:.1f} s")
    what = f"a small network on pixels, with {threads} threads that decode ahead"
    record(what, "synthetic photos", "decoding in the training loop", in_loop / ahead)
