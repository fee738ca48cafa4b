"""The functions behind `privtune run`, `reproduce` and `report`."""

import errno
import logging
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from privtune.core.errors import FolderInUseError, InputError, PrivtuneError
from privtune.core.files import locked
from privtune.core.storage import readable, s3_address, shown, writable
from privtune.features import Dataset, open_dataset
from privtune.features.opening import lasting_name
from privtune.results.models.best_model import update_best_model, warn_if_left_over
from privtune.results.models.independence import keep_what_models_need
from privtune.results.models.training_data import FoundData
from privtune.results.report.views import Views, load_libraries, write_views
from privtune.results.store.folder import MANIFEST, SearchFolder
from privtune.results.store.images import write_images
from privtune.results.tracking.settings import check_name
from privtune.results.tracking.tracker import Tracker
from privtune.search.api.notebook import progress_display
from privtune.search.api.result import SearchResult
from privtune.search.execution.devices import forced_backend
from privtune.search.execution.driver import Driver
from privtune.search.execution.preflight import (
    Request,
    check_backend,
    check_this_machine,
    examples_for,
    largest_model,
    may_have_gpu,
)
from privtune.search.execution.progress import Progress
from privtune.search.resuming.resume import check_comparable, start_or_resume
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path
from privtune.search.spec.starts import with_starts

_log = logging.getLogger("privtune")


