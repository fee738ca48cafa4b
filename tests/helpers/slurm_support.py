"""A real Slurm with two nodes, each with a network, a host name and processes of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from lab import HEAD, empty_lab, network_script
from support import program

NODES = {"node1": "192.0.2.11", "node2": "192.0.2.12"}
# A requeued job waits for its credential to expire, by default for two minutes.
_CONFIGURATION = """
ClusterName=lab
SlurmctldHost=controller({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MessageTimeout=30
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
{nodes}
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""


class Slurm:
    """The client's side. Start it with `running_slurm`."""

    def __init__(self, lab):
        self._lab = lab
        self.variables = {"SLURM_CONF": str(lab.folder / "slurm.conf")}

    def call(self, *command, **variables):
        """Run a command of Slurm's, and return its output. A job inherits `variables`."""
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        own = {"PATH": path, "HOME": str(self._lab.folder)}
        environment = os.environ | self.variables | own | variables
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def job(self, id_):
        """Return a job's fields, such as `JobState`."""
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", id_)))

    def commands_on(self, node):
        """Return the command line of each process that runs on a node."""
        processes = self._lab.processes[node].children(recursive=True)
        return [process.as_dict(["cmdline"])["cmdline"] or [] for process in processes]


@contextmanager
def running_slurm():
    """Yield a `Slurm` whose nodes have two CPUs each, and a GPU that exists only for Slurm."""
    munged, slurmctld, slurmd = map(program, ("munged", "slurmctld", "slurmd"))
    with empty_lab() as lab:
        folder, slurm = lab.folder, Slurm(lab)
        _write_configuration(folder)
        lab.make_bridge()

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        lab.start("munge", [munged, "--foreground", f"--socket={folder}/munge.socket", *files])
        lab.wait("munge", (folder / "munge.socket").exists)

        def start(name, daemon, network, namespaces):
            # The shell stays as the first process, which collects those that lose their parent.
            script = f'hostname {name}; mount --bind hosts /etc/hosts\n{network}\n"$@"; :'
            command = ["sh", "-ec", script, "-", daemon, "-D"]
            lab.start(name, command, slurm.variables, ["--uts", *namespaces])

        start("controller", slurmctld, "", [])
        for name, address in NODES.items():
            start(name, slurmd, network_script(address), ["--net"])
            lab.plug_in(name)
        for name in NODES:
            state = ("sinfo", "--noheader", "--format=%T", f"--nodes={name}")
            lab.wait(name, lambda state=state: slurm.call(*state) == "idle")
        yield slurm


def _write_configuration(folder):
    nodes = [f"NodeName={name} NodeAddr={at} CPUs=2 Gres=gpu:1" for name, at in NODES.items()]
    text = _CONFIGURATION.format(controller=HEAD, folder=folder, nodes="\n".join(nodes))
    (folder / "slurm.conf").write_text(text)
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")

    hosts = {"localhost": "127.0.0.1", "controller": HEAD, **NODES}
    (folder / "hosts").write_text("".join(f"{at} {name}\n" for name, at in hosts.items()))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
