import gc
import os
import shutil
from contextlib import ExitStack

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("RAY_ADDRESS", None)
# Ray lowers its workers' priority, and the other test processes would then starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

# Triton reads this as it is imported. A search takes the interpreter only if it is forced to.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# Test files run side by side, and threads that spin for a busy core are many times slower.
torch.set_num_threads(1)

gc.set_threshold(100_000)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _one_mlflow_store(tmp_path_factory):
    """A new database takes seconds, so the tests share one unless they unset this."""
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture(scope="session", autouse=True)
def _converted_networks(tmp_path_factory):
    """Converting a network takes seconds, so the tests share the results. The workers of a Ray
    that outlives a test inherit this cache."""
    folder = tmp_path_factory.mktemp("cache") / "onnx"
    folder.mkdir()
    os.environ["PRIVTUNE_CACHE"] = str(folder.parent)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, request, _converted_networks):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIVTUNE_CACHE", str(tmp_path / ".cache"))
    if "seeded_models" in request.fixturenames:
        (tmp_path / ".cache").mkdir()
        (tmp_path / ".cache/onnx").symlink_to(_converted_networks)


@pytest.fixture
def no_tracking(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")


@pytest.fixture(scope="session")
def seeded_models(tmp_path_factory):
    """Options of `extract` for YOLOv8n and a Places365 ResNet-50 with seeded weights."""
    import seeded

    folder = tmp_path_factory.mktemp("weights")
    return {
        "detector": str(seeded.yolo(folder / "yolo.pt")),
        "detector_size": 128,
        "scene_model": str(seeded.places365(folder / "places.pth.tar")),
        "scene_size": 64,
    }


class SharedRay:
    """A private Ray that stays up from one test module to the next."""

    def __init__(self):
        self._stack = ExitStack()
        self._cpus = None

    def start(self, cpus):
        from privtune.cluster.session import private_ray

        if cpus != self._cpus:
            self.stop()
            self._stack.enter_context(private_ray(cpus, torch.cuda.device_count()))
            self._cpus = cpus

    def stop(self):
        self._stack.close()
        self._cpus = None


@pytest.fixture(scope="session")
def _shared_ray():
    shared = SharedRay()
    yield shared
    shared.stop()


@pytest.fixture(scope="module")
def ray_cluster(request, _shared_ray):
    """A running Ray. Each worker takes seconds to start, so it has the module's `CPUS`, or one."""
    _shared_ray.start(getattr(request.module, "CPUS", 1))


@pytest.fixture(scope="module", autouse=True)
def no_shared_ray(request, _shared_ray):
    """Stop the shared Ray before a module that does not ask for it, and must not find it."""
    if request.module not in modules_that_use_ray(request.session.items):
        _shared_ray.stop()


def modules_that_use_ray(items):
    return {item.module for item in items if "ray_cluster" in item.fixturenames}


def pytest_collection_modifyitems(items):
    """Run the modules that share a Ray one after another. They are also the slowest, and the two
    test processes end together if those come first."""
    with_ray = modules_that_use_ray(items)
    items.sort(key=lambda item: (item.module not in with_ray, getattr(item.module, "CPUS", 1)))


_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.fixture(
    params=["cpu", "uncompiled", *(pytest.param(way, marks=_GPU) for way in ("cuda", "captured"))]
)
def device(request, monkeypatch):
    """Each way to train. `uncompiled` runs on the CPU the batched tensors that a GPU runs.

    The GPU's own kernel has its tests in models/backends/triton.
    """
    monkeypatch.setattr(
        "privtune.models.backends.triton.forms.TritonForm.runs_on", lambda *_: False
    )
    if request.param == "uncompiled":
        monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", ())
    monkeypatch.setenv("PRIVTUNE_CUDA_GRAPHS", str(int(request.param == "captured")))
    return "cuda" if request.param in ("cuda", "captured") else "cpu"


@pytest.fixture(scope="session")
def _three_rows(tmp_path_factory):
    from privtune.features import save_dataset

    from support import small_dataset
    from winner_support import trained_search

    space = [
        {"model": "s2p", "lr": 0.1, "max_epochs": 25},
        {"model": "person-rule"},
        {"model": "all-private"},
    ]
    folder = tmp_path_factory.mktemp("three-rows")
    save_dataset(small_dataset(held_out=200), folder / "data")
    trained_search({"seeds": 2, "space": space}, folder / "data", folder / "out")
    return folder


@pytest.fixture
def three_rows(_three_rows, _own_folder, no_tracking):
    """A copy in `out` of a search whose rows are s2p, person-rule and all-private. Its dataset."""
    shutil.copytree(_three_rows / "out", "out")
    return _three_rows / "data"
