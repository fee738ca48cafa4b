"""The trainer on every core of this machine at once, as a peer for a GPU. It needs no Ray."""

import dataclasses
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import train

_worker = {}


def start_worker(examples, run, all_ready):
    _worker.update(examples=examples, all_ready=all_ready)
    train(
        [dataclasses.replace(run, config=dataclasses.replace(run.config, max_epochs=1))], examples
    )


def wait_for_the_others(_):
    _worker["all_ready"].wait()


def train_pack(pack):
    results = train(pack, _worker["examples"])
    return [(result.epochs, result.test.balanced_accuracy) for result in results]


def train_on_all_cores(runs, examples):
    """Return the seconds, epochs and test scores. Time starts once all workers have compiled."""
    cores = len(os.sched_getaffinity(0))
    context = multiprocessing.get_context("spawn")
    arguments = examples, runs[0], context.Barrier(cores)
    with ProcessPoolExecutor(cores, context, start_worker, arguments) as pool:
        list(pool.map(wait_for_the_others, range(cores)))
        started = time.perf_counter()
        packs = list(pool.map(train_pack, plan_packs(runs, examples, cores)))
        seconds = time.perf_counter() - started
    epochs, scores = zip(*(outcome for pack in packs for outcome in pack), strict=True)
    return seconds, sum(epochs), list(scores)
