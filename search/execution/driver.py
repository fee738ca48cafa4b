"""The loop of a search: take a round from the plan, train it, and store what comes back."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial

from optuna.trial import FrozenTrial

from privtune.cluster.capacity import Machines
from privtune.cluster.worker_size import WorkerSize
from privtune.core.interrupts import deferred_interrupt
from privtune.models.inputs.examples import Examples
from privtune.results.store.folder import SearchFolder
from privtune.results.store.live import LiveSearch
from privtune.results.store.records import Record
from privtune.search.execution import in_process
from privtune.search.execution.allocation import Allocation
from privtune.search.execution.announcement import announce
from privtune.search.execution.early_stop import FailureWatch
from privtune.search.execution.executor import Executor
from privtune.search.execution.in_training import RunsInTraining
from privtune.search.execution.messages import PackReport, Workers
from privtune.search.execution.preflight import Request, check_backend, largest_model
from privtune.search.execution.progress import Progress, ProgressMeter, search_status
from privtune.search.execution.refresh import Refresher
from privtune.search.execution.run_store import RunStore
from privtune.search.execution.shared_data import SharedData
from privtune.search.planning.journal import Journal
from privtune.search.planning.plan import Plan, Round
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.definition import Spec

_StartWorkers = Callable[[SharedData, list[WorkerSize]], AbstractContextManager[Workers]]

_SAVE_BUDGET_SECONDS = 2

_log = logging.getLogger("privtune")


class Driver:
    """Trains the runs that a search folder lacks.

    Args:
        on_record: called with each run once it is stored.
        retry_failed: whether the runs that failed count as missing.
        refresh_views: writes the tables and the report. It is called now and then, in a thread.
    """

    def __init__(
        self,
        spec: Spec,
        examples: Examples,
        folder: SearchFolder,
        on_record: Callable[[Record], None],
        on_progress: Callable[[Progress], None] | None,
        retry_failed: bool,
        refresh_views: Callable[[], object],
    ) -> None:
        self._folder = folder
        self._refresh_views = refresh_views
        self._journal = Journal(folder.study_file, spec)
        self._refresher = Refresher(self._prepare_refresh)
        self._spec = spec
        self._examples = examples
        self._on_record = on_record
        self._announced: set[str] = set()
        self._in_training = RunsInTraining(spec)
        self._budget = TimeBudget(folder, spec.time)
        self.store = RunStore(spec, examples, folder, retry_failed)
        self.plan = Plan(spec, examples, folder, self.store.scores, self._budget)
        self._progress = ProgressMeter(
            spec,
            examples,
            self.plan,
            self.store,
            self._budget,
            synthetic=folder.manifest().dataset["synthetic"],
            on_progress=on_progress,
        )

    def run(self, request: Request, meanwhile: Callable[[], object]) -> None:
        """Train until the plan or the time budget ends, or the user interrupts.

        Args:
            meanwhile: work for the moment in which Ray starts its processes.
        """
        rounds = self._rounds_to_train()
        first_round = next(rounds, None)
        will_train = first_round is not None and self._budget.left > 0
        announce(self._spec, self._examples, self.plan, self.store, will_train)
        if first_round is None:
            return
        if not will_train:
            _log.info("Runs are missing, but the time is used up. A larger --time trains them.")
            return

        self._progress.begin_round(first_round)
        # Optuna's dashboard needs a file to open, and must not show an earlier spec's study.
        self._journal.replace(self.plan.trials(only_ended=True))
        with self._folder.training():
            try:
                self._start_and_train(first_round, rounds, request, meanwhile)
            finally:
                self._in_training.clear()
                self._refresher.wait()

    def live(self) -> LiveSearch | None:
        """Return the search as it is now, if it has anything to train. Any thread may ask."""
        progress = self._progress.latest
        if progress is None:
            return None
        figures: dict[str, float] = {
            "runs_done": progress.runs_done,
            "runs_total": progress.runs_total,
        }
        if progress.best_mean is not None:
            figures["best"] = progress.best_mean
        return LiveSearch(search_status(progress).lines[0], figures, self._in_training.longest())

    def write_study(self) -> None:
        """Store every configuration so far, with its final score, as an Optuna study."""
        self._journal.replace(self.plan.trials())

    def _start_and_train(
        self,
        first_round: Round,
        rounds: Iterator[Round],
        request: Request,
        meanwhile: Callable[[], object],
    ) -> None:
        workplace = _this_process() if request.in_process else _ray(meanwhile)
        with workplace as (machines, start_workers), deferred_interrupt() as interrupted:

            def should_stop() -> bool:
                return interrupted.is_set() or not self._budget.left

            largest = largest_model(self._spec, self._examples)
            allocation = Allocation(machines, request, self._examples, largest, self._budget)
            allocation.acquire(self._spec.space.configs.values(), should_stop)
            sizes = [allocation.gpu_size, allocation.cpu_size]
            uses_gpus = allocation.gpu_size.gpus > 0
            check_backend(self._spec, self._examples, request.backend, uses_gpus)
            data = SharedData.of(self._examples, first_round, uses_gpus)

            try:
                with start_workers(data, sizes) as workers:
                    executor = Executor(workers, allocation, self._examples, self.store.checkpoints)
                    self._train(first_round, rounds, executor, should_stop, request.in_process)
            finally:
                # A full disk has raised its error already.
                with suppress(OSError):
                    self._budget.save()

    def _train(
        self,
        first_round: Round,
        later_rounds: Iterator[Round],
        executor: Executor,
        should_stop: Callable[[], bool],
        trains_here: bool,
    ) -> None:
        watch = FailureWatch(
            [run.config for run in first_round],
            models=self._spec.space.families,
            has_results=not {"finished", "pruned"}.isdisjoint(self.store.scores.statuses.values()),
        )

        def is_over() -> bool:
            return should_stop() or watch.is_hopeless

        for round_ in itertools.chain([first_round], later_rounds):
            self._progress.begin_round(round_)
            for report in executor.train(round_, is_over):
                for record in self._store(report):
                    watch.add(record)
                executor.is_urgent = watch.would_tell if watch.is_suspicious else None
                self._announce_once(report)
                self._in_training.advance(report)
                self._progress.advance(report)
                self._refresher.start_if_due(self.store.trained)
                if trains_here:  # A user's model need not be safe beside another thread.
                    self._refresher.wait()
            if is_over():
                break
            # Planning and refreshing both set Optuna's verbosity and Python's warning filters,
            # which all threads share.
            with self._budget.paused():
                self._refresher.wait()

        self._progress.show()
        if watch.is_hopeless and self._progress.runs_left:
            _log.warning(
                "The search stopped early, because its first %d runs all failed in the same way.",
                watch.failures,
            )

    def _prepare_refresh(self) -> Callable[[], None]:
        # The trials are made here, because the scores go on changing in this thread.
        return partial(self._refresh, self.plan.trials(only_ended=True))

    def _refresh(self, trials: list[FrozenTrial]) -> None:
        self._journal.extend(trials)
        self._refresh_views()
        for file in (*self._folder.views, self._folder.study_file):
            if file.exists():
                self._folder.upload(file)

    def _rounds_to_train(self) -> Iterator[Round]:
        """Yield the plan's rounds without the runs that the folder has, and no empty round."""
        for planned in self.plan.rounds():
            missing = {}
            for run, prune_below in planned.items():
                status = self.store.status(run)
                lacking = run.config.lacking(self._examples)
                if lacking and status is None:
                    self._on_record(self.store.add_skipped(run, lacking))
                # What a run was once skipped for may be back, such as a folder of photos.
                elif not lacking and status in (None, "skipped"):
                    self.store.reopen(run)
                    missing[run] = prune_below
            if missing:
                yield missing

    def _store(self, report: PackReport) -> list[Record]:
        records = []
        for result in report.ended:
            record = self.store.add_result(
                result,
                report.weights.get(result.run),
                report.started_at,
                report.environment,
                report.tracebacks.get(result.run),
            )
            self._on_record(record)
            records.append(record)
        for run, checkpoint in report.checkpoints.items():
            self.store.checkpoints.write(run, checkpoint)
        self._budget.save(every=_SAVE_BUDGET_SECONDS)
        return records

    def _announce_once(self, report: PackReport) -> None:
        device = report.environment.get("device")
        for sentence in (device and f"Training on {device}.", report.notice):
            if sentence and sentence not in self._announced:
                self._announced.add(sentence)
                _log.info("%s", sentence)


@contextmanager
def _this_process() -> Iterator[tuple[Machines, _StartWorkers]]:
    yield in_process.this_machine(), in_process.start_workers


@contextmanager
def _ray(meanwhile: Callable[[], object]) -> Iterator[tuple[Machines, _StartWorkers]]:
    # Ray takes seconds to import, which a search with nothing left to train is spared.
    from privtune.cluster.autoscaling import Cluster
    from privtune.cluster.session import ray_session

    with ray_session(), closing(Cluster()) as cluster:
        from privtune.search.execution.tune.workers import start_workers

        meanwhile()
        yield cluster, start_workers
