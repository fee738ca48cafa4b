"""`predict` names the images that lack what the model reads."""

import dataclasses

import numpy as np
import pytest

from privtune import search
from privtune.dataset.dataset import Detections, Vectors
from privtune.features import save_dataset

from support import privtune, small_dataset, stored_model

DATA = small_dataset()
IMAGES = np.arange(len(DATA.images))
WHOLE = dataclasses.replace(
    DATA,
    entities=[*DATA.entities, "yeti"],
    detections=Detections.ordered(IMAGES, 0 * IMAGES, np.full(len(IMAGES), 0.9)),
)
"""Every image holds one person."""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("blank") / "out"
    keys = {"input": "entities+scenes", "confidence": True, "top_entities": 1, "max_epochs": 1}
    stored_model(keys, DATA, out)
    return out


def lacking():
    entity, confidence = 0 * IMAGES, np.full(len(IMAGES), 0.9)
    entity[5], entity[6], confidence[7] = len(DATA.entities), 1, 0
    scenes = DATA.vectors["scenes"].array()
    scenes[8:10] = 0
    detections = Detections.ordered(IMAGES[5:], entity[5:], confidence[5:])
    return dataclasses.replace(
        WHOLE, detections=detections, vectors={"scenes": Vectors.of(scenes, WHOLE.scenes)}
    )


def test_each_lack_gets_one_warning_with_its_images(out, caplog):
    assert len(search.predict(out, lacking())) == 281
    assert [text.split(". The model")[0] for text in caplog.messages if "281 images" in text] == [
        "small: 5 of its 281 images have no detected entity: "
        "'image-0000', 'image-0001', 'image-0002' and 2 more",
        "small: 1 of its 281 images has only entities that small does not have: 'image-0005'",
        "small: 1 of its 281 images has none of the entities that the model uses: 'image-0006'",
        "small: 1 of its 281 images has no confidence above 0: 'image-0007'",
        "small: 2 of its 281 images have 0 for every scene: 'image-0008', 'image-0009'",
    ]


def test_images_that_have_what_the_model_reads_get_no_warning(out, caplog):
    search.predict(out, WHOLE)
    stored_model({"input": "scenes", "max_epochs": 1}, DATA, "scenes")
    search.predict("scenes", dataclasses.replace(DATA, detections=lacking().detections))
    assert not [text for text in caplog.messages if "281 images" in text]


@pytest.mark.system  # The command imports torch anew.
def test_the_command_warns_too(out):
    save_dataset(lacking(), "new")
    done = privtune("predict", out, "new", "--to", "predictions.csv")
    assert "5 of its 281 images have no detected entity" in " ".join(done.stderr.split())
