"""The function behind `privtune submit run` and `submit reproduce`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from privtune.cluster.jobs import Job
from privtune.cluster.submission import Submission
from privtune.core.storage import s3_address
from privtune.features import open_dataset
from privtune.features.sources import DATASET_FILES, is_built_in
from privtune.search.api.run import check_name, default_out
from privtune.search.execution.preflight import examples_for
from privtune.search.execution.resources import Request
from privtune.search.spec.loading import load_spec


def submit(
    spec: str | Path | Mapping[str, Any],
    *,
    address: str,
    data: str | Path,
    out: str | Path | None = None,
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    racing: bool | None = None,
    folds: int | None = None,
    workers: int | None = None,
    cpus_per_pack: float = 1,
    gpus_per_pack: float | None = None,
    register: str | None = None,
) -> Job:
    """Check a search here, and start it on the cluster whose dashboard is at `address`.

    The other arguments are those of `run`. A relative `out` is on the cluster's head.
    """
    Request(workers, cpus_per_pack, gpus_per_pack)
    check_name(register)
    checked = load_spec(
        spec, seeds, overrides, trials=trials, time=time, racing=racing, folds=folds
    )
    if not s3_address(data) and Path(data).exists():
        examples_for(checked, open_dataset(data))

    job = Submission(address, [data])
    for name, text in checked.space.code:
        job.add(f"code/{name}", text.encode())
    flags = {
        "data": data if is_built_in(data) else job.reach(data, "data", DATASET_FILES),
        "workers": workers,
        "cpus_per_pack": cpus_per_pack,
        "gpus_per_pack": gpus_per_pack,
        "register": register,
    }
    words = ["run", job.add("spec.yaml", checked.to_yaml().encode())]
    return job.start(checked.name, words, out or default_out(checked.name), flags)
