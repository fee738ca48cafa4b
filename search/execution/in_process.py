"""The calling process as a search's only worker. Nothing here imports Ray."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits

from privtune.cluster.capacity import Machines, Node
from privtune.cluster.machine.compiler import torch_variables
from privtune.cluster.machine.limits import allowed_cpus, allowed_memory
from privtune.cluster.worker_size import WorkerSize
from privtune.core.environment import environment
from privtune.core.errors import PrivtuneError
from privtune.core.interrupts import prompt_interrupt
from privtune.search.execution.messages import Event, PackReport, PackTask, Workers
from privtune.search.execution.pack_worker import PackWorker
from privtune.search.execution.shared_data import SharedData


def this_machine() -> Machines:
    return Machines([Node(allowed_cpus(), torch.cuda.device_count(), allowed_memory())])


class _ThisProcess(Workers):
    """Holds one pack at a time, and trains it while the driver asks for the next event."""

    def __init__(self, data: SharedData, sizes: Iterable[WorkerSize]) -> None:
        self._workers = {size: PackWorker(data, size.gpus, "this process") for size in sizes}

    def set_limits(self, limits: Mapping[WorkerSize, int]) -> None:
        """Do nothing: there is always one worker."""

    def tasks_waiting(self, size: WorkerSize) -> int:
        return sum(worker.task is not None for worker in self._workers.values())

    def submit(self, task: PackTask) -> None:
        self._workers[task.size].begin(task)

    def next_event(self) -> Event | None:
        for worker in self._workers.values():
            if task := worker.task:
                return task, _step(worker)
        return None

    def stop(self) -> list[PackReport]:
        for worker in self._workers.values():
            worker.begin(None)
        return []


def _step(worker: PackWorker) -> PackReport:
    try:
        # Ctrl-C should not wait for the end of a long epoch.
        with prompt_interrupt():
            return worker.step()
    except torch.AcceleratorError as error:
        raise PrivtuneError(
            f"This process has lost its GPU: {str(error).splitlines()[0]}. Finished runs are "
            "kept. Start it again with --workers 1, which replaces such a worker and finds the "
            "run at fault."
        ) from error


@contextmanager
def start_workers(data: SharedData, sizes: Iterable[WorkerSize]) -> Iterator[Workers]:
    """Let this process train for the length of the block."""
    sizes = list(sizes)
    with ExitStack() as stack:
        if any(size.gpus for size in sizes):
            stack.enter_context(environment(**torch_variables()))
            stack.callback(torch.cuda.empty_cache)
        stack.enter_context(_settings_of_a_new_worker())
        workers = _ThisProcess(data, sizes)
        stack.callback(workers.stop)
        yield workers


@contextmanager
def _settings_of_a_new_worker() -> Iterator[None]:
    """Give torch the settings that it has on Ray, and with them the same numbers.

    The caller gets its own back, whatever the trainer or a user's model has done to them.
    """
    flushes_denormals = sys.float_info.min / 2 == 0  # torch has no way to ask
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_flush_denormal, flushes_denormals)
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        torch.set_flush_denormal(False)
        if torch.get_default_device().type != "cpu":  # A default device slows every operator.
            stack.enter_context(torch.device("cpu"))
        with (
            threadpool_limits(1),
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
