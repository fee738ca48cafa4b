"""Running packs as Ray Tune trials."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.air._internal import usage
from ray.tune.execution import class_cache
from ray.tune.search import ConcurrencyLimiter, Searcher

from privtune.cluster.placement import Placement
from privtune.core.environment import environment
from privtune.search.execution.dispatch import Dispatch
from privtune.search.execution.shared_data import SharedData
from privtune.search.execution.trainable import PackTrainable

_CHECKPOINT_SECONDS = 60
_RELEASE_SECONDS = 60
"""How long a worker waits for the next round before the cluster gets it back."""


def run_packs(
    dispatch: Dispatch,
    data: SharedData,
    placement: Placement,
    should_stop: Callable[[], bool],
) -> None:
    """Train the packs of `dispatch` on the connected Ray, until they are done or it should stop."""
    steering = _Steering(dispatch, should_stop)
    every = float(os.environ.get("PRIVTUNE_CHECKPOINT_SECONDS", _CHECKPOINT_SECONDS))
    with (
        tempfile.TemporaryDirectory(prefix="privtune-") as scratch,
        _quiet(),
        # Tune would copy S3's secret to every worker, and start new processes to do so.
        patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()),
        patch.object(usage, "tag_callbacks", lambda _: None),  # it imports MLflow, for statistics
        # The search folder is the record, so Tune needs no logs and no snapshots of its own.
        environment(
            RAY_AIR_NEW_OUTPUT="0",  # the new output prints even at verbosity 0
            TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
            TUNE_DISABLE_SIGINT_HANDLER="1",
            TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
            TUNE_FORCE_TRIAL_CLEANUP_S="1",  # Ctrl-C does not wait for the end of a long epoch
            TUNE_GLOBAL_CHECKPOINT_S="1000000",
            TUNE_MAX_PENDING_TRIALS_PG=str(placement.actors),  # an autoscaler sees each of them
        ),
    ):
        tune.run(
            tune.with_parameters(
                PackTrainable, data=data, gpus=placement.gpus, checkpoint_seconds=every
            ),
            name="privtune",
            search_alg=ConcurrencyLimiter(_PackSearcher(steering), placement.actors),
            num_samples=-1,
            resources_per_trial={"cpu": placement.cpus, "gpu": placement.gpus},
            reuse_actors=True,
            callbacks=[_Listener(steering)],
            stop=steering,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if steering.error:
        raise steering.error


class _Steering(tune.Stopper):
    """Takes each report, and ends a trial when its worker has something else to do.

    Attributes:
        error: what the driver raised inside Tune's loop, where it would pass for a trial's error.
    """

    def __init__(self, dispatch: Dispatch, should_stop: Callable[[], bool]) -> None:
        self.dispatch, self._should_stop = dispatch, should_stop
        self._idle_since: dict[str, float] = {}
        self.error: BaseException | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        # Tune keeps each trial's last result for good.
        if report := result.pop("report", None):
            with self.guarded():
                self.dispatch.reported(trial_id, report)
        if self.dispatch.is_busy(trial_id):
            return False
        idle = time.monotonic() - self._idle_since.setdefault(trial_id, time.monotonic())
        return self.dispatch.wants_worker or idle > _RELEASE_SECONDS

    def stop_all(self) -> bool:
        return self.dispatch.finished or self.error is not None or self._should_stop()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # one that left `tune.run` would leave its workers alive
            self.error = self.error or error

    def __getstate__(self) -> None:
        """Tune pickles its stopper into a snapshot that is never read."""


class _PackSearcher(Searcher):
    """Hands Tune a pack for each trial. The study hears of single runs, as they end."""

    def __init__(self, steering: _Steering) -> None:
        super().__init__(metric="done", mode="max")
        self._steering = steering

    def suggest(self, trial_id: str) -> Any:
        if self._steering.stop_all():
            return Searcher.FINISHED
        with self._steering.guarded():
            if self._steering.dispatch.waiting:
                return {"pack": self._steering.dispatch.start(trial_id)}
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        """Nothing: a search resumes from its folder."""


class _Listener(tune.Callback):
    def __init__(self, steering: _Steering) -> None:
        self._steering = steering

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if self._steering.stop_all():
            return
        with self._steering.guarded():
            # The file has a line about the time, and then a traceback or Ray's own account.
            _, *lines = Path(trial.error_file).read_text(errors="replace").strip().splitlines()
            is_traceback = any(line.lstrip().startswith("File ") for line in lines)
            self._steering.dispatch.died(trial.trial_id, lines[-1 if is_traceback else 0][:300])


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
