"""cluster/node.sh as a head that declares a GPU and has none, and `doctor` on that cluster."""

import socket
from pathlib import Path

import psutil
import pytest
import torch

from privtune import search

from batch_support import long_folder, write_stray_scripts
from lab import HEAD, JOBS, empty_lab, listens
from support import ROOT

pytestmark = pytest.mark.system


def findings(**options):
    return {check.subject: (check.state, check.finding) for check in search.doctor(**options)}


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
@pytest.mark.usefixtures("no_tracking")
def test_a_node_is_examined_by_doctor_and_leaves_nothing_when_it_is_stopped(monkeypatch):
    with empty_lab() as lab:
        lab.make_bridge()
        witness, status = write_stray_scripts(lab.folder), Path("status").absolute()
        token = lab.secrets["RAY_AUTH_TOKEN"]
        variables = {"RAY_AUTH_TOKEN": token, "HOME": str(lab.folder), "TMPDIR": str(long_folder())}
        # The shell outlives the node. The end of its PID namespace would hide what the node left.
        shell = ["sh", "-c", f'"$@"; echo $? >{status}; exec sleep infinity', "-"]
        options = [f"--node-ip-address={HEAD}", "--num-cpus=0", "--num-gpus=1"]
        lab.start("head", [*shell, ROOT / "cluster/node.sh", "head", *options], variables)
        log = lab.folder / "head.log"
        lab.wait("head", lambda: status.exists() or "Ray runtime started" in log.read_text())
        assert listens(8265), log.read_text()
        commands = [" ".join(p.cmdline()) for p in lab.processes["head"].children(recursive=True)]
        assert not [command for command in commands if "ray.util.client.server" in command]

        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        found = findings(address=JOBS)
        assert found["Ray"][0] == "note", found
        assert "no worker node at present" in found["Ray"][1]
        state, finding = found["GPUs"]
        assert state == "problem"
        assert f"Node {socket.gethostname()} has a GPU that torch" in finding
        assert not witness.exists(), witness.read_text()

        (first_process,) = lab.processes["head"].children()
        (node,) = first_process.children()
        assert len(node.children(recursive=True)) > 5
        node.terminate()
        lab.wait("head", lambda: status.exists() and status.read_text())
        assert status.read_text() == "0\n"
        left = first_process.children(recursive=True)
        assert [p.cmdline() for p in left if p.status() != psutil.STATUS_ZOMBIE] == []
