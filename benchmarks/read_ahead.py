"""Whether an extraction's decoding keeps ahead of a GPU.

    python benchmarks/read_ahead.py [--device cuda] [--photos 512]

It runs one worker's pipeline without Ray, on synthetic JPEG files and with seeded weights: on
ResNet-50, and on YOLOv8x too if Ultralytics is installed.
"""

import argparse
import importlib.util
import io
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import seeded
import torch
from common import hardware, record
from PIL import Image

from privtune.dataset.decoding import decode
from privtune.features.extraction.networks.loading import NetworkLoader
from privtune.features.extraction.pipeline import BATCHES_AT_ONCE, Pipeline
from privtune.features.extraction.stages import Stage
from privtune.features.extraction.tasks import PhotoTask
from privtune.features.extraction.weights import Weights


def synthetic_photo(seed):
    colours = np.random.default_rng(seed).integers(0, 256, (96, 128, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(colours).resize((1024, 768)).save(file, "JPEG", quality=90)
    return file.getvalue()


def load_networks(folder, device):
    stages = []
    if importlib.util.find_spec("ultralytics"):
        files = {"model.pt": seeded.yolo(folder / "model.pt", "yolov8x")}
        settings = {"size": 416, "confidence": 0.6, "nms": 0.4, "max_objects": 50}
        settings["precision"] = "float32"
        stages.append(Stage("objects", Weights("YOLOv8x", "ultralytics", files), settings))
    files = {"model.pth": seeded.places365(folder / "model.pth")}
    settings = {"size": 448, "precision": "float32"}
    stages.append(Stage("scenes", Weights("ResNet-50", "checkpoint", files), settings))

    print(" and ".join(stage.weights.name for stage in stages), "with seeded weights")
    return {stage.name: NetworkLoader(device).load(stage, folder) for stage in stages}


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--photos", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--decoders", type=int, default=min(8, os.cpu_count()))
    args = parser.parse_args()
    print(hardware(args.device))

    # These are a worker's settings.
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        networks = load_networks(Path(scratch), device)

    batch = [PhotoTask(synthetic_photo(seed), tuple(networks)) for seed in range(args.batch_size)]
    batches = [batch] * max(1, args.photos // args.batch_size)
    images = [decode(task.data) for task in batch]
    prepared = [(network, list(map(network.prepare, images))) for network in networks.values()]

    @torch.inference_mode()
    def infer_only(_batch):
        for network, inputs in prepared:
            network.infer(inputs)

    def extractor(decoders):
        pipeline = Pipeline(networks, device, decoders)

        def extract(batch):
            results = pipeline.extract(batch)
            assert isinstance(results, list), results
            assert not any(result.failure for result in results), results

        return extract

    def photos_per_second(name, run, at_once):
        with ThreadPoolExecutor(at_once) as threads:
            # Each thread makes its own handles for the GPU's libraries as it starts.
            list(threads.map(run, [batch] * at_once))
            started = time.perf_counter()
            list(threads.map(run, batches))
        rate = len(batches) * len(batch) / (time.perf_counter() - started)
        print(f"{name:32}{rate:8.1f} photos per s", flush=True)
        return rate

    alone = photos_per_second("the networks alone", infer_only, 1)
    in_turn = photos_per_second("decoding and networks in turn", extractor(1), 1)
    ahead = photos_per_second("decoding ahead", extractor(args.decoders), BATCHES_AT_ONCE)
    what = "photos extracted a second with decoding ahead"
    record(what, "synthetic photos", "decoding and networks in turn", ahead / in_turn)
    record(what, "synthetic photos", "the networks alone", ahead / alone)


if __name__ == "__main__":
    main()