def run(
    spec: str | Path | Mapping[str, Any],
    *,
    data: str | Path | Dataset,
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
    on_progress: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Run a search, or the part of it that `out` still lacks.

    `out` may hold a search with another space, sampler or objective. Its runs are then reused
    where they fit, and the result ranks the space of `spec`.

    Args:
        spec: a YAML file, or its content.
        data: a dataset, its folder, or `demo`.
        out: the search folder, by default `runs/NAME`.
        seeds: a count or a list, in place of the spec's.
        overrides: values for keys of the space, such as `{"width": [8, 16]}`.
        trials: how many configurations a sampler tries, in place of the spec's.
        time: a budget in seconds, or as in `"10m"`, in place of the spec's.
        racing: whether to stop clearly worse configurations early, in place of the spec's.
        folds: over how many folds to cross-validate, in place of the spec's.
        start_from: the folders of earlier searches, whose best configurations are tried first.
        workers: the most packs at a time. By default as many as the cluster holds. With 0, this
            process trains them itself, without Ray, and a debugger can stop in your own model.
        cpus_per_pack: what a worker reserves. A fraction shares a core.
        gpus_per_pack: by default 1 if the cluster has any, and its idle cores train the small
            models. A number sends every model with epochs to a GPU, which a fraction shares.
        register: the name under which the model goes into MLflow's registry. Without it, a model
            that holds users' tags or training rows goes to no store but the default local one.
        retry_failed: whether to train again the runs that failed in an earlier call.
        on_progress: called about twice a second for each worker.

    A run that fails raises nothing. It has the status `failed` in the result's `runs`.

    Raises:
        InputError: before anything is trained.
        PrivtuneError: the cluster offers no worker, or its workers or GPUs do not work. Like
            `KeyboardInterrupt`, it leaves the folder ready to resume.
    """
    request = Request(workers, cpus_per_pack, gpus_per_pack, forced_backend())
    check_name(register)
    checked = load_spec(
        spec, seeds, overrides, trials=trials, time=time, racing=racing, folds=folds
    )
    dataset = open_dataset(data)
    checked = with_starts(checked, start_from)
    out = out or default_out(checked.name)
    with ExitStack() as stack:
        # Whatever is refused is refused before a local folder, or a lock file in it, is made.
        folder = SearchFolder(out)
        if s3_address(out):
            folder = stack.enter_context(_open_for_writing(out))
        check_comparable(folder, checked, dataset, retry_failed)
        examples = examples_for(checked, dataset, folder)
        check_this_machine(largest_model(checked, examples), request)
        check_backend(checked, examples, request.backend, may_have_gpu(request))
        if not s3_address(out):
            folder = stack.enter_context(_open_for_writing(out))

        show = stack.enter_context(progress_display(on_progress))
        checked = start_or_resume(folder, checked, dataset, retry_failed)
        write_images(folder, dataset, examples)
        keep_what_models_need(folder, FoundData(dataset, lasting_name(data)))
        with Tracker(folder, checked.runs_per_config, register) as tracker:
            refresh = partial(write_views, folder)
            driver = Driver(checked, examples, folder, tracker.add, show, retry_failed, refresh)
            tracker.live = driver.live
            was_stopped = True
            try:
                driver.run(request, meanwhile=load_libraries)
                was_stopped = False
            finally:
                # Even a search that was stopped leaves its views of the runs that it has.
                views = write_views(folder)
                driver.write_study()
                if views.best_run:
                    update_best_model(folder, views.best_run, dataset, may_train=not was_stopped)
                else:
                    warn_if_left_over(folder)
    _warn_if_kept_back(out, tracker)
    return _result(out, folder, views, driver.store.trained, tracker)


def reproduce(
    recipe: str,
    *,
    data: str | Path | Dataset,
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
    on_progress: Callable[[Progress], None] | None = None,
) -> SearchResult:
    """Run a built-in spec, or the part of it that `out` still lacks.

    Args:
        recipe: its name, such as `mlp-grid` or `auto`.
        data, out, seeds, overrides, trials, time, racing, folds, start_from, workers,
        cpus_per_pack, gpus_per_pack, register, retry_failed, on_progress: as in `run`.
    """
    return run(
        recipe_path(recipe),
        data=data,
        out=out,
        seeds=seeds,
        overrides=overrides,
        trials=trials,
        time=time,
        racing=racing,
        folds=folds,
        start_from=start_from,
        workers=workers,
        cpus_per_pack=cpus_per_pack,
        gpus_per_pack=gpus_per_pack,
        register=register,
        retry_failed=retry_failed,
        on_progress=on_progress,
    )


def report(
    out: str | Path, *, register: str | None = None, paper: str | Path | None = None
) -> SearchResult:
    """Rebuild a search's tables and report from its records, and bring MLflow up to date.

    Of a search that is running, it makes only the tables and the report of the runs so far.

    Args:
        out: the search folder.
        register: the name under which the model goes into MLflow's registry.
        paper: a folder that gets LaTeX tables, PDF figures and a paragraph of method.
    """
    check_name(register)
    SearchFolder(readable(out)).manifest()
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(_open_for_writing(out))
        except FolderInUseError:
            return _report_of_running_search(out, register, paper)

        tracker = stack.enter_context(Tracker(folder, 0, register))
        keep_what_models_need(folder)
        views = write_views(folder)
        if views.best_run:
            update_best_model(folder, views.best_run, dataset=None, may_train=False)
    _warn_if_kept_back(out, tracker)
    if paper is not None:
        views.write_paper(paper)
    return _result(out, folder, views, 0, tracker)


def _report_of_running_search(
    out: str | Path, register: str | None, paper: str | Path | None
) -> SearchResult:
    """Write the views, and leave the model and MLflow to the process that has the folder."""
    if register:
        raise InputError(
            f"{shown(out)}: its search is still running, so the best model is not known yet. "
            "Leave out --register, or wait until the search has ended."
        )
    _log.info(
        "The search is still running, so these are its runs so far. It keeps MLflow up to date "
        "itself, and stores its best model when it ends."
    )
    # Only the search may write to its folder on S3, so these views stay in a local copy.
    folder = SearchFolder(readable(out))
    views = write_views(folder)
    if paper is not None:
        views.write_paper(paper)
    return _result(folder.path, folder, views, 0, Tracker(folder, 0, None))


def _warn_if_kept_back(out: str | Path, tracker: Tracker) -> None:
    if tracker.kept_back:
        _log.warning(
            "The model was kept back from MLflow, because it holds %s, which anyone who can read "
            "that store would get. To send it, repeat this command with --register NAME, or run "
            "`privtune report %s --register NAME`.",
            tracker.kept_back,
            shlex.quote(shown(out)),
        )


@contextmanager
def _open_for_writing(out: str | Path) -> Iterator[SearchFolder]:
    try:
        with writable(out, "search", MANIFEST) as (path, remote), locked(path, "search"):
            yield SearchFolder(path, remote)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise PrivtuneError(
            f"{shown(out)}: the disk is full. Finished runs are kept. Make room, and the same "
            "command does the rest."
        ) from None


def default_out(name: str) -> Path:
    """Return `runs/NAME`, with underscores for what a folder's name should not hold."""
    return Path("runs", re.sub(r"^\.|[^\w.-]+", "_", name))


def _result(
    out: str | Path, folder: SearchFolder, views: Views, trained: int, tracker: Tracker
) -> SearchResult:
    manifest = folder.manifest()
    ablation = views.contents.ablation
    return SearchResult(
        out=folder.path,
        address=s3_address(out),
        runs=views.runs,
        summary=views.summary,
        objective=manifest.objective,
        synthetic=manifest.dataset["synthetic"],
        trained=trained,
        experiment=tracker.experiment,
        model_uri=tracker.model_uri,
        tracking_error=tracker.error,
        findings=views.findings,
        tracebacks=views.tracebacks,
        ablation=ablation.table if ablation else None,
    )
