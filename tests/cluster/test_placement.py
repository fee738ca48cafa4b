"""Workers on a Ray that declares GPUs. Placing them does not need real ones."""

import pytest
import ray
import torch

from privtune import search
from privtune.cluster.autoscaling import Cluster
from privtune.cluster.placement import Placement
from privtune.cluster.session import private_ray
from privtune.cluster.worker_size import WorkerSize
from privtune.core import PrivtuneError
from privtune.features import extract
from privtune.models.families.mlp import MLP
from privtune.models.families.svm import SVM
from privtune.models.inputs.examples import Examples
from privtune.results.store.folder import SearchFolder
from privtune.search.execution.allocation import Allocation
from privtune.search.execution.preflight import MemoryNeed, Request
from privtune.search.planning.time_budget import TimeBudget

from support import small_dataset, write_photos

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", autouse=True)
def _two_gpus(no_shared_ray):
    with private_ray(cpus=8, gpus=2):
        yield


@pytest.mark.parametrize(
    ("gpus_each", "memory_each", "most", "expected"),
    [
        (None, 1, 99, (2, WorkerSize(4, 1))),
        (0, 1, 99, (8, WorkerSize(1))),
        (0.5, 1, 99, (4, WorkerSize(2, 0.5))),
        (0.4, 1, 99, (4, WorkerSize(2, 0.4))),
        (0.1, 1, 99, (8, WorkerSize(1, 0.1))),
        (0.5, 1, 3, (3, WorkerSize(2, 0.5))),
        (0.5, 1e15, 99, (1, WorkerSize(8, 0.5))),
    ],
)
def test_the_pool_is_as_large_as_the_cluster_allows(gpus_each, memory_each, most, expected):
    placement = Placement(Cluster(), gpus_each, memory_each, most)
    placement.acquire(should_stop=lambda: False)
    assert (placement.update(wanted=99, has_actor=True), placement.size) == expected


def count_taken_gpus():
    return 2 - ray.available_resources().get("GPU", 0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_torch_cannot_use_stops_the_extraction(seeded_models, caplog):
    caplog.set_level("INFO", "privtune")
    options = seeded_models | {"out": "out", "detector": "none", "workers": 1}
    photos = write_photos("photos", ["1.jpg", "2.jpg"])
    with pytest.raises(PrivtuneError, match=r"Node \S+ has a GPU that torch \S+ cannot use"):
        extract(photos, gpus_per_worker=0.5, **options)

    assert extract(photos, gpus_per_worker=0, **options).computed == {"scenes": 2}
    assert "Extracting on CPU (" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
@pytest.mark.usefixtures("no_tracking")
def test_a_gpu_that_torch_cannot_use_stops_the_search_and_fails_no_run():
    spec = {"seeds": 4, "space": {"max_epochs": 2, "width": 128}}
    with pytest.raises(PrivtuneError, match=r"Node \S+ has a GPU that torch \S+ cannot use"):
        search.run(spec, data=small_dataset(), out="out")
    assert search.report("out").runs.empty

    result = search.run(spec, data=small_dataset(), out="out", gpus_per_pack=0, workers=1)
    assert result.runs["device"].str.startswith("CPU").tolist() == [True] * 4


@pytest.mark.usefixtures("no_tracking")
def test_an_svm_takes_no_gpu(caplog):
    caplog.set_level("INFO", "privtune")
    gpus_taken = set()
    result = search.run(
        {"seeds": 2, "space": {"model": "svm"}},
        data=small_dataset(),
        on_progress=lambda _: gpus_taken.add(count_taken_gpus()),
    )
    assert result.trained == 2
    assert gpus_taken == {0}
    assert "Training on CPU (" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "workers", "expected"), [(None, None, (2, 6)), (0.5, None, (4, 4)), (1, 3, (2, 1))]
)
def test_the_cores_beside_the_gpus_train_what_needs_no_gpu(gpus, workers, expected):
    budget = TimeBudget(SearchFolder("out"), None)
    request, examples = Request(workers, 1, gpus), Examples.of(small_dataset())
    allocation = Allocation(Cluster(), request, examples, MemoryNeed(0, ""), budget)
    allocation.acquire([MLP(width=128), SVM()], should_stop=lambda: False)
    on_gpu, on_cpu = allocation.size_for(MLP(width=128)), allocation.size_for(SVM())
    assert (on_gpu.gpus, on_cpu.gpus) == (gpus or 1, 0)
    limits = allocation.update({on_gpu: 50, on_cpu: 50}, is_training=True)
    assert (limits[on_gpu], limits[on_cpu]) == expected
