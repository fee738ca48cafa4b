"""Extraction on a real Ray. The weights are seeded, except in the tests on COCO's photos."""

import csv
import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
import seeded
import timm
import torch
import torchvision
from PIL import Image
from torchvision import transforms

from privtune import search
from privtune.cli.output.dataset import print_dataset
from privtune.core import InputError
from privtune.dataset.assignments import SPLITS
from privtune.features import dataset_stats, extract, open_dataset, save_dataset
from privtune.features.extraction.conversion.store import move_to_onnx_runtime
from privtune.features.extraction.networks.base import Forward
from privtune.features.extraction.stages import Stage
from privtune.features.extraction.weights import classifier_weights

from support import as_format_1, real_data, small_dataset, snapshot, write_photos

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("ray_cluster", "no_tracking")]
CPUS = 2

NAMES = [f"{kind}/{number}.jpg" for kind in ("private", "public") for number in range(4)]


def prepared(image, size, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    normalize = transforms.Normalize(mean, std)
    return normalize(transforms.ToTensor()(transforms.Resize((size, size))(image)))[None]


def objects_of(dataset, position):
    """Return rows of entity, confidence, left, top, right and bottom."""
    found = dataset.detections
    corners = np.hstack([found.box[:, :2], found.box[:, :2] + found.box[:, 2:]])
    return np.column_stack([found.entity, found.confidence, corners])[found.image == position]


def assert_same_objects(ours, entities, confidences, corners):
    theirs = np.column_stack([entities, confidences, corners])
    theirs = theirs[np.lexsort((-theirs[:, 1], theirs[:, 0]))]
    np.testing.assert_allclose(ours[:, :2], theirs[:, :2], atol=1e-3)
    np.testing.assert_allclose(ours[:, 2:], theirs[:, 2:], atol=0.1)


@pytest.fixture(scope="module")
def first(ray_cluster, seeded_models, tmp_path_factory):
    """The folder and the result of one extraction, in batches on two workers."""
    folder = tmp_path_factory.mktemp("first")
    photos = write_photos(folder / "photos", NAMES)
    (photos / "public/empty.jpg").touch()
    (photos / "public/cut.jpg").write_bytes((photos / NAMES[0]).read_bytes()[:900])
    (photos / "=1+1.jpg").touch()
    return folder, extract(photos, out=folder / "out", batch_size=4, **seeded_models)


@pytest.fixture
def again(first, seeded_models):
    """Extract in a copy of the first photos and their dataset."""
    shutil.copytree(first[0], ".", dirs_exist_ok=True)
    return lambda **options: extract(
        "photos", out="out", **{"workers": 1} | seeded_models | options
    )


@pytest.fixture(scope="module")
def extended(first, seeded_models, tmp_path_factory):
    """A second extraction in a copy of the first, with changed photos and every extra.

    A worker takes seconds to start, so this one call serves both the cache's and the extras' tests.
    """
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(first[0], folder, dirs_exist_ok=True)
    photos = write_photos(folder / "photos", ["public/new.png", "public/0.jpg"], first_seed=100)
    (photos / "public/1.jpg").rename(photos / "public/moved.jpg")
    model = f"timm:{seeded.timm_folder(folder / 'resnet', 'test_resnet')}"
    return folder, extract(
        photos,
        out=folder / "out",
        workers=1,
        extras=["imagenet,image", "Regions", "pixels"],
        image_model=model,
        region_model=model,
        **seeded_models,
    )


def test_the_features_are_those_of_the_libraries(first, seeded_models):
    from ultralytics import YOLO

    folder, dataset = first[0], first[1].dataset
    assert (dataset.images, dataset.labels.tolist()) == (NAMES, [1] * 4 + [0] * 4)
    assert (len(dataset.entities), len(dataset.scenes), dataset.entities[0]) == (80, 365, "person")
    assert (dataset.scenes[0], dataset.scenes[15]) == ("airfield", "arena/hockey")
    assert len(set(np.bincount(dataset.detections.image))) > 1

    detector, scenes = YOLO(seeded_models["detector"]), torchvision.models.resnet50(num_classes=365)
    state = torch.load(seeded_models["scene_model"], weights_only=True)["state_dict"]
    torch.nn.DataParallel(scenes).load_state_dict(state)
    for position, name in enumerate(NAMES):
        path = folder / "photos" / name
        (result,) = detector.predict(path, imgsz=128, conf=0.6, iou=0.4, max_det=50, device="cpu")
        boxes = result.boxes
        assert_same_objects(objects_of(dataset, position), boxes.cls, boxes.conf, boxes.xyxy)
        logits = scenes.eval()(prepared(Image.open(path), 64)).detach()[0]
        np.testing.assert_allclose(dataset.vectors["scenes"].array()[position], logits, atol=1e-3)


def test_bad_files_are_listed_and_never_stored(first):
    folder, extraction = first
    with (folder / "out/skipped.csv").open(newline="") as file:
        listed = {image: reason.split(":")[0] for image, reason in csv.reader(file)}
    assert listed == {
        "image": "reason",
        "'=1+1.jpg": "not in exactly one class folder",
        "public/cut.jpg": "truncated or damaged",
        "public/empty.jpg": "the file is empty",
    }
    assert len(extraction.skipped) == 3
    assert extraction.computed == {"objects": 8, "scenes": 8}


def test_unchanged_photos_are_not_computed_again(first, again):
    moments = []
    unchanged = again(on_progress=moments.append)
    assert (unchanged.dataset.fingerprint, moments) == (first[1].dataset.fingerprint, [])
    assert unchanged.skipped == first[1].skipped


def test_only_new_photos_and_added_stages_are_computed(extended):
    _, extraction = extended
    assert len(extraction.dataset.images) == 9
    assert extraction.computed == {
        "objects": 2,
        "scenes": 2,
        "imagenet": 9,
        "image": 9,
        "regions": 9,
    }


def test_a_changed_setting_redoes_only_its_stage_even_in_torch(again, seeded_models, caplog):
    # This leaves a failed conversion in the cache, which the worker finds.
    stage = Stage("scenes", classifier_weights(seeded_models["scene_model"], ""), {"size": 96})
    unconvertible = Forward(
        torch.nn.Identity(), lambda x: [torch.special.erfcx(x)], lambda _: [torch.ones(1, 1)]
    )
    move_to_onnx_runtime(unconvertible, stage)

    caplog.set_level("INFO", "privtune")
    assert again(scene_size=96).computed == {"objects": 0, "scenes": 8}
    (message,) = [message for message in caplog.messages if "runs in torch" in message]
    assert "places.pth.tar" in message
    assert "erfcx" in message
    assert again(scene_model="none").dataset.vectors == {}
    assert not Path("out/scenes.parquet").exists()


@pytest.mark.parametrize("name", ["public/moved.jpg", "public/new.png"], ids=["cached", "new"])
def test_the_extras_are_those_of_the_library(extended, name):
    """The boxes of the regions come from the cache for one photo, and are new for the other."""
    folder, _ = extended
    dataset = open_dataset(folder / "out")
    model = timm.create_model(f"local-dir:{folder / 'resnet'}", pretrained=True).eval()
    found = dataset.detections
    vectors = {kind: matrix.array() for kind, matrix in dataset.vectors.items()}
    assert vectors["regions"].shape == (len(found.image), model.num_features)

    position = dataset.images.index(name)
    detection = np.flatnonzero(found.image == position)[-1]
    image = Image.open(Path(dataset.photos.root, dataset.photos.files[position]))
    left, top, width, height = found.box[detection]
    region = image.crop((*np.floor([left, top]), *np.ceil([left + width, top + height])))

    statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    with torch.no_grad():
        logits = model(prepared(image, 224, *statistics))[0]
        model.reset_classifier(0)
        whole = model(prepared(image, 448, *statistics))[0]
        part = model(prepared(region, 224, *statistics))[0]
    np.testing.assert_allclose(vectors["imagenet"][position], logits, atol=1e-4)
    np.testing.assert_allclose(vectors["image"][position], whole, atol=1e-4)
    np.testing.assert_allclose(vectors["regions"][detection], part, atol=1e-4)
    assert not np.allclose(part, whole, atol=1e-3)


def test_a_lost_actor_or_a_stop_costs_only_the_photos_under_way(first, seeded_models):
    def kill_then_stop(progress):
        if progress.photos_done == 1:
            for actor in ray._private.state.actors().values():
                if actor["State"] == "ALIVE":
                    os.kill(actor["Pid"], 9)
        if progress.photos_done == 4:
            raise KeyboardInterrupt

    options = {"out": "out", "workers": 1} | seeded_models
    with pytest.raises(KeyboardInterrupt):
        extract(first[0] / "photos", on_progress=kill_then_stop, **options)
    rest = extract(first[0] / "photos", **options)
    assert rest.computed == {"objects": 4, "scenes": 4}
    # These came one by one on one actor, and the first ones in batches on two.
    for position in range(8):
        theirs = objects_of(first[1].dataset, position)
        assert_same_objects(objects_of(rest.dataset, position), *theirs.T[:2], theirs[:, 2:])


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_reduced_precision_stays_close(first, again, precision):
    exact, reduced = first[1].dataset, again(precision=precision).dataset
    assert reduced.provenance["scenes"]["precision"] == precision
    logits = [dataset.vectors["scenes"].array() for dataset in (exact, reduced)]
    assert 0.95 < np.corrcoef(*((x - x.mean(0)).ravel() for x in logits))[0, 1] < 1
    assert len(reduced.detections.image) == pytest.approx(len(exact.detections.image), rel=0.25)
    assert abs(reduced.detections.confidence.sum() - exact.detections.confidence.sum()) > 1e-3


def test_photos_without_labels_make_a_dataset_that_no_search_takes(again):
    for kind in ("private", "public"):
        Path("photos", kind).rename(f"photos/{kind}-trip")
    stats = dataset_stats(again().dataset)
    assert (stats["images"], stats["positive"], stats["splits"]) == (8, None, {})
    with pytest.raises(InputError, match="has no labels"):
        search.reproduce("mlp-grid", data="out")


def copy_photos():
    """Copy each photo once. The cache has the copies' features, so no network runs for them."""
    copies = [name.replace("/", "/copy-") for name in NAMES]
    for name, copy in zip(NAMES, copies, strict=True):
        shutil.copy(Path("photos", name), Path("photos", copy))
    return copies


def write_labels(images, **columns):
    labels = [image.split("/")[0] for image in images]
    pd.DataFrame({"image": images, "label": labels, **columns}).to_csv("labels.csv", index=False)
    return "labels.csv"


def by_image(dataset, column):
    return dict(zip(dataset.images, getattr(dataset, column).tolist(), strict=True))


def test_copies_of_a_photo_share_a_split(again, capsys):
    copies = copy_photos()
    dataset = again().dataset
    splits, stats = by_image(dataset, "splits"), dataset_stats(dataset)
    assert [splits[name] for name in NAMES] == [splits[copy] for copy in copies]
    assert (stats["duplicates"], stats["duplicates_across_splits"], stats["groups"]) == (8, 0, 8)
    assert stats["splits"]["test"] == {"private": 2, "public": 2}
    print_dataset(stats)
    assert "Duplicates:  8" in capsys.readouterr().out


def test_a_copy_with_another_label_keeps_it_and_is_pointed_out(again, caplog):
    shutil.copy("photos/private/0.jpg", "photos/public/copy.jpg")
    groups = by_image(again().dataset, "groups")
    assert groups["private/0.jpg"] == groups["public/copy.jpg"]
    assert "'private/0.jpg' and 'public/copy.jpg'" in caplog.text
    assert by_image(again(labels=open_dataset("out")).dataset, "groups") == groups


def test_a_copy_in_a_later_split_is_left_out_and_listed(again, first):
    splits = by_image(first[1].dataset, "splits")
    shutil.copy(Path("photos", min(splits, key=splits.get)), "photos/private/copy.jpg")
    given = [SPLITS[splits[name]] for name in NAMES] + ["test"]
    result = again(labels=write_labels([*NAMES, "private/copy.jpg"], split=given))
    assert by_image(result.dataset, "splits") == splits
    assert "earlier split" in dict(result.skipped)["private/copy.jpg"]
    assert "private/copy.jpg" in Path("out/skipped.csv").read_text()


def test_a_photo_finds_its_split_again_after_an_extraction_without_labels(again, first):
    before = by_image(first[1].dataset, "splits")
    again(labels="none")
    Path("out/manifest.json").unlink()  # So does a kill at the worst moment.
    for name in NAMES:
        Path("photos", name).rename(Path("photos", name.replace("/", "/new-")))
    after = by_image(again().dataset, "splits")
    assert {name.replace("new-", ""): split for name, split in after.items()} == before


def test_an_extraction_of_the_first_release_keeps_its_splits_and_loses_its_leaks(again):
    copy_photos()
    old = dataclasses.replace(again().dataset, groups=None, assignments=None)
    old_splits = old.splits.copy()
    old_splits[old.splits == 0] = 2 * (np.arange(np.sum(old.splits == 0)) % 4 == 3)
    as_format_1(save_dataset(dataclasses.replace(old, splits=old_splits), "old"))
    shutil.copytree("old", "out", dirs_exist_ok=True)
    Path("out/splits.parquet").unlink()
    before = by_image(open_dataset("out"), "splits")
    assert dataset_stats("out")["duplicates_across_splits"] == 2

    dataset = again().dataset
    assert by_image(dataset, "splits").items() <= before.items()
    assert len(dataset.images) == len(before) - 2
    assert dataset_stats(dataset)["duplicates_across_splits"] == 0


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("option", ["detector", "scene_model"])
def test_a_checkpoint_is_never_run_as_a_pickle(again, option, tmp_path):
    torch.save({"model": Hostile(str(tmp_path / "ran"))}, "bad.pt")
    with pytest.raises(InputError, match=r"bad\.pt: cannot be loaded"):
        again(**{"detector": "none", "scene_model": "none", option: "bad.pt"})
    assert not Path("ran").exists()
    assert len(open_dataset("out").images) == 8


def test_another_dataset_is_never_replaced(first, seeded_models):
    before = snapshot(save_dataset(small_dataset(), "out"))
    with pytest.raises(InputError, match="out: already holds something else"):
        extract(first[0] / "photos", out="out", **seeded_models)
    assert snapshot("out") == before


def test_real_weights_find_the_people_in_cocos_photos(caplog):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    caplog.set_level("INFO", "privtune")
    folder, detr = real_data("coco-photos"), "facebook/detr-resnet-50"
    labels = pd.read_csv(folder / "labels.csv", dtype=str).sort_values("label", kind="stable")
    labels[::3].to_csv("labels.csv")
    dataset = extract(
        folder / "photos",
        labels="labels.csv",
        positive="people",
        detector=f"hf:{detr}",
        scene_model="timm:resnet18.a1_in1k",
        out="coco",
    ).dataset
    assert "Extracting on" in caplog.text
    assert "runs in torch" not in caplog.text
    found = pd.read_parquet("coco/entities.parquet")
    has_person = np.isin(dataset.images, found["image"][found["entity"] == "person"])
    assert len(has_person) == 34
    assert np.mean(has_person == dataset.labels) >= 0.9

    image = Image.open(folder / "photos" / dataset.images[0])
    processor = AutoImageProcessor.from_pretrained(detr)
    model = AutoModelForObjectDetection.from_pretrained(detr)
    size = {"shortest_edge": 416, "longest_edge": 1333}
    with torch.no_grad():
        raw = model(**processor(images=image, size=size, return_tensors="pt"))
        logits = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(prepared(image, 448))
    (theirs,) = processor.post_process_object_detection(raw, 0.61, [image.size[::-1]])
    entities = [dataset.entities.index(model.config.id2label[int(i)]) for i in theirs["labels"]]
    # One object's confidence is within rounding of 0.6, so it may be kept on one side alone.
    ours = objects_of(dataset, 0)
    assert_same_objects(ours[ours[:, 1] > 0.61], entities, theirs["scores"], theirs["boxes"])
    np.testing.assert_allclose(dataset.vectors["scenes"].array()[0], logits[0], atol=1e-3)

    result = search.run(
        {"seeds": 2, "space": {"model": ["mlp", "person-rule"]}}, data="coco", workers=0
    )
    assert result.runs["status"].tolist() == ["finished"] * 4
    assert result.summary["val_balanced_accuracy_mean"][0] > 0.7
