"""A search and an extraction under Ray's real autoscaler, which starts with no worker.

While the file `hold` exists, neither can finish. So each step waits for a state, not for a time.
"""

import sys
from pathlib import Path

import pytest
import seeded

from privtune.features import open_dataset, save_dataset

from autoscaler_support import elastic_cluster
from fault_support import DATA, assert_whole, count_halted_nodes, write_held_search
from support import PRIVTUNE, privtune, wait_until, write_photos

pytestmark = pytest.mark.system

HELD_EXTRACTION = """
import logging, sys, time
from pathlib import Path
from privtune.features import extract

def slow_down(progress):
    if progress.photos_done and Path("hold").exists():
        Path("under-way").touch()
        time.sleep(1)

logging.getLogger("privtune").addHandler(logging.StreamHandler())
logging.getLogger("privtune").setLevel("INFO")
extract("photos", out="out", detector="none", scene_model=sys.argv[1], scene_size=32,
        on_progress=slow_down)
"""


@pytest.fixture(scope="module")
def _cluster():
    with elastic_cluster({"CPU": 1}) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    wait_until(lambda: not _cluster.nodes())
    Path("hold").touch()
    return _cluster


def test_a_search_grows_from_no_worker_and_outlives_a_node(cluster):
    write_held_search("elastic")
    save_dataset(DATA, "data")

    command = [PRIVTUNE, "run", "spec.yaml", "--data", "data", "--out", "out"]
    with cluster.running(*command, PRIVTUNE_CHECKPOINT_SECONDS="0") as wait_for:
        wait_for(lambda: count_halted_nodes() == 2)
        assert list(Path("out/checkpoints").iterdir())
        cluster.remove(cluster.nodes()[0])
        wait_for(lambda: count_halted_nodes() == 3)
        Path("hold").unlink()

    assert "Waiting for the cluster to offer a worker with 1 CPU" in Path("command.log").read_text()
    assert_whole("out", {})
    wait_until(lambda: not cluster.nodes())


def test_an_extraction_grows_from_no_worker_and_outlives_a_node(cluster):
    write_photos("photos", [f"{number}.jpg" for number in range(200)])
    model = f"timm:{seeded.timm_folder(Path('resnet'), 'test_resnet')}"

    def has_two_actors():
        return Path("under-way").exists() and len(cluster.nodes_with("Worker")) == 2

    with cluster.running(sys.executable, "-c", HELD_EXTRACTION, model) as wait_for:
        wait_for(has_two_actors)
        cluster.remove(cluster.nodes()[0])
        wait_until(lambda: not has_two_actors())
        wait_for(has_two_actors)
        Path("hold").unlink()

    log = Path("command.log").read_text()
    assert "Waiting for the cluster to offer a worker with 1 CPU" in log
    assert "Extracting on CPU (" in log
    options = ["--detector=none", f"--scene-model={model}", "--scene-size=32", "--workers=1"]
    privtune("extract", "photos", "--out=undisturbed", "--gpus-per-worker=0", *options)
    undisturbed = open_dataset("undisturbed")
    assert len(undisturbed.images) == 200
    assert open_dataset("out").fingerprint == undisturbed.fingerprint
    wait_until(lambda: not cluster.nodes())


def test_an_extraction_stops_when_no_gpu_is_offered(cluster, seeded_models):
    write_photos("photos", ["1.jpg"])
    models = ["--detector", "none", "--scene-model", seeded_models["scene_model"]]
    command = [PRIVTUNE, "extract", "photos", "--out", "out", "--gpus-per-worker", 1, *models]
    with cluster.running(*command, status=1, PRIVTUNE_WAIT_SECONDS="2"):
        pass
    log = " ".join(Path("command.log").read_text().split())
    assert "offered no worker with 1 GPU and 1 CPU in 2 seconds" in log
