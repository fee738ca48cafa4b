"""`privtune extract`: its speed, what reduced precision does to the features, and its memory.

python benchmarks/extraction.py speed PHOTOS     # against a loop, with seeded weights
python benchmarks/extraction.py effect PHOTOS    # with real weights from Hugging Face
python benchmarks/extraction.py memory           # 1,000 and 10,000 synthetic photos
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import seeded
import torch
import torchvision
from common import hardware, measure, record
from PIL import Image
from torchvision import transforms

from privtune.features import extract


def time_plain_loop(photos, detector_file, scene_file, threads=None):
    """Time what a researcher would write. Return the seconds without and with loading models."""
    from ultralytics import YOLO

    called = time.perf_counter()
    detector = YOLO(detector_file)
    scenes = torchvision.models.resnet50(num_classes=365).eval()
    state = torch.load(scene_file, weights_only=True)["state_dict"]
    scenes.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((448, 448)), transforms.ToTensor(), normalize])
    settings = {"imgsz": 416, "conf": 0.6, "iou": 0.4, "max_det": 50, "verbose": False}

    # The first prediction sets the number of threads, so ours is set after it.
    detector.predict(photos[0], **settings)
    torch.set_num_threads(threads or torch.get_num_threads())

    started = time.perf_counter()
    for photo in photos:
        detector.predict(photo, **settings)
        with torch.no_grad():
            scenes(prepare(Image.open(photo).convert("RGB"))[None])
    return time.perf_counter() - started, time.perf_counter() - called


def speed(args, scratch):
    """Compare the photos per second with those of a plain loop."""
    # The start-up then includes the conversion of the networks, as on a first run.
    os.environ["PRIVTUNE_CACHE"] = str(scratch / "cache")
    photos = sorted(args.photos.glob("*.jpg"))
    detector = seeded.yolo(scratch / "yolov8x.pt", "yolov8x")
    scenes = seeded.places365(scratch / "places.pth.tar")

    print(f"{len(photos)} photos; YOLOv8x and ResNet-50 with seeded weights; {hardware()}")
    loop_seconds, loop_total_seconds = time_plain_loop(photos, detector, scenes)

    def print_row(name, seconds, total_seconds):
        print(
            f"{name:22}{len(photos) / seconds:5.2f} photos per s, {loop_seconds / seconds:.2f}×; "
            f"with start-up {total_seconds:.0f} s, {loop_total_seconds / total_seconds:.2f}×",
            flush=True,
        )

    print_row(f"loop, {torch.get_num_threads()} thread(s)", loop_seconds, loop_total_seconds)
    fair_seconds, fair_total_seconds = time_plain_loop(photos, detector, scenes, os.cpu_count())
    print_row("loop on all cores", fair_seconds, fair_total_seconds)
    for precision in ("float32", args.precision):
        progress = []
        called = time.perf_counter()
        extract(
            args.photos,
            out=scratch / precision,
            detector=str(detector),
            scene_model=str(scenes),
            precision=precision,
            on_progress=progress.append,
        )
        seconds = len(photos) / progress[-1].photos_per_second
        print_row(f"privtune, {precision}", seconds, time.perf_counter() - called)
        target = 1.8 if precision == "float32" else None
        what = f"photos extracted a second in `{precision}`"
        record(what, "COCO", "a loop on all cores", fair_seconds / seconds, target)


def count_objects(dataset):
    """Return `[images, entities]`: how often each entity was detected in each image."""
    counts = np.zeros((len(dataset.images), len(dataset.entities)))
    np.add.at(counts, (dataset.detections.image, dataset.detections.entity), 1)
    return counts


def effect(args, scratch):
    """Compare the features at a reduced precision with those in float32."""
    models = {"detector": "hf:facebook/detr-resnet-50", "scene_model": "timm:resnet50.a1_in1k"}
    datasets = [
        extract(args.photos, out=scratch / precision, precision=precision, **models).dataset
        for precision in ("float32", args.precision)
    ]
    exact, reduced = (count_objects(dataset) for dataset in datasets)
    exact_logits, reduced_logits = (dataset.vectors["scenes"].array() for dataset in datasets)
    person = datasets[0].entities.index("person")
    same_presence = (exact > 0) == (reduced > 0)
    correlations = [
        np.corrcoef(*pair)[0, 1] for pair in zip(exact_logits, reduced_logits, strict=True)
    ]

    print(f"{args.precision} against float32 on {len(exact)} photos; {models}")
    print(f"same person presence: {same_presence[:, person].sum()}")
    print(f"same kinds of object: {same_presence.all(axis=1).sum()}")
    print(f"same counts: {np.all(exact == reduced, axis=1).sum()}")
    print(f"objects: {exact.sum():.0f}, of which added or lost {np.abs(exact - reduced).sum():.0f}")
    print(f"same top logit: {np.sum(exact_logits.argmax(1) == reduced_logits.argmax(1))}")
    print(f"logit correlation: mean {np.mean(correlations):.3f}, least {min(correlations):.3f}")


def memory(args, scratch):
    """Compare the peak memory for two numbers of photos.

    Only the photos and their features could make it grow, so small networks serve and save time.
    """
    scenes = seeded.places365(scratch / "places.pth.tar", "resnet18")
    command = [Path(sys.executable).with_name("privtune"), "extract", "photos"]
    command += ["--detector", seeded.yolo(scratch / "yolo.pt"), "--detector-size", "32"]
    command += ["--scene-model", scenes, "--scene-size", "32"]

    rng = np.random.default_rng(0)
    peaks = []
    photos_written = 0
    (scratch / "photos").mkdir()
    for count in (1_000, 10_000):
        for number in range(photos_written, count):
            noise = Image.fromarray(rng.integers(0, 256, (480, 640, 3), np.uint8))
            noise.save(scratch / f"photos/{number}.jpg")
        photos_written = count
        seconds, peak = measure([*command, "--out", f"out-{count}"], scratch)
        peaks.append(peak)
        print(f"{count:6,} synthetic photos {seconds:5.0f} s {peak:.2f} GB", flush=True)
    print(f"ratio {peaks[1] / peaks[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "effect", "memory"])
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of .jpg files")
    parser.add_argument("--precision", default="int8")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"speed": speed, "effect": effect, "memory": memory}[args.what](args, Path(scratch))


if __name__ == "__main__":
    main()
