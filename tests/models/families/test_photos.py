"""The families that train on photos. Extracting the photos takes a Ray cluster."""

import dataclasses
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import seeded
import torch
from PIL import Image

from privtune import search
from privtune.core import InputError, PrivtuneError
from privtune.dataset.assignments import TEST
from privtune.dataset.measures import Confusion
from privtune.features import extract
from privtune.features.extraction.networks.backbones import Backbone
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from serving_support import clean_environment, data_uri, predict_in, saved_model
from support import picture, stored_model

pytestmark = pytest.mark.system

SMALL_GIP = {"width": 8, "output_width": 4, "classifier_width": 16, "dropout": 0, "batch_size": 16}


def result_of(model, examples, **keys):
    (result,) = train([Run(families()[model](**keys), 789)], examples)
    return result


@pytest.fixture(scope="module")
def photographed(ray_cluster, seeded_models, tmp_path_factory):
    """Photos of which the private ones are red, extracted with seeded networks."""
    folder = tmp_path_factory.mktemp("photographed")
    for number in range(40):
        name, tint = (("public", "blue"), ("private", "red"))[number % 2]
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        photo = Image.blend(picture(number), Image.new("RGB", (96, 64), tint), 0.6)
        photo.save(folder / "photos" / name / f"{number}.png")
    small = f"timm:{seeded.timm_folder(folder / 'small', 'test_resnet')}"
    options = seeded_models | {"max_objects": 2, "image_model": small, "region_model": small}
    return extract(
        folder / "photos", out=folder / "out", extras=["pixels,image,regions"], **options
    ).dataset


def examples_with_backbones(dataset):
    backbones = {name: Backbone.of(dataset, name) for name in dataset.vectors}
    return Examples.of(dataset, dataset.vectors, backbones)


def test_the_mlp_on_pixels_learns(photographed):
    result = result_of(
        "mlp-image", Examples.of(photographed), image_size=8, batch_size=4, max_epochs=5
    )
    assert result.test.balanced_accuracy > 0.75


def test_resnet_50_is_fine_tuned_whole(photographed):
    examples = examples_with_backbones(photographed)
    result = result_of("resnet-ft", examples, image_size=48, batch_size=8, max_epochs=5, lr=1e-4)
    assert result.parameters == 23_512_130
    assert result.test.balanced_accuracy > 0.75
    before = examples.backbones["scenes"].load().state_dict()["network.conv1.weight"]
    assert 0 < (result.weights["0.network.conv1.weight"] - before).abs().max() < 0.01


def test_fine_tuning_starts_from_the_fixed_features(photographed):
    examples = examples_with_backbones(photographed)
    arguments = {}
    for source in ("fixed", "finetuned"):
        config = families()["gip"](object_features=source, privacy_features=source)
        rows, _ = config.features().fit(examples).encode(examples)
        arguments[source] = rows[np.unique(examples.image)[:3]]
    for at, name in enumerate(("image", "regions")):
        pixels = torch.from_numpy(arguments["finetuned"][at]).float()
        features = examples.backbones[name].load().eval()(pixels).detach()
        np.testing.assert_allclose(features, arguments["fixed"][at], atol=1e-4)


def test_gip_fine_tunes_both_networks(photographed):
    examples = examples_with_backbones(photographed)
    sources = dict.fromkeys(("object_features", "privacy_features"), "finetuned")
    result = result_of("gip", examples, max_epochs=1, **SMALL_GIP | sources)
    for name in ("image", "regions"):
        before = examples.backbones[name].load().state_dict()["network.conv1.0.weight"]
        assert not torch.equal(result.weights[f"sources.{name}.0.network.conv1.0.weight"], before)


@pytest.mark.usefixtures("no_tracking")
def test_workers_train_on_pixels(photographed):
    space = {"model": ["mlp-image", "resnet-ft"], "image_size": 40, "depth": 0, "max_epochs": 1}
    result = search.run({"seeds": 1, "space": space}, data=photographed)
    assert result.runs["status"].tolist() == ["finished"] * 2


def test_a_fine_tuned_network_is_stored_whole(photographed):
    keys = {"model": "resnet-ft", "image_size": 40, "max_epochs": 1}
    trained, test = stored_model(keys, photographed, "out"), photographed.splits == TEST
    private = (search.predict("out", photographed)["label"] == "private").to_numpy()
    assert Confusion.of(photographed.labels[test], private[test]) == trained.test


