"""Workers on a Ray that declares GPUs. Placing them does not need real ones."""

import pytest
import ray

from privtune import search
from privtune.cluster.placement import Placement, place
from privtune.cluster.ray_internals import resolve
from privtune.cluster.session import private_ray
from privtune.features import extract

from support import small_dataset, write_photos

pytestmark = pytest.mark.system


@pytest.fixture(scope="module", autouse=True)
def _two_gpus(no_shared_ray):
    with private_ray(cpus=8, gpus=2):
        yield


@pytest.mark.parametrize(
    ("gpus_each", "memory_each", "most", "expected"),
    [
        (1, 1, 99, Placement(2, 4, 1)),
        (0.5, 1, 99, Placement(4, 2, 0.5)),
        (0.4, 1, 99, Placement(4, 2, 0.4)),
        (0.1, 1, 99, Placement(8, 1, 0.1)),
        (0.5, 1, 3, Placement(3, 2, 0.5)),
        (0.5, 1e15, 99, Placement(1, 8, 0.5)),
    ],
)
def test_the_pool_is_as_large_as_the_cluster_allows(gpus_each, memory_each, most, expected):
    assert place(gpus_each, memory_each, most) == expected


def actors_and_gpus():
    """Return how many actors are alive, and how many GPUs are taken."""
    actors = resolve("ray._private.state:actors")().values()
    alive = sum(actor["State"] == "ALIVE" for actor in actors)
    return alive, 2 - ray.available_resources().get("GPU", 0)


def test_extraction_shares_each_gpu_between_two_actors(seeded_models):
    seen = set()
    options = seeded_models | {"detector": "none", "gpus_per_worker": 0.5}
    photos = write_photos("photos", [f"{number}.jpg" for number in range(12)])
    extraction = extract(
        photos, out="out", on_progress=lambda _: seen.add(actors_and_gpus()), **options
    )
    assert len(extraction.dataset.images) == 12
    assert max(seen) == (4, 2)


def test_a_search_puts_a_pack_on_each_gpu(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
    seen = set()
    spec = {"seeds": 4, "space": {"batch_size": 8}}
    result = search.run(
        spec, data=small_dataset(), on_progress=lambda _: seen.add(actors_and_gpus())
    )
    assert result.trained == 4
    assert max(seen) == (2, 2)
