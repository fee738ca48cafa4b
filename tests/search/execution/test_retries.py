"""Which deaths of a worker count against a run."""

import pytest
import ray

from privtune.core import PrivtuneError
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.search.execution.messages import PackReport, WorkerLost
from privtune.search.execution.retries import MAX_DEATHS, Attempt, RetryPolicy

pytestmark = pytest.mark.usefixtures("ray_cluster")
CPUS = 2
RUNS = [Run(MLP(), seed) for seed in range(4)]
LOSS = WorkerLost("killed", details="")
LOST_NODE = "ab" * 28


@pytest.fixture
def node():
    return ray.get_runtime_context().get_node_id()


def die(policy, runs, node, at_epoch):
    attempt = Attempt(runs)
    running = dict.fromkeys(runs, (at_epoch, 10))
    policy.observe(attempt, PackReport(0, {}, node, running=running))
    return policy.after_loss(attempt, LOSS, workers=1)


def test_deaths_with_progress_between_them_never_fail_a_run(node):
    policy = RetryPolicy()
    for epoch in range(1, 20):
        assert die(policy, RUNS[:1], node, epoch).retry == [RUNS[:1]]


def test_a_run_that_always_dies_in_the_same_epoch_fails(node):
    policy = RetryPolicy()
    decisions = [die(policy, RUNS[:1], node, at_epoch=5) for _ in range(1 + MAX_DEATHS)]
    assert [bool(decision.failed) for decision in decisions] == [False] * MAX_DEATHS + [True]
    assert decisions[-1].failed == {RUNS[0]: "its worker died 3 times with no progress: killed"}


def test_progress_wipes_out_the_earlier_deaths(node):
    policy = RetryPolicy()
    for epoch in (0, 0, 1, 1, 1, 2, 2, 2):
        assert not die(policy, RUNS[:1], node, epoch).failed


def test_the_loss_of_a_node_never_counts():
    policy = RetryPolicy()
    for _ in range(3 * MAX_DEATHS):
        assert die(policy, RUNS[:1], LOST_NODE, at_epoch=0).retry == [RUNS[:1]]


def test_a_pack_that_keeps_dying_is_halved(node):
    policy = RetryPolicy()
    assert die(policy, RUNS, node, at_epoch=0).retry == [RUNS]
    assert die(policy, RUNS, node, at_epoch=0).retry == [RUNS[:2], RUNS[2:]]


def test_a_run_that_was_interrupted_gets_more_frequent_checkpoints(node):
    policy = RetryPolicy()
    die(policy, RUNS[:1], node, at_epoch=1)
    assert [policy.checkpoint_seconds([run]) for run in RUNS[:2]] == [15, 60]


def test_workers_that_never_start_stop_the_search_and_fail_no_run():
    policy = RetryPolicy()
    for _ in range(MAX_DEATHS):
        assert policy.after_loss(Attempt(RUNS), LOSS, workers=1).retry == [RUNS]
    with pytest.raises(PrivtuneError, match="Workers keep failing as they start: killed"):
        policy.after_loss(Attempt(RUNS), LOSS, workers=1)
