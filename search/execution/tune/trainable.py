"""The Ray Tune trial: a worker that trains one pack after another."""

import gc
import time
from typing import Any

import ray
from ray import tune

from privtune.search.execution.messages import PackTask
from privtune.search.execution.pack_worker import PackWorker

_IDLE_STEP_SECONDS = 0.1


class IdleTooLongError(Exception):
    """Ends an idle worker. Tune keeps the worker of a trial that ends well, and so its node."""


class PackTrainable(tune.Trainable):
    """A `PackWorker` in a process of Ray. Each `step` returns a `PackReport`.

    After its pack a trial idles until the driver ends it, because Tune would otherwise let the
    worker go between two rounds.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        task: PackTask | None = config.get("pack")
        return None if task is None else tune.PlacementGroupFactory([task.size.bundle])

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._idle_seconds: float = shared["idle_seconds"]
        # Tune reuses a worker only for packs of the same size.
        node_id = ray.get_runtime_context().get_node_id()
        self._worker = PackWorker(shared["data"], config["pack"].size.gpus, node_id)
        # The garbage collector would otherwise walk through all of torch, again and again.
        gc.freeze()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._worker.begin(new_config["pack"])
        self._worked_at = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        is_idle = self._worker.task is None
        report = self._worker.step()
        if not is_idle:
            self._worked_at = time.monotonic()
        elif time.monotonic() - self._worked_at > self._idle_seconds:
            raise IdleTooLongError
        else:
            time.sleep(_IDLE_STEP_SECONDS)
        return {"report": report}
