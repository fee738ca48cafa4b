"""`privtune extract`: its speed, what reduced precision does to the features, and its memory.

python benchmarks/extraction.py speed PHOTOS     # against a loop, with seeded weights
python benchmarks/extraction.py effect PHOTOS    # with real weights from Hugging Face
python benchmarks/extraction.py memory           # 1,000 and 10,000 synthetic photos
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import seeded
import torch
import torchvision
from common import hardware, measure, verdict
from PIL import Image
from torchvision import transforms

from privtune.features import extract
from privtune.models.inputs.examples import Examples


def loop(photos, detector_file, scene_file, threads=None):
    """What a researcher would write. Return the seconds without and with loading the models."""
    from ultralytics import YOLO

    called = time.perf_counter()
    detector, scenes = YOLO(detector_file), torchvision.models.resnet50(num_classes=365).eval()
    state = torch.load(scene_file, weights_only=True)["state_dict"]
    scenes.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    prepare = transforms.Compose([transforms.Resize((448, 448)), transforms.ToTensor(), normalize])
    settings = {"imgsz": 416, "conf": 0.6, "iou": 0.4, "max_det": 50, "verbose": False}
    detector.predict(photos[0], **settings)
    torch.set_num_threads(threads or torch.get_num_threads())
    started = time.perf_counter()
    for photo in photos:
        detector.predict(photo, **settings)
        with torch.no_grad():
            scenes(prepare(Image.open(photo).convert("RGB"))[None])
    return time.perf_counter() - started, time.perf_counter() - called


def speed(args, scratch):
    photos = sorted(args.photos.glob("*.jpg"))
    detector = seeded.yolo(scratch / "yolov8x.pt", "yolov8x")
    scenes = seeded.places365(scratch / "places.pth.tar")

    def row(name, seconds, whole, target=None):
        ratio = baseline[0] / seconds
        print(
            f"{name:22}{len(photos) / seconds:5.2f} photos per s, {ratio:.2f}×"
            f"{verdict(ratio, target)}; with start-up {whole:.0f} s, {baseline[1] / whole:.2f}×",
            flush=True,
        )

    print(f"{len(photos)} photos; YOLOv8x and ResNet-50 with seeded weights; {hardware()}")
    baseline = loop(photos, detector, scenes)
    row(f"loop, {torch.get_num_threads()} thread(s)", *baseline)
    row("loop, told to use 2", *loop(photos, detector, scenes, threads=2))
    for precision, target in (("float32", 1.5), (args.precision, 2.5)):
        moments, called = [], time.perf_counter()
        extract(
            args.photos,
            out=scratch / precision,
            detector=str(detector),
            scene_model=str(scenes),
            precision=precision,
            on_progress=moments.append,
        )
        seconds = len(photos) / moments[-1].photos_per_second
        row(f"privtune, {precision}", seconds, time.perf_counter() - called, target)


def effect(args, scratch):
    models = {"detector": "hf:facebook/detr-resnet-50", "scene_model": "timm:resnet50.a1_in1k"}
    counts, logits = [], []
    for precision in ("float32", args.precision):
        dataset = extract(
            args.photos, out=scratch / precision, precision=precision, **models
        ).dataset
        examples = Examples.of(dataset, ["scenes"])
        table = np.zeros((len(dataset.images), len(dataset.entities)))
        table[examples.image, examples.entity] = examples.count
        counts.append(table)
        logits.append(examples.vectors["scenes"])
    (exact, reduced), person = counts, dataset.entities.index("person")
    correlations = [np.corrcoef(*pair)[0, 1] for pair in zip(*logits, strict=True)]
    print(f"{args.precision} against float32 on {len(exact)} photos; {models}")
    print(f"same person presence: {np.sum((exact[:, person] > 0) == (reduced[:, person] > 0))}")
    print(f"same kinds of object: {np.all((exact > 0) == (reduced > 0), axis=1).sum()}")
    print(f"same counts: {np.all(exact == reduced, axis=1).sum()}")
    print(f"objects: {exact.sum():.0f}, of which added or lost {np.abs(exact - reduced).sum():.0f}")
    print(f"same top logit: {np.sum(logits[0].argmax(1) == logits[1].argmax(1))}")
    print(f"logit correlation: mean {np.mean(correlations):.3f}, least {min(correlations):.3f}")


def memory(args, scratch):
    """Small networks and inputs keep it short. What could grow is the photos and their features."""
    scenes = seeded.places365(scratch / "places.pth.tar", "resnet18")
    command = [Path(sys.executable).with_name("privtune"), "extract", "photos"]
    command += ["--detector", seeded.yolo(scratch / "yolo.pt"), "--detector-size", "32"]
    command += ["--scene-model", scenes, "--scene-size", "32"]
    rng, peaks, made = np.random.default_rng(0), [], 0
    (scratch / "photos").mkdir()
    for count in (1_000, 10_000):
        for number in range(made, count):
            noise = Image.fromarray(rng.integers(0, 256, (480, 640, 3), np.uint8))
            noise.save(scratch / f"photos/{number}.jpg")
        made = count
        seconds, peak = measure([*command, "--out", f"out-{count}"], scratch)
        peaks.append(peak)
        print(f"{count:6,} synthetic photos {seconds:5.0f} s {peak:.2f} GB", flush=True)
    print(f"ratio {peaks[1] / peaks[0]:.2f}{verdict(peaks[1] / peaks[0], 1.1, at_most=True)}")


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
