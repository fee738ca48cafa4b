import hashlib
from contextlib import closing
from pathlib import Path

import pytest
from torchvision.datasets import Places365

from privtune.core import InputError, PrivtuneError
from privtune.features import extract
from privtune.features.extraction import weights
from privtune.features.extraction.cache import FeatureCache
from privtune.features.extraction.places365 import SCENE_NAMES
from privtune.features.extraction.stages import OutputSchema

from support import serving, write_photos


def test_weights_are_downloaded_once(monkeypatch):
    Path("served").mkdir()
    Path("served/yolov8x.pt").write_bytes(b"PK weights")
    with serving("served", faults=["page"]) as (address, requests):
        monkeypatch.setattr(weights, "_YOLO_URL", address)
        first, second = (weights.detector_weights(name) for name in ("yolov8x", "YOLOv8x.pt"))
    assert first.files["model.pt"].read_bytes() == b"PK weights"
    assert first.files == second.files
    assert requests == ["/yolov8x.pt"] * 2


def test_missing_weights_are_named_before_any_work(monkeypatch):
    write_photos("photos", ["a.jpg"])
    with serving(".") as (address, requests):
        monkeypatch.setattr(weights, "_PLACES_URL", address)
        message = rf"(?s){address}/resnet50_places365.pth.tar.*scene_model=PATH"
        with pytest.raises(PrivtuneError, match=message):
            extract("photos", detector="none", out="out")
    assert not Path("out").exists()
    assert len(requests) == 1, "a 404 is not tried again"


@pytest.mark.parametrize("name", ["yolov8n.yaml", "absent.pt", "hf:no name"])
def test_nothing_but_weights_makes_a_detector(name):
    Path("yolov8n.yaml").touch()
    with pytest.raises(InputError, match="--detector"):
        weights.detector_weights(name)


def test_downloaded_places365_weights_come_with_its_own_file_of_names(monkeypatch):
    Path("resnet50_places365.pth.tar").write_bytes(b"PK weights")
    with serving(".") as (address, _):
        monkeypatch.setattr(weights, "_PLACES_URL", address)
        files = weights.classifier_weights("resnet50-places365", "--scene-model").files
    name, md5 = Places365._CATEGORIES_META
    assert hashlib.md5(files[name].read_bytes()).hexdigest() == md5


def test_a_cache_with_numbered_scenes_keeps_its_key_and_its_names():
    Path("places.pth.tar").write_bytes(b"PK weights")
    by_hand = weights.classifier_weights("places.pth.tar", "--scene-model")
    assert by_hand.digest == hashlib.sha256(hashlib.sha256(b"PK weights").digest()).hexdigest()[:16]

    numbered = OutputSchema(365, [f"class-{index:03}" for index in range(365)])
    with closing(FeatureCache(Path())) as cache:
        cache.store_schema("key", numbered)
        cache.store_schema("key", OutputSchema(365, list(SCENE_NAMES)))
        assert cache.schema("key") == numbered
