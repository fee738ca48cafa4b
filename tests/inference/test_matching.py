import dataclasses

import numpy as np
import pytest

from privtune import search
from privtune.core import InputError
from privtune.dataset.dataset import Detections, Vectors

from applying_support import renamed
from support import small_dataset, stored_model

PLACES = ["/a/airfield", "/a/arena/hockey", "/b/bar", "/b/bow_window/indoor", "/c/cafe", "/d/dam"]
BASE = small_dataset()
PUBLISHED = dataclasses.replace(
    renamed(
        BASE, "scenes", ["airfield", "arena-hockey", "bar", "bow_window/indoor", "cafe", "dam"]
    ),
    entities=[name.replace("e", "e\u00a0x", 1) for name in BASE.entities],
    provenance={"source": "import", "scenes": "old.csv"},
)


def probabilities(dataset):
    return search.predict("out", dataset)["probability"].to_numpy()


def test_scenes_and_entities_are_found_under_their_other_spellings():
    stored_model({"input": "entities+scenes", "max_epochs": 2}, PUBLISHED, "out")
    extracted = dataclasses.replace(
        PUBLISHED,
        vectors={"scenes": Vectors.of(BASE.vectors["scenes"].array()[:, ::-1], PLACES[::-1])},
        entities=[name.replace("\u00a0", " ") for name in PUBLISHED.entities],
        provenance={"source": "import", "scenes": "new.csv"},
    )
    assert np.array_equal(probabilities(extracted), probabilities(PUBLISHED))

    numbered = renamed(extracted, "scenes", [f"class-{n:03}" for n in range(6)])
    with pytest.raises(InputError, match="no scene 'airfield', and the model has no 'class-000'"):
        probabilities(numbered)


def test_a_model_of_numbered_scenes_takes_the_named_ones_of_the_same_weights():
    made = {"source": "extract", "scenes": {"model": "places.pth", "weights": "0"}}
    named = dataclasses.replace(renamed(BASE, "scenes", PLACES), provenance=made)
    numbered = renamed(named, "scenes", [f"class-{n:03}" for n in range(6)])
    stored_model({"input": "entities+scenes", "max_epochs": 2}, numbered, "out")
    assert np.array_equal(probabilities(named), probabilities(numbered))


def test_unknown_entities_take_no_place_among_an_images_surest():
    stored_model({"model": "svm", "input": "concat", "top_k": 1, "c": 1}, BASE, "out")
    found = BASE.detections
    with_yeti = dataclasses.replace(
        BASE,
        entities=[*BASE.entities, "yeti"],
        detections=Detections.ordered(
            [*found.image, *found.image[:20]],
            [*found.entity, *[len(BASE.entities)] * 20],
            [*found.confidence, *[1] * 20],
        ),
    )
    assert np.array_equal(probabilities(with_yeti), probabilities(BASE))
