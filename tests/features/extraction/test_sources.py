"""Embeddings, concepts and tags, from photos to a served model, on a real Ray."""

import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from privtune import search
from privtune.core import InputError
from privtune.features import extract, open_dataset
from privtune.features.extraction.photo_tags import tags_by_image
from privtune.inference.serving.flavor import save_model

import embedding_support as tiny
from serving_support import data_uri
from support import privtune, real_data, write_photos
from winner_support import trained_search

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("ray_cluster", "no_tracking")]
CPUS = 2

NAMES = [f"{kind}/{number}.png" for kind in ("private", "public") for number in range(8)]
PHRASES = ["a passport", "a screen", "a medical record"]
TAGS = {name: ["family", "夏"] if "private" in name else ["bridge"] for name in NAMES[:-1]}
NO_DEFAULT_STAGES = {"detector": "none", "scene_model": "none", "workers": 1}


@pytest.fixture(scope="module")
def first(ray_cluster, tmp_path_factory):
    """The folder, the options of the embedding, and the result of one extraction."""
    folder = tmp_path_factory.mktemp("sources")
    photos = write_photos(folder / "photos", NAMES)
    options = {"extras": ["image"], "image_model": f"hf:{tiny.siglip(folder / 'siglip')}"}
    tags = pd.DataFrame(
        {"image": list(TAGS), "tags": [", ".join(tags).title() for tags in TAGS.values()]}
    )
    given = {"concepts": PHRASES, "tags": tags, "tag_separator": "comma", "batch_size": 3}
    return (
        folder,
        options,
        extract(photos, out=folder / "out", **given, **options, **NO_DEFAULT_STAGES),
    )


@pytest.fixture
def again(first):
    """Extract in a copy of the first photos and their dataset."""
    folder, usual, _ = first
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    return lambda **options: extract("photos", out="out", **NO_DEFAULT_STAGES | usual | options)


def tags_of(dataset):
    return tags_by_image(dataset.images, dataset.words["tags"])


def test_the_embedding_and_the_scores_are_those_of_the_library(first):
    folder, _, extraction = first
    dataset = extraction.dataset
    photos = [folder / "photos" / name for name in NAMES]
    theirs = tiny.library_output(folder / "siglip", transformers.AutoModel, photos, PHRASES)
    embeddings = theirs.vision_model_output.pooler_output
    np.testing.assert_allclose(dataset.vectors["image"].array(), embeddings, atol=1e-5)
    cosines = theirs.image_embeds @ theirs.text_embeds.T
    np.testing.assert_allclose(dataset.vectors["concepts"].array(), cosines, atol=1e-5)

    assert (dataset.concepts, tags_of(dataset)) == (PHRASES, TAGS)
    assert dataset.provenance["concepts"] == dataset.provenance["image"]
    assert extraction.computed == {"image": 16, "concepts": 16}


def test_another_list_computes_no_photo_and_keeps_the_scores(first, again):
    assert "concepts" not in again(concepts="none").dataset.vectors
    added = again(concepts=["a tattoo", "a screen"])
    assert added.computed == {"image": 0, "concepts": 0}
    scores = [made.dataset.vectors["concepts"].array()[:, 1] for made in (first[2], added)]
    assert scores[0].tolist() == scores[1].tolist()

    # With no model named, the folder's own is used.
    changed = extract("photos", out="out", concepts=["a key"], **NO_DEFAULT_STAGES)
    assert (changed.computed, list(changed.dataset.vectors)) == ({"concepts": 0}, ["concepts"])


def test_a_second_extraction_keeps_tags_and_concepts_until_told_otherwise(first, again, caplog):
    caplog.set_level("INFO", "privtune")
    assert again().dataset.fingerprint == first[2].dataset.fingerprint
    assert "keeps its 3 concepts" in caplog.text
    assert "keeps its tags" in caplog.text

    Path("photos/private/0.png").rename("photos/private/moved.png")
    assert tags_of(again().dataset)["private/moved.png"] == ["family", "夏"]

    write_photos("photos", ["public/new.png"], first_seed=99)
    with pytest.raises(InputError, match=r"1 new photo, such as 'public/new\.png'.*tags='none'"):
        again()
    assert again(tags="none").dataset.words == {}


