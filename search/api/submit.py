"""The function behind `privtune submit run` and `submit reproduce`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from privtune.cluster.jobs import Job
from privtune.cluster.submission import Submission
from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features import open_dataset
from privtune.features.opening import DATASET_FILES, is_built_in
from privtune.models.own.measures import FOLDER
from privtune.results.tracking.settings import check_name
from privtune.search.api.run import default_out
from privtune.search.execution.preflight import Request, examples_for
from privtune.search.spec.loading import load_spec
from privtune.search.spec.starts import with_starts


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
    start_from: str | Path | Iterable[str | Path] | None = None,
    workers: int | None = None,
    cpus_per_pack: float = 1,
    gpus_per_pack: float | None = None,
    register: str | None = None,
    retry_failed: bool = False,
) -> Job:
    """Check a search here, and start it on the cluster whose dashboard is at `address`.

    Args:
        address: such as `http://HEAD:8265`.
        data: a dataset's folder, here or on the head, an s3:// address or a built-in name.
        out: the search folder, by default `runs/NAME`. A relative one is on the cluster's head.
        start_from: earlier searches, here or on S3. Their best configurations go with the spec.
        spec, seeds, overrides, trials, time, racing, folds, workers, cpus_per_pack, gpus_per_pack,
        register, retry_failed: as in `run`.
    """
    # These calls raise the errors that the job would raise, before anything is sent.
    Request(workers, cpus_per_pack, gpus_per_pack)
    check_name(register)
    loaded_spec = load_spec(
        spec, seeds, overrides, trials=trials, time=time, racing=racing, folds=folds
    )
    loaded_spec = with_starts(loaded_spec, start_from)
    if loaded_spec.own_sampler:
        raise InputError("A sampler object cannot be sent to a cluster. Name one, such as tpe.")
    if not s3_address(data) and Path(data).exists():
        examples_for(loaded_spec, open_dataset(data))

    submission = Submission(address, [data])
    for name, text in loaded_spec.space.code:
        submission.add(f"code/{name}", text.encode())
    for function in loaded_spec.functions:
        for name, text in function.files.items():
            submission.add(f"{FOLDER}/{name}", text.encode())
    spec_file = submission.add("spec.yaml", loaded_spec.to_yaml().encode())
    if not is_built_in(data):
        data = submission.reach(data, "data", DATASET_FILES)

    flags = {
        "data": data,
        "workers": workers,
        "cpus_per_pack": cpus_per_pack,
        "gpus_per_pack": gpus_per_pack,
        "register": register,
        "retry_failed": retry_failed,
    }
    out = out or default_out(loaded_spec.name)
    return submission.start(loaded_spec.name, ["run", spec_file], out, flags)