def test_photos_are_extracted_as_the_training_data_was(photographed, tmp_path, caplog):
    stored_model(
        {"input": "entities+scenes", "confidence": True, "max_epochs": 3}, photographed, "out"
    )
    new = shutil.copytree(f"{photographed.photos.root}/private", tmp_path / "new/private")
    (new / "broken.jpg").write_bytes(b"no photo")
    from_photos = search.predict("out", "new").set_index("image")["probability"]
    expected = search.predict("out", photographed).set_index("image")["probability"]
    assert len(from_photos) == 20
    np.testing.assert_allclose(from_photos, expected[from_photos.index], atol=1e-5)
    assert "broken.jpg is skipped" in caplog.text

    made = photographed.provenance
    other = dataclasses.replace(
        photographed, provenance=made | {"scenes": made["scenes"] | {"size": 99}}
    )
    with pytest.raises(InputError, match="its scenes were extracted with size 99, not 64"):
        search.predict("out", other)


def test_a_logged_model_carries_the_networks_that_were_given_as_paths(
    photographed, tmp_path, monkeypatch
):
    monkeypatch.setenv("PRIVTUNE_PHOTO_FOLDER", photographed.photos.root)
    made, own = photographed.provenance, tmp_path / "own"
    shutil.copytree(made["image"]["model"].removeprefix("timm:"), own / "timm")
    shutil.copy(made["objects"]["model"], own / "detector.pt")
    paths = dict.fromkeys(("image", "regions"), f"timm:{own}/timm")
    paths["objects"] = f"{own}/detector.pt"
    moved = {stage: made[stage] | {"model": path} for stage, path in paths.items()}
    dataset = dataclasses.replace(photographed, provenance=made | moved)

    sources = {"object_features": "finetuned", "privacy_features": "fixed"}
    model = saved_model({"model": "gip", "max_epochs": 1, **SMALL_GIP, **sources}, dataset, "gip")
    expected = search.predict("gip/search", dataset)
    shutil.rmtree(own)

    images = np.unique(dataset.detections.image)[:3]
    files = [Path(dataset.photos.root, dataset.photos.files[image]) for image in images]
    inline = data_uri(files[0])
    photos = [*map(str, files), "gone.jpg", "data:image/png;base64,AAAA", inline]
    (answers,) = predict_in(clean_environment(model, "environment"), {model: {"photo": photos}})

    *readable, gone, damaged, from_uri = answers
    probabilities = [answer["probability"] for answer in readable]
    np.testing.assert_allclose(probabilities, expected["probability"][images], atol=1e-5)
    assert len(set(probabilities)) == 3
    assert from_uri == readable[0] | {"error": None}
    assert gone["error"].startswith("not a readable file")
    assert damaged["error"].startswith("not an image")
    assert damaged["label"] is damaged["probability"] is None


@pytest.mark.parametrize(("family", "size"), [("mlp-image", 8), ("resnet-ft", 40)])
def test_a_logged_model_of_pixels_answers_as_predict_does(photographed, family, size):
    keys = {"model": family, "image_size": size, "max_epochs": 1}
    folder = saved_model(keys, photographed, "m")
    assert (folder / "networks").exists() == (family == "resnet-ft")
    photos = [data_uri(Path(photographed.photos.root, f)) for f in photographed.photos.files[:3]]
    answers = mlflow.pyfunc.load_model(folder).predict(pd.DataFrame({"photo": photos}))
    expected = search.predict("m/search", photographed)["probability"][:3]
    np.testing.assert_allclose(answers["probability"].astype(float), expected, atol=1e-5)


def test_a_photo_that_changed_or_is_gone_is_named(photographed, tmp_path):
    root = shutil.copytree(photographed.photos.root, tmp_path / "photos")
    spec = {"seeds": 1, "space": {"model": "mlp-image", "image_size": 4}}

    def run():
        photos = dataclasses.replace(photographed.photos, root=str(root))
        search.run(spec, data=dataclasses.replace(photographed, photos=photos))

    picture(99).save(root / "public/0.png")
    with pytest.raises(PrivtuneError, match=r"public/0\.png: changed since the dataset was made"):
        run()
    (root / "public/0.png").unlink()
    with pytest.raises(InputError, match=r"public/0\.png is gone"):
        run()
