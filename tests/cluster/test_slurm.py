"""cluster/slurm.sh on two nodes of a real Slurm."""

import re
import time
from pathlib import Path

import pytest

from privtune.features import save_dataset
from privtune.models.training.checkpoint import epoch_of

from batch_support import long_folder, write_stray_scripts
from fault_support import (
    DATA,
    assert_whole,
    count_halted_nodes,
    write_held_search,
    write_slow_search,
)
from slurm_support import NODES, running_slurm
from support import ROOT, wait_until

pytestmark = pytest.mark.system

UNDER_WAY = ("PENDING", "RUNNING", "COMPLETING")


@pytest.fixture(scope="module")
def slurm():
    with running_slurm() as slurm:
        yield slurm


def submit(slurm, **variables):
    """Submit the search in spec.yaml, with one worker to a node, and return the job's id."""
    save_dataset(DATA, "data")
    sbatch = ["sbatch", "--parsable", "--cpus-per-task=2", "--output=job.log"]
    command = ["run", "spec.yaml", "--data=data", "--out=out", "--cpus-per-pack=2"]
    return slurm.call(*sbatch, ROOT / "cluster/slurm.sh", *command, **variables)


def wait_in_job(slurm, id_, condition):
    def holds():
        time.sleep(0.25)
        assert slurm.job(id_)["JobState"] in UNDER_WAY, Path("job.log").read_text()
        return condition()

    wait_until(holds, 300)


def assert_job_ends_well(slurm, id_):
    def has_ended():
        time.sleep(0.5)
        return slurm.job(id_)["JobState"] not in UNDER_WAY

    def ray_processes():
        commands = [" ".join(words) for node in NODES for words in slurm.commands_on(node)]
        return [command for command in commands if "ray" in command]

    wait_until(has_ended, 300)
    assert slurm.job(id_)["JobState"] == "COMPLETED", Path("job.log").read_text()
    wait_until(lambda: not ray_processes(), 30)


def test_a_search_ends_in_one_job_beside_stray_scripts_and_under_a_long_tmpdir(slurm):
    write_slow_search("slurm", epochs=2, seeds=1)
    witness, scratch = write_stray_scripts(), long_folder()
    id_ = submit(slurm, TMPDIR=str(scratch))

    assert_job_ends_well(slurm, id_)
    assert_whole("out", {})
    assert not witness.exists(), witness.read_text()
    for node in NODES:
        assert list(scratch.glob(f"ray-{id_}-{node}/ray/session_2*/logs/raylet.out"))


def test_a_requeued_search_goes_on_from_where_it_was(slurm):
    def latest_epoch():
        return max(map(epoch_of, Path("out").glob("checkpoints/*.safetensors")), default=0)

    write_held_search("requeued")
    Path("hold").touch()
    id_ = submit(slurm, TMPDIR=str(long_folder()), PRIVTUNE_CHECKPOINT_SECONDS="0")
    wait_in_job(slurm, id_, lambda: count_halted_nodes() == len(NODES) and latest_epoch() >= 5)
    steps = slurm.call("scontrol", "show", "step", id_)
    assert re.findall(rf"StepId={id_}\.\d.*?CPUs=(\d+)", steps, re.DOTALL) == ["2", "2"]

    slurm.call("scontrol", "requeue", id_)
    wait_in_job(slurm, id_, lambda: slurm.job(id_)["JobState"] == "PENDING")
    assert latest_epoch() < 10
    # A run that started again would halt where it did the first time.
    wait_in_job(slurm, id_, lambda: latest_epoch() >= 10)
    Path("hold").unlink()

    assert_job_ends_well(slurm, id_)
    assert slurm.job(id_)["Restarts"] == "1"
    assert_whole("out", {})
    assert Path("job.log").read_text().count("Local node IP") == 4, "the first log was not kept"
