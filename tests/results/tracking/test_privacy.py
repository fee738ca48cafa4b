"""What reaches an MLflow that other people may read. The tests' own store is such a one."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from privtune.core.sqlite_uri import sqlite_file
from privtune.inference.card import ModelCard
from privtune.models.catalog import families
from privtune.models.config import DirectConfig
from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.local_store import local_path
from privtune.results.tracking.mirror import Mirror
from privtune.results.tracking.privacy import private_content, without_photo_paths
from privtune.results.tracking.settings import is_default_store, tracking_uri

from applying_support import renamed, with_every_source
from report_support import trained_folder
from support import privtune, small_dataset, stored_model
from tracking_support import store_search
from winner_support import trained_search

SECRET = "quimbywort"
DATA = with_every_source()
DATA = dataclasses.replace(
    renamed(DATA, "tags", [f"{SECRET} {tag}" for tag in DATA.tags]),
    images=[f"{SECRET} {name}" for name in DATA.images],
)
OF_TAGS = {"model": "svm", "input": "tags", "c": 1}


def sync(name=""):
    folder = SearchFolder("out")
    copy = Mirror(folder, runs_per_config=0)
    for record in folder.records():
        copy.add(record)
    return copy.finish(name), copy


def artifacts_with_secret(experiment):
    files = local_path(experiment.artifact_location).rglob("*.*")
    return {file.name for file in files if SECRET.encode() in file.read_bytes()}


def test_a_model_of_tags_is_sent_only_when_it_is_registered():
    stored_model(OF_TAGS, DATA, "trained")
    shutil.copytree("trained/model", store_search("out").model)

    uri, copy = sync()
    assert uri is None
    assert "tags" in copy.kept_back
    assert not open_client().search_logged_models([copy.experiment.id])
    assert artifacts_with_secret(copy.experiment) == set()

    assert sync("of-tags")[0] == "models:/of-tags/1"
    assert artifacts_with_secret(copy.experiment) == {"model.json"}

    uri, copy = sync()
    assert uri == open_client().get_model_version("of-tags", "1").source
    assert copy.kept_back is None


@pytest.mark.parametrize(
    ("keys", "content"),
    [
        ({"input": "all"}, "tags"),
        ({"model": "svm", "input": "concat", "c": 1}, "tags"),
        ({"model": "dmfp", "input": "entities+scenes"}, "training images"),
        ({"input": "entities+scenes+concepts"}, None),
    ],
)
def test_a_models_private_content_is_known_from_its_card(keys, content):
    stored_model(keys | {"max_epochs": 1}, DATA, "trained")
    found = private_content(ModelCard.read(Path("trained/model")))
    assert content in found if content else found is None
    has_words = SECRET in Path("trained/model/model.json").read_text()
    assert has_words == (content == "tags")


@pytest.mark.system
def test_only_a_model_that_is_kept_back_grows_with_the_training_images():
    """A network that is trained in batches has its shapes before it sees an image."""
    fitted_at_once = [name for name, kind in families().items() if issubclass(kind, DirectConfig)]
    assert "dmfp" in fitted_at_once
    for family in fitted_at_once:
        keys = {"model": family}
        shapes = []
        for images in (60, 80):
            out = Path(f"{family}-{images}")
            result = stored_model(keys, small_dataset(train=images, held_out=20), out)
            shapes.append({name: tensor.shape for name, tensor in result.weights.items()})
        is_kept_back = private_content(ModelCard.read(out / "model")) is not None
        assert is_kept_back == (shapes[0] != shapes[1]), family


def test_only_the_store_below_the_current_folder_is_the_default(monkeypatch):
    stores = {
        "": True,
        "sqlite:///runs/mlflow.db": True,
        f"sqlite:///{Path.cwd()}/runs/mlflow.db?timeout=5": True,
        "sqlite:///team/runs/mlflow.db": False,
        "http://127.0.0.1:5000": False,
        "postgresql:///mlflow": False,
    }
    for uri, is_default in stores.items():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert is_default_store() == is_default, uri


@pytest.mark.system
def test_no_image_is_named_in_the_report_the_tables_or_an_error():
    folder = trained_folder({"seeds": 2, "space": {"model": "person-rule"}}, DATA)
    error = f"FileNotFoundError: [Errno 2] No such file: '/photos/Zelda {SECRET}/at home.JPG'"
    failed = dataclasses.replace(
        next(iter(folder.records())), seed=1, status="failed", error=error, val=None, test=None
    )
    folder.add(failed, curves={}, correct=b"")
    folder.write(folder.traceback_file(failed), f'  File "/code/net.py", line 3\n{error}\n')
    write_views(folder)
    assert folder.report_file.read_text().count(SECRET) > 1

    _, copy = sync()
    assert artifacts_with_secret(copy.experiment) == set()
    assert SECRET.encode() not in sqlite_file(tracking_uri()).read_bytes()

    sent = {file.name: file for file in local_path(copy.experiment.artifact_location).rglob("*.*")}
    assert '"/code/net.py", line 3\nFileNotFoundError' in sent["traceback.txt"].read_text()
    runs, own_runs = pd.read_parquet(sent["runs.parquet"]), pd.read_parquet(folder.runs_file)
    assert runs["error"].dropna().tolist() == [without_photo_paths(error)]
    pd.testing.assert_frame_equal(runs.drop(columns="error"), own_runs.drop(columns="error"))
    pictures = re.findall(r'src="data:[^"]+"', folder.report_file.read_text())
    assert pictures
    assert re.findall(r'src="data:[^"]+"', sent["report.html"].read_text()) == pictures


@pytest.mark.system
def test_the_command_says_how_to_send_the_model_and_that_works(monkeypatch):
    trained_search({"seeds": 1, "space": OF_TAGS}, DATA, "my search")
    done = privtune("report", "my search")
    assert "kept back" in done.stderr
    assert "in MLflow models:/" not in done.stdout

    advice = re.search(r"`privtune (.*?)`", done.stderr)[1]
    done = privtune(*shlex.split(advice))
    assert "kept back" not in done.stderr
    model = mlflow.pyfunc.load_model("models:/NAME/1")
    assert model.predict(pd.DataFrame({"tags": [DATA.tags[:1]]}))["label"].tolist() == ["private"]

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert "in MLflow models:/" in privtune("report", "my search").stdout
    (report,) = Path("runs").rglob("report.html")
    assert SECRET in report.read_text()
