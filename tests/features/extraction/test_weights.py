from pathlib import Path

import pytest

from privtune.core import InputError, PrivtuneError
from privtune.features import extract
from privtune.features.extraction import weights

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
        message = rf"(?s){address}/resnet50_places365.pth.tar.*--scene-model PATH"
        with pytest.raises(PrivtuneError, match=message):
            extract("photos", detector="none", out="out")
    assert not Path("out").exists()
    assert len(requests) == 1, "a 404 is not tried again"


@pytest.mark.parametrize("name", ["yolov8n.yaml", "absent.pt", "hf:no name"])
def test_nothing_but_weights_makes_a_detector(name):
    Path("yolov8n.yaml").touch()
    with pytest.raises(InputError, match="--detector"):
        weights.detector_weights(name)
