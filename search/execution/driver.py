"""Training the runs that a search still lacks, round after round."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from privtune.core.interrupts import deferred_interrupt
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.packing import CPU_FLOATS, plan_packs
from privtune.search.execution.dispatch import Dispatch
from privtune.search.execution.messages import PackReport, PackTask
from privtune.search.execution.preflight import largest_need
from privtune.search.execution.progress import Forecast, Progress
from privtune.search.execution.resources import Request, place_packs
from privtune.search.execution.shared_data import SharedData
from privtune.search.planning.plan import Plan, Round
from privtune.search.planning.time_budget import Clock
from privtune.search.spec.loading import Spec
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.runs import RunStore


class Driver:
    """One call's work on a search.

    Attributes:
        trained: how many runs it has trained.
    """

    def __init__(
        self,
        spec: Spec,
        examples: Examples,
        folder: SearchFolder,
        on_record: Callable[[Record], None],
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._spec, self._examples, self._folder = spec, examples, folder
        self._on_progress, self._synthetic = on_progress, folder.manifest().dataset["synthetic"]
        self._ledger, self._clock = RunStore(spec, folder, on_record), Clock(folder, spec.time)
        self._plan = Plan(spec, examples, folder, self._ledger.scores, self._clock)
        self._rounds = self._plan.rounds()
        self._open: Round = {}
        self._began = time.monotonic()
        self.trained = 0

    def run(self, request: Request, meanwhile: Callable[[], object]) -> None:
        """Train what is missing. `meanwhile` is called while the workers start."""
        self._advance()
        if not self._open or not self._clock.left:
            return
        self._show()

        # Ray takes seconds to import, which a search with nothing left to train is spared.
        from privtune.cluster.session import ray_session

        with ray_session() as nodes, deferred_interrupt() as stop:
            self._placement = place_packs(nodes, request, largest_need(self._spec, self._examples))
            dispatch = Dispatch(self, self._placement.actors)
            from privtune.search.execution.tuning import run_packs

            meanwhile()
            run_packs(
                dispatch,
                SharedData.of(
                    self._examples, self._spec.folds, self._open, self._placement.gpus > 0
                ),
                self._placement,
                lambda: stop.is_set() or not self._clock.left,
            )
            self._clock.save()

    def write_study(self) -> None:
        self._plan.study.write(self._folder.study_file, self._plan.proposals)

    def next_packs(self) -> list[list[Run]]:
        if not self._open:
            self._advance()
            self._show()
        return self._packs(self._open, self._placement.actors)

    def repack(self, runs: Iterable[Run]) -> list[list[Run]]:
        return self._packs(runs, 1)

    def order(self, pack: list[Run]) -> PackTask:
        resumed = pack if self._ledger.epochs_saved(pack[0]) else []
        checkpoints = {run: self._ledger.checkpoint(run).read_bytes() for run in resumed}
        return PackTask(pack, {run: self._open[run] for run in pack}, checkpoints)

    def take(self, report: PackReport) -> None:
        self._ledger.take(report)
        for result in report.ended:
            self._ended(result.run, result.epochs)
        for run, (epochs, left) in report.running.items():
            self._forecast.advance(run, epochs, left)
        self._clock.save(every=2)
        self._show()

    def fail(self, run: Run, error: str) -> None:
        self._ledger.store(run, "failed", error=error)
        self._ended(run, 0)

    def _ended(self, run: Run, epochs: int) -> None:
        del self._open[run]
        self._forecast.advance(run, epochs, 0)
        self.trained += 1

    def _advance(self) -> None:
        """Go on to the next round that has runs to train, if there is one."""
        for wanted in self._rounds:
            for run, bar in wanted.items():
                status = self._ledger.status(run)
                lacking = run.config.features().lacking(self._examples)
                if lacking and not status:
                    self._ledger.store(run, "skipped", error=lacking)
                # What a run was skipped for may be back, such as a folder of photos.
                elif not lacking and status in (None, "skipped"):
                    self._open[run] = bar
                    self._ledger.reopen(run)
            if self._open:
                self._forecast = Forecast(
                    {r: r.config.size(self._examples).cost for r in self._open}
                )
                return

    def _packs(self, runs: Iterable[Run], workers: int) -> list[list[Run]]:
        """The members of a pack are at one epoch. Those that are furthest on go first."""
        by_epoch = defaultdict(list)
        for run in runs:
            by_epoch[self._ledger.epochs_saved(run)].append(run)
        floats = math.inf if self._placement.gpus else CPU_FLOATS  # only a worker knows its GPU
        groups = (by_epoch[epoch] for epoch in sorted(by_epoch, reverse=True))
        return [
            pack for group in groups for pack in plan_packs(group, self._examples, workers, floats)
        ]

    def _show(self) -> None:
        fraction, seconds_left = self._forecast.estimate()
        done, to_come = len(self._ledger.scores.statuses), self._plan.to_come
        if to_come or self._spec.time:  # later rounds are taken to cost what the earlier ones did
            spent, runs_left = time.monotonic() - self._began, len(self._open) + to_come
            guess = spent / self.trained * runs_left if self.trained else None
            if self._spec.time:
                if self._spec.space.sampled and not self._spec.trials:  # only the clock ends it
                    guess = self._clock.left
                elif guess:
                    guess = min(guess, self._clock.left)
            fraction, seconds_left = 0 if guess is None else spent / (spent + guess), guess
        leader = self._ledger.scores.leader
        self._on_progress(
            Progress(
                runs_done=done,
                runs_total=done + len(self._open) + to_come,
                fraction=fraction,
                seconds_left=seconds_left,
                best=leader.name if leader else None,
                best_mean=leader.mean if leader else None,
                best_seeds=leader.seeds if leader else 0,
                objective=self._spec.objective,
                synthetic=self._synthetic,
            )
        )
