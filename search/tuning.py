"""Running packs as Ray Tune trials."""

import logging
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import ConcurrencyLimiter, Searcher

from privtune.core.environment import environment
from privtune.core.errors import PrivtuneError
from privtune.models.config import Run
from privtune.models.examples import Examples
from privtune.search.trainable import PackOrder, PackReport, PackTrainable


def run_packs(
    packs: Iterable[list[Run]],
    examples: Examples,
    *,
    workers: int,
    gpu: bool,
    on_report: Callable[[PackReport], None],
    stop: threading.Event,
) -> None:
    """Train `packs` in their order on the connected Ray, until they are done or `stop` is set."""
    with (
        tempfile.TemporaryDirectory(prefix="privtune-") as scratch,
        _quiet(),
        # The search folder is the record, so Tune needs no logs and no snapshots of its own.
        environment(
            RAY_AIR_NEW_OUTPUT="0",  # the new output prints even at verbosity 0
            TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
            TUNE_DISABLE_SIGINT_HANDLER="1",
            TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
            TUNE_FORCE_TRIAL_CLEANUP_S="1",  # Ctrl-C does not wait for the end of a long epoch
            TUNE_GLOBAL_CHECKPOINT_S="1000000",
        ),
    ):
        listener = _Listener(on_report)
        tune.run(
            tune.with_parameters(PackTrainable, examples=examples),
            name="privtune",
            search_alg=ConcurrencyLimiter(_PackSearcher(packs), workers),
            num_samples=-1,
            resources_per_trial={"cpu": 1, "gpu": int(gpu)},
            reuse_actors=True,
            callbacks=[listener],
            stop=_Stopper(stop),
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if listener.errors and not stop.is_set():
        raise PrivtuneError(
            f"{len(listener.errors)} of the packs failed: {listener.errors[0]}\n"
            "Finished runs are kept, and the same command trains the rest."
        )


class _PackSearcher(Searcher):
    """Hands Tune a pack for each trial. The study hears of single runs, as they end."""

    def __init__(self, packs: Iterable[list[Run]]) -> None:
        super().__init__(metric="done", mode="max")
        self._packs = iter(packs)

    def suggest(self, trial_id: str) -> Any:
        pack = next(self._packs, None)
        return Searcher.FINISHED if pack is None else {"pack": PackOrder(pack)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        """Nothing: a search resumes from its folder."""


class _Listener(tune.Callback):
    def __init__(self, on_report: Callable[[PackReport], None]) -> None:
        self._on_report = on_report
        self.errors: list[str] = []

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._on_report(result["report"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # The file has a line about the time, and then a traceback or Ray's own account.
        _, *lines = Path(trial.error_file).read_text(errors="replace").strip().splitlines()
        is_traceback = any(line.lstrip().startswith("File ") for line in lines)
        self.errors.append(lines[-1 if is_traceback else 0])


class _Stopper(tune.Stopper):
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._stop.is_set()

    def __getstate__(self) -> None:
        """Tune pickles its stopper into a snapshot that is never read, and an event cannot be."""


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Tune's notices and tracebacks off the terminal. Failures are reported once, after."""
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        logger.setLevel(level)
