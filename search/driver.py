"""Training the runs that a search still lacks, and recording each as it ends."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from privtune.core.errors import PrivtuneError
from privtune.core.interrupts import deferred_interrupt
from privtune.models.config import Run
from privtune.models.examples import Examples
from privtune.models.packing import plan_packs
from privtune.search.folder import SearchFolder
from privtune.search.preflight import check_memory, largest_need
from privtune.search.progress import Forecast, Progress
from privtune.search.records import Record, Status, run_id
from privtune.search.space import config_id
from privtune.search.spec import Spec
from privtune.search.study import Study

if TYPE_CHECKING:
    from privtune.search.trainable import PackReport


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
        self._on_record, self._on_progress = on_record, on_progress
        self._synthetic = folder.manifest().dataset["synthetic"]
        self._study = Study(spec)
        self._done = self.trained = 0

    def run(self, workers: int | None) -> None:
        """Train what is missing, with at most `workers` packs at a time."""
        runs = self._missing()
        if not runs:
            return
        self._forecast = Forecast({run: run.config.size(self._examples).cost for run in runs})
        self._show()

        # Ray takes seconds to import, which a search with nothing left to train is spared.
        from privtune.cluster.session import ray_session
        from privtune.search.tuning import run_packs

        with ray_session() as cluster, deferred_interrupt() as stop:
            slots = min(cluster.gpus or cluster.cpus, cluster.cpus)
            if not slots:
                raise PrivtuneError("The Ray cluster has no CPU for a worker.")
            slots, gpu = min(slots, workers or slots), cluster.gpus > 0
            if not gpu:
                need = largest_need(self._spec, self._examples)
                check_memory(need, max(cluster.memory), "the cluster's largest node")
                slots = min(slots, sum(int(node // max(1, need[0])) for node in cluster.memory))
            packs = plan_packs(runs, self._examples, slots, gpu)
            run_packs(
                packs, self._examples, workers=slots, gpu=gpu, on_report=self._take, stop=stop
            )

    def _missing(self) -> list[Run]:
        stored, missing = self._folder.records(), []
        for id_, config in self._study.ask():
            lacking = config.features().lacking(self._examples)
            for run in (Run(config, seed, repeat=repeat) for seed, repeat in self._spec.draws):
                record = stored.get(run_id(id_, run.seed, run.fold, run.repeat))
                # What a run was skipped for may be back, such as a folder of photos.
                if record and (lacking or record.status != "skipped"):
                    self._count(record)
                elif lacking:
                    self._store(run, "skipped", {}, started_at=time.time(), error=lacking)
                else:
                    missing.append(run)
        return missing

    def _take(self, report: "PackReport") -> None:
        for result in report.ended:
            self._store(
                result.run,
                "failed" if result.error else "finished",
                result.curves,
                started_at=report.started_at,
                environment=report.environment,
                error=result.error,
                epochs=result.epochs,
                best_epoch=result.best_epoch,
                parameters=result.parameters,
                val=result.val,
                test=result.test,
                chosen=result.chosen,
            )
            self._forecast.advance(result.run, result.epochs, 0)
            self.trained += 1
        for run, (epochs, left) in report.running.items():
            self._forecast.advance(run, epochs, left)
        self._show()

    def _store(
        self, run: Run, status: Status, curves: dict[str, list[float]], **outcome: Any
    ) -> None:
        record = Record(
            config_id=config_id(run.config),
            name=self._spec.space.name_of(run.config),
            config=run.config.values(),
            seed=run.seed,
            fold=run.fold,
            repeat=run.repeat,
            status=status,
            finished_at=time.time(),
            **outcome,
        )
        self._folder.add(record, curves)
        self._count(record)
        self._on_record(record)

    def _count(self, record: Record) -> None:
        self._done += 1
        self._study.tell(record)

    def _show(self) -> None:
        fraction, seconds_left = self._forecast.estimate()
        leader = self._study.leader
        self._on_progress(
            Progress(
                runs_done=self._done,
                runs_total=len(self._spec.space.configs) * len(self._spec.draws),
                fraction=fraction,
                seconds_left=seconds_left,
                best=leader.name if leader else None,
                best_mean=leader.mean if leader else None,
                best_seeds=leader.seeds if leader else 0,
                objective=self._spec.objective,
                synthetic=self._synthetic,
            )
        )
