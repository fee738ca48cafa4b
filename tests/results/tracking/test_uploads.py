"""A model's way to a server that is slow, or down."""

import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from privtune.results.tracking.experiments import open_client

from support import privtune, small_dataset, stored_model
from tracking_support import mirror, store_search
from winner_support import trained_search

pytestmark = pytest.mark.system


class SlowStorage(BaseHTTPRequestHandler):
    """Takes MLflow's uploads, and needs a while to store the weights."""

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("weights.safetensors"):
            time.sleep(1.5)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def test_an_upload_may_take_longer_than_another_request(monkeypatch):
    stored_model({"model": "person-rule"}, small_dataset(), "trained")
    shutil.copytree("trained/model", store_search("out").model)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "slow storage")
    monkeypatch.setenv("no_proxy", "*")

    with HTTPServer(("127.0.0.1", 0), SlowStorage) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            location = f"http://127.0.0.1:{server.server_port}/artifacts"
            open_client().create_experiment("slow storage", location)
            experiment = mirror("out")
        finally:
            server.shutdown()
    (model,) = open_client().search_logged_models([experiment.id])
    assert model.status == "READY"


def test_after_an_outage_the_advice_still_registers_the_model(tmp_path, monkeypatch):
    trained_search({"seeds": 1, "space": {"model": "person-rule"}}, small_dataset())
    (tmp_path / "taken").touch()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///taken/mlflow.db")
    done = privtune("report", "out", "--register", "mine")
    assert "`privtune report out --register mine`" in done.stderr