def test_the_tags_of_the_labels_dataset_carry_over(first, again):
    again(tags="none")
    assert tags_of(again(labels=first[2].dataset).dataset) == TAGS


def test_a_refused_phrase_leaves_the_dataset_as_it_was(first, again):
    with pytest.raises(InputError, match="Shorten it"):
        again(concepts=["x" * 99])
    assert open_dataset("out").fingerprint == first[2].dataset.fingerprint


def test_the_command_takes_the_two_files(first, again):
    Path("concepts.txt").write_text("a passport\n")
    Path("tags.csv").write_text("file,words\nprivate/3,new york;me\n")
    flags = ["--detector", "none", "--scene-model", "none", "--concepts", "concepts.txt"]
    flags += ["--tags", "tags.csv", "--image-column", "file", "--tag-column", "words"]
    done = privtune("extract", "photos", "--out", "out", *flags, "--tag-separator", "semicolon")
    assert "Photos computed now: concepts 0" in done.stdout
    dataset = open_dataset("out")
    assert dataset.concepts == ["a passport"]
    assert tags_of(dataset) == {"private/3.png": ["me", "new york"]}


def test_a_model_gives_photos_the_numbers_of_its_dataset_in_predict_and_mlflow(first):
    folder, _, extraction = first
    space = {"model": "mlp", "input": "tags+image+concepts", "max_epochs": 3}
    trained_search({"seeds": 1, "space": space}, folder / "out", out="search")
    expected = search.predict("search", extraction.dataset)["probability"]
    assert expected.nunique() == len(NAMES)
    with pytest.raises(InputError, match="the model reads tags, and photos have none"):
        search.predict("search", folder / "photos")
    tags = pd.DataFrame({"image": list(TAGS), "tags": list(TAGS.values())}).explode("tags")
    from_photos = search.predict("search", folder / "photos", tags=tags)["probability"]
    np.testing.assert_allclose(from_photos, expected, atol=1e-4)

    # The MLflow model carries the local network and its tokenizer.
    save_model("served", Path("search/model"))
    (folder / "siglip").rename(folder / "hidden")
    try:
        served = mlflow.pyfunc.load_model("served")
    finally:
        (folder / "hidden").rename(folder / "siglip")
    request = pd.DataFrame({"photo": [data_uri(folder / "photos" / name) for name in NAMES]})
    request["tags"] = [TAGS.get(name, []) for name in NAMES]
    np.testing.assert_allclose(served.predict(request)["probability"].tolist(), expected, atol=1e-4)


def test_real_siglip_finds_cocos_objects_and_people():
    folder = real_data("coco-photos")
    labels = pd.read_csv(folder / "labels.csv", dtype=str).sort_values("label", kind="stable")
    labels[::4].to_csv("labels.csv")
    objects = pd.read_csv(folder / "objects.csv", dtype=str)
    objects = objects[objects["image"].isin(labels["image"][::4])]
    commonest = objects.groupby("entity")["image"].nunique().nlargest(6).index

    dataset = extract(
        folder / "photos",
        labels="labels.csv",
        positive="people",
        extras=["image"],
        image_model="hf:google/siglip-base-patch16-224",
        concepts=[f"a photo of a {name}" for name in commonest],
        out="coco",
        **NO_DEFAULT_STAGES,
    ).dataset
    aucs = [
        roc_auc_score(np.isin(dataset.images, objects["image"][objects["entity"] == name]), scores)
        for name, scores in zip(commonest, dataset.vectors["concepts"].array().T, strict=True)
    ]
    embeddings = dataset.vectors["image"].array()
    folds = cross_val_score(LogisticRegression(), embeddings, dataset.labels, scoring="roc_auc")
    assert embeddings.shape == (25, 768)
    assert np.mean(aucs) > 0.75
    assert folds.mean() > 0.8
