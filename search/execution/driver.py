"""The loop of a search: take a round from the plan, train it, and store what comes back."""

import itertools
from collections.abc import Callable, Iterator

from privtune.core.interrupts import deferred_interrupt
from privtune.models.inputs.examples import Examples
from privtune.search.execution.messages import PackReport
from privtune.search.execution.preflight import largest_model
from privtune.search.execution.progress import Progress, ProgressMeter
from privtune.search.execution.resources import Request, place_packs
from privtune.search.execution.shared_data import SharedData
from privtune.search.planning.plan import Plan, Round
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.definition import Spec
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.runs import RunStore

_SAVE_BUDGET_SECONDS = 2


class Driver:
    """Trains the runs that a search folder lacks.

    Args:
        on_record: called with each run once it is stored.
    """

    def __init__(
        self,
        spec: Spec,
        examples: Examples,
        folder: SearchFolder,
        on_record: Callable[[Record], None],
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        self._spec = spec
        self._examples = examples
        self._on_record = on_record
        self._budget = TimeBudget(folder, spec.time)
        self.store = RunStore(spec, folder)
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
        if first_round is None or not self._budget.left:
            return
        self._progress.begin_round(first_round)

        # Ray takes seconds to import, which a search with nothing left to train is spared.
        from privtune.cluster.session import ray_session

        with ray_session() as nodes, deferred_interrupt() as interrupted:
            from privtune.search.execution.executor import Executor
            from privtune.search.execution.workers import start_workers

            def should_stop() -> bool:
                return interrupted.is_set() or not self._budget.left

            placement = place_packs(nodes, request, largest_model(self._spec, self._examples))
            meanwhile()
            data = SharedData.of(self._examples, self._spec.folds, first_round, placement.gpus > 0)

            with start_workers(data, placement) as workers:
                executor = Executor(workers, placement, self._examples, self.store.checkpoints)
                for round_ in itertools.chain([first_round], rounds):
                    self._progress.begin_round(round_)
                    for report in executor.train(round_, should_stop):
                        self._store(report)
                        self._progress.advance(report)
                    if should_stop():
                        break
                self._progress.show()
            self._budget.save()

    def _rounds_to_train(self) -> Iterator[Round]:
        """Yield the plan's rounds without the runs that the folder has, and no empty round."""
        for planned in self.plan.rounds():
            missing = {}
            for run, prune_below in planned.items():
                status = self.store.status(run)
                lacking = run.config.features().lacking(self._examples)
                if lacking and status is None:
                    self._on_record(self.store.add_skipped(run, lacking))
                # What a run was once skipped for may be back, such as a folder of photos.
                elif not lacking and status in (None, "skipped"):
                    self.store.reopen(run)
                    missing[run] = prune_below
            if missing:
                yield missing

    def _store(self, report: PackReport) -> None:
        for result in report.ended:
            weights = report.weights.get(result.run)
            record = self.store.add_result(result, weights, report.started_at, report.environment)
            self._on_record(record)
        for run, checkpoint in report.checkpoints.items():
            self.store.checkpoints.write(run, checkpoint)
        self._budget.save(every=_SAVE_BUDGET_SECONDS)
