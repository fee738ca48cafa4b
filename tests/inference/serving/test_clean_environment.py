"""Logged models where privtune is not installed, and behind a real `mlflow models serve`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

from privtune import search

from applying_support import with_every_source
from lab import listens
from serving_support import clean_environment, payloads_of, predict_in, rows_of, saved_model
from support import stored_model, wait_until
from tracking_support import store_search

pytestmark = pytest.mark.system

DATA = with_every_source()
ROWS = rows_of(DATA, 20)
WITH_TAGS = {
    name: {"input": "entities+scenes+tags"} for name in ("mlp", "logistic", "gmmf", "dmfp")
}
USERS_FILES = {
    "project/served_net.py": """
from torch import nn
from served_parts import centred

class Net(nn.Linear):
    def __init__(self, inputs: int):
        super().__init__(inputs, 2)

    def forward(self, x):
        return super().forward(x - 0.1 * centred(nn.functional.dropout(x, 0.1)))
""",
    "project/served_parts.py": "from house_library.maths import centred",
    "elsewhere/house_library/__init__.py": "import rich",
    "elsewhere/house_library/maths.py": "def centred(x): return x - x.mean()",
}
"""A model whose output depends on its batch and on torch's generator. It imports a file beside it,
which imports a package that is on no index, which imports one that is."""
LOG = """
import sys
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.mirror import Mirror
print(Mirror(SearchFolder("out"), 0).finish("served"))
assert "torch" not in sys.modules, "importing torch would add seconds to every search"
"""


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Log a user's own model as a search does, and then delete all but MLflow's copy."""
    folder = tmp_path_factory.mktemp("user")
    for name, text in USERS_FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "project")
        patch.syspath_prepend(folder / "elsewhere")
        patch.setenv("PYTHONPATH", str(folder / "elsewhere"))
        keys = {"model": "served_net:Net", "input": "entities+scenes+tags", "confidence": True}
        keys["max_epochs"] = 2
        stored_model(keys, DATA, "trained")
        shutil.copytree("trained/model", store_search("out").model)
        printed = subprocess.check_output([sys.executable, "-P", "-c", LOG], text=True)
    shutil.rmtree(folder)
    return printed.split()[-1]


@pytest.fixture(scope="module")
def artifacts(logged, tmp_path_factory):
    store = os.environ["MLFLOW_TRACKING_URI"]
    target = tmp_path_factory.mktemp("artifacts")
    return Path(mlflow.artifacts.download_artifacts(logged, dst_path=target, tracking_uri=store))


@pytest.fixture(scope="module")
def post(logged, artifacts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    variables = clean_environment(artifacts, folder / "environment")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    serve = f"python -m mlflow models serve --model-uri {logged} --env-manager local --port {port}"
    options = {"env": variables, "cwd": folder, "start_new_session": True}
    with subprocess.Popen(serve.split(), **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or listens(port))
            assert server.poll() is None

            def post(request):
                with requests.Session() as session:
                    session.trust_env = False  # A proxy must not get the request.
                    return session.post(f"http://127.0.0.1:{port}/invocations", json=request)

            yield post
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)


def answers(response):
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def test_the_requirements_name_only_packages_of_an_index(artifacts):
    pins = dict(line.split("==") for line in (artifacts / "requirements.txt").read_text().split())
    assert {"mlflow", "torch", "rich"} <= pins.keys()
    assert not {"privtune", "house-library", "ray", "torch-geometric"} & pins.keys()
    assert not any("+" in version for version in pins.values())


def test_the_server_takes_every_payload_and_the_logged_example(post, artifacts):
    first, *others = [answers(post(payload)) for payload in payloads_of(ROWS)]
    assert len(first) == len(ROWS)
    assert others == [first] * 5
    example = json.loads((artifacts / "serving_input_example.json").read_text())
    assert len(answers(post(example))) == 2


def test_a_rows_answer_does_not_depend_on_the_others(post):
    unknown = ROWS[0] | {"entities": ["yeti"] * 500, "confidences": [1] * 500}
    rows = [*ROWS, unknown]
    together = answers(post({"instances": rows}))
    assert len({answer["probability"] for answer in together}) >= len(ROWS)
    assert answers(post({"instances": rows[::-1]})) == together[::-1]
    with ThreadPoolExecutor(4) as clients:
        alone = list(clients.map(lambda row: answers(post({"instances": [row]}))[0], rows))
    assert alone == together


def test_the_server_takes_a_threshold_and_says_what_is_wrong(post):
    threshold = pd.DataFrame(answers(post({"inputs": ROWS}))).probability.median()
    halved = pd.DataFrame(answers(post({"inputs": ROWS, "params": {"threshold": threshold}})))
    assert (halved.label == "private").equals(halved.probability > threshold)
    assert (halved.label == "private").sum() == len(ROWS) / 2

    refusal = post({"instances": [ROWS[0], ROWS[1] | {"scenes": [1, 2]}]})
    assert refusal.status_code == 400
    assert "Row 2: it has 2 scenes. The model reads 6." in refusal.json()["message"]


@pytest.mark.parametrize(
    "families", [[*WITH_TAGS, "svm", "s2p", "ga-mlp", "gpa", "person-rule"], ["gnn"]], ids="+".join
)
def test_a_family_needs_only_its_requirements(families):
    models = [
        saved_model({"model": name, "max_epochs": 1} | WITH_TAGS.get(name, {}), DATA, name)
        for name in families
    ]
    assert len({(model / "requirements.txt").read_text() for model in models}) == 1

    variables = clean_environment(models[0], "environment")
    all_answers = predict_in(variables, dict.fromkeys(models, ROWS))
    for name, served in zip(families, all_answers, strict=True):
        expected = search.predict(f"{name}/search", DATA).probability[: len(ROWS)]
        np.testing.assert_allclose(pd.DataFrame(served).probability, expected, atol=1e-6)
