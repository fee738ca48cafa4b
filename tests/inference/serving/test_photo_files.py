"""Which files a client can have a served model read, and what it learns of the others."""

import dataclasses
import hashlib
import os
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from privtune.core import InputError
from privtune.dataset.dataset import Photos
from privtune.dataset.decoding import UnreadableError
from privtune.inference.serving.photo_files import owners_photo_folder, read_photo

from serving_support import data_uri, saved_model
from support import small_dataset, write_photos


@pytest.fixture
def folder(monkeypatch):
    """The owner's folder, named by a link to it, with links that lead in and out of it."""
    write_photos(".", ["photos/album/a.png", "photos-private/b.png"])
    Path("named").symlink_to("photos")
    Path("photos/same.png").symlink_to("album/a.png")
    Path("photos/out.png").symlink_to("../photos-private/b.png")
    Path("photos/out").symlink_to("../photos-private")
    Path("photos/loop").symlink_to("loop")
    Path("photos-private/back.png").symlink_to("../photos/album/a.png")
    os.mkfifo("photos/pipe")
    monkeypatch.setenv("PRIVTUNE_PHOTO_FOLDER", "named")
    return owners_photo_folder()


def refusal(photo, folder):
    with pytest.raises(UnreadableError) as raised:
        read_photo(str(photo), folder)
    return str(raised.value)


def test_without_a_folder_no_path_is_read(folder):
    photo = Path("photos/album/a.png")
    assert read_photo(data_uri(photo), None) == photo.read_bytes()
    (message,) = {refusal(name, None) for name in (photo, photo.absolute(), "photos", "absent")}
    assert "PRIVTUNE_PHOTO_FOLDER" in message


def test_a_photo_below_the_folder_is_read(folder):
    photo = Path("photos/album/a.png").absolute()
    for name in ("album/a.png", "./same.png", folder / "album/a.png", photo):
        assert read_photo(str(name), folder) == photo.read_bytes()


def test_every_other_path_gets_the_answer_of_one_that_does_not_exist(folder):
    private = Path("photos-private").absolute()
    names = [
        *(private / name for name in ("b.png", "back.png", "absent.png", "../photos/same.png")),
        *("../photos-private/b.png", "../photos-private/../photos/same.png"),
        *("out.png", "out/b.png", "out/absent.png", folder / "out.png"),
        *("", "album", "album/a.png/x", "loop", "pipe", "a\0.png", "\ud800", "a" * 5000),
    ]
    assert {refusal(name, folder) for name in names} == {refusal("absent.png", folder)}


def test_a_folder_that_does_not_exist_is_refused(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_PHOTO_FOLDER", "absent")
    with pytest.raises(InputError, match="PRIVTUNE_PHOTO_FOLDER=absent"):
        owners_photo_folder()


@pytest.mark.system
def test_a_logged_model_reads_paths_only_once_its_owner_has_named_a_folder(monkeypatch):
    dataset = small_dataset(train=8, held_out=8)
    names = [f"{image}.png" for image in dataset.images]
    photos = write_photos("photos", names).absolute()
    digests = [hashlib.sha256((photos / name).read_bytes()).hexdigest() for name in names]
    files = Photos(str(photos), names, digests)
    dataset = dataclasses.replace(dataset, photos=files, provenance={"source": "extract"})
    model = saved_model({"model": "mlp-image", "image_size": 4, "max_epochs": 1}, dataset, "model")
    request = pd.DataFrame({"photo": [data_uri(photos / names[0]), str(photos / names[0])]})

    sent, named = mlflow.pyfunc.load_model(model).predict(request).to_dict("records")
    assert sent["error"] is named["label"] is named["probability"] is None
    assert "PRIVTUNE_PHOTO_FOLDER" in named["error"]

    monkeypatch.setenv("PRIVTUNE_PHOTO_FOLDER", "photos")
    assert mlflow.pyfunc.load_model(model).predict(request).to_dict("records") == [sent, sent]
