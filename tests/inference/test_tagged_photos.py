"""Every command, and the logged model, on photos with tags. The networks have seeded weights."""

import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.features import extract

import embedding_support as tiny
from serving_support import data_uri, saved_model
from support import stored_model, write_photos
from winner_support import open_model

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("no_tracking")]

NAMES = [f"{kind}/{number}.png" for kind in ("private", "public") for number in range(8)]
TAGS = [["Family", "夏"]] * 7 + [[]] + [["bridge"]] * 8
TABLE = pd.DataFrame({"image": NAMES, "tags": [", ".join(tags) for tags in TAGS]})


@pytest.fixture(scope="module")
def made(ray_cluster, tmp_path_factory):
    """A folder with photos and two models, and the photos' dataset."""
    folder = tmp_path_factory.mktemp("tagged-photos")
    dataset = extract(
        write_photos(folder / "photos", NAMES),
        out=folder / "data",
        extras=["image,pixels"],
        image_model=f"hf:{tiny.siglip(folder / 'siglip')}",
        concepts=["a passport", "a screen"],
        tags=TABLE,
        **{"detector": "none", "scene_model": "none", "workers": 1},
    ).dataset
    saved_model({"model": "pcnh", "image_size": 16, "max_epochs": 2}, dataset, folder / "pcnh")
    stored_model({"model": "svm", "input": "image", "c": 1}, dataset, folder / "svm")
    return folder, dataset


def test_photos_in_class_folders_are_measured_as_their_dataset_is(made, caplog):
    folder, dataset = made
    models = folder / "pcnh/search", folder / "svm"
    shutil.copytree(folder / "photos", "new")
    shutil.copy(folder / "photos" / NAMES[0], "new/loose.png")
    TABLE.to_csv("tags.csv", index=False)

    of_photos = search.compare(*models, data="new", tags="tags.csv", measure="loss")
    of_dataset = search.compare(*models, data=dataset, split="all", measure="loss")
    in_test = int(sum(dataset.splits == 2))
    assert (of_photos.images, of_photos.seen) == (in_test, len(NAMES) - in_test)
    assert of_photos.first == pytest.approx(of_dataset.first, abs=1e-4)
    assert of_photos.second == pytest.approx(of_dataset.second, abs=1e-4)
    assert "left out: 1, such as 'loose.png'" in caplog.text
    assert "plays no part" not in caplog.text

    with pytest.raises(InputError, match="Give them with tags=FILE"):
        search.evaluate(models[0], "new")
    with pytest.raises(InputError, match="no photo is in a folder called 'public'"):
        search.evaluate(models[0], "new/private", tags="tags.csv")


def test_a_photo_is_explained_with_its_tags(made):
    folder, dataset = made
    photo = folder / "photos" / NAMES[0]
    tags = pd.DataFrame({"image": [photo.name] * 3, "tag": [*TAGS[0], "yeti"]})
    explained = search.explain(folder / "pcnh/search", data=photo, tags=tags)
    assert set(explained.of_image["entity"]) == {"family", "夏", "embedding", *dataset.concepts}
    change = explained.output - explained.baseline_output
    assert explained.of_image["attribution"].sum() == pytest.approx(change, abs=0.002)

    margins = open_model(folder / "pcnh/search").margins(dataset)
    assert explained.output == pytest.approx(margins[0], abs=1e-4)


def test_the_logged_model_takes_a_photo_and_its_tags(made):
    folder, dataset = made
    model = folder / "pcnh/mlflow"
    signature = mlflow.models.Model.load(model).signature
    assert signature.inputs.input_names() == ["photo", "tags"]
    assert "sentencepiece==" in Path(model, "requirements.txt").read_text()

    rows = {"photo": [data_uri(folder / "photos" / name) for name in NAMES], "tags": TAGS}
    served = mlflow.pyfunc.load_model(model, suppress_warnings=True)
    assert served.predict(served.input_example)["error"].isna().all()
    answers = served.predict(pd.DataFrame(rows))
    assert answers["unknown_tags"].tolist() == [0] * len(NAMES)
    expected = search.predict(folder / "pcnh/search", dataset)["probability"]
    np.testing.assert_allclose(answers["probability"].astype(float), expected, atol=1e-5)
