"""A cluster and its services as real processes, in network namespaces that lead nowhere.

The laptop, the head and the servers share one network. Each worker has its own. No node sees the
laptop's files or another node's.
"""

import ctypes
import json
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests

from support import ROOT, program, require, wait_until

HEAD = "192.0.2.1"
JOBS, MLFLOW, S3 = (f"http://127.0.0.1:{port}" for port in (8265, 5000, 8333))
_CLONE_NEWNET = 0x40000000
_NETWORK_CALLS = ("bind", "connect", "sendto", "sendmsg", "sendmmsg")
_TRACED_CALL = re.compile(rf"\b({'|'.join(_NETWORK_CALLS)})\(")
_TRACED_ADDRESS = re.compile(r'htons\((\d+)\)[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


@contextmanager
def own_network():
    """Move this thread, and all that it starts, into a namespace with loopback alone.

    Inside the block, use Ray only from other processes. gRPC's threads stay in the namespace where
    they were first started, and a Ray in any other one then hangs.
    """
    ip = program("ip")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        require(libc.unshare(_CLONE_NEWNET) == 0, "the right to make namespaces")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


def tracer(file):
    """Return the start of a command that records the network calls of the rest in `file`."""
    options = ["-f", "-qq", "--seccomp-bpf", "-e", "signal=none", "-o", file]
    return [program("strace"), *options, "-e", f"trace={','.join(_NETWORK_CALLS)}"]


def traced_addresses(file):
    """Return each (call, address, port) that `tracer` has recorded."""
    found = set()
    for line in Path(file).read_text(errors="replace").splitlines():
        if call := _TRACED_CALL.search(line):
            found |= {(call[1], host, int(port)) for port, host in _TRACED_ADDRESS.findall(line)}
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def network_script(address):
    """Return the shell lines with which a machine waits for `Lab.plug_in` and takes `address`."""
    return f"""
        until ip link set eth0 up 2>/dev/null; do sleep 0.1; done
        ip link set lo up; ip address add {address}/24 dev eth0
    """


class Lab:
    """A Ray head, its workers, MLflow, PostgreSQL and S3. Start it with `running_lab`."""

    def __init__(self, folder, hidden):
        self.folder = folder
        self._hidden = hidden
        self.processes = {}

        names = ("RAY_AUTH_TOKEN", "MLFLOW_TRACKING_PASSWORD", "AWS_SECRET_ACCESS_KEY")
        self.secrets = {name: secrets.token_hex(16) for name in (*names, "PGPASSWORD")}
        self.variables = {name: self.secrets[name] for name in names} | {
            "MLFLOW_TRACKING_URI": MLFLOW,
            "MLFLOW_TRACKING_USERNAME": "admin",
            "AWS_ENDPOINT_URL": S3,
            "AWS_ACCESS_KEY_ID": "lab",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "*",
        }

    def start(self, name, command, variables=(), namespaces=()):
        """Start a command in a PID namespace of its own, so that `kill` leaves nothing of it."""
        unshare = [program("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc"]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = psutil.Popen(
                [*unshare, *namespaces, *map(str, command)],
                env={"PATH": path, "LANG": "C.UTF-8", **dict(variables)},
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )

    def kill(self, name):
        process = self.processes.pop(name)
        if process.poll() is not None:
            return

        # When the first process of a PID namespace dies, the kernel ends all the others.
        for first_process in process.children() or [process]:
            with suppress(psutil.NoSuchProcess):
                first_process.kill()
        process.wait(30)

    def wait(self, name, condition):
        """Wait until `condition` holds. Fail with the log of process `name` if that ends."""

        def ready():
            assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
            with suppress(requests.RequestException):
                return condition()

        wait_until(ready, 180)

    def start_database(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        require(installed, "Debian's postgresql")
        tools = installed[-1].parent
        data = self.folder / "database"
        data.mkdir()
        shutil.chown(data, "postgres")
        script = f"""
            {tools}/initdb -D {data} -U mlflow -A scram-sha-256 --pwfile {data}.password --no-sync
            exec {tools}/postgres -D {data} -k '' -h 127.0.0.1
        """
        Path(f"{data}.password").write_text(self.secrets["PGPASSWORD"])
        as_postgres = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--clear-groups"]
        # A change of user undoes --kill-child, so a shell that stays root is the first process.
        self.start("database", ["sh", "-c", '"$@"; :', "-", *as_postgres, "sh", "-ec", script])

    def start_mlflow(self, workers=1):
        variables = {
            "PGPASSWORD": self.secrets["PGPASSWORD"],
            "PGDATABASE": "postgres",
            "MLFLOW_AUTH_ADMIN_PASSWORD": self.secrets["MLFLOW_TRACKING_PASSWORD"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
            "MLFLOW_ARTIFACTS_DESTINATION": str(self.folder / "artifacts"),
            "MLFLOW_WORKERS": str(workers),
            "TMPDIR": str(self.folder),
        }
        self.wait("database", lambda: listens(5432))
        self.start("mlflow", [ROOT / "mlflow/serve.sh"], variables)

    def wait_for_mlflow(self):
        self.wait("mlflow", lambda: requests.get(f"{MLFLOW}/health", timeout=5).ok)

    def start_storage(self):
        key = {"accessKey": "lab", "secretKey": self.secrets["AWS_SECRET_ACCESS_KEY"]}
        user = {"name": "lab", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        (self.folder / "s3").mkdir()
        options = "-dir=s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -volume.max=50"
        options += " -master.volumeSizeLimitMB=64"
        # Its parts talk through sockets with fixed names in /tmp, which two labs must not share.
        # The program is opened first, because it may lie in /tmp itself.
        script = 'exec 9<"$0"; mount --bind . /tmp; cd /tmp; exec /proc/self/fd/9 "$@"'
        self.start("s3", ["sh", "-ec", script, program("weed"), "server", *options.split()])

    def make_bucket(self, name):
        import boto3
        from botocore.exceptions import ClientError

        def made():
            with suppress(ClientError):
                return boto3.Session().client("s3").create_bucket(Bucket=name)

        self.wait("s3", lambda: listens(8333) and made())

    def make_bridge(self):
        """Give this network the address `HEAD`, on a bridge to which `plug_in` adds machines."""
        bridge = f"link add lab type bridge\naddress add {HEAD}/24 dev lab\nlink set lab up\n"
        subprocess.run(["ip", "-batch", "-"], input=bridge, text=True, check=True)

    def plug_in(self, name):
        """Connect the network namespace of process `name`, which runs `network_script`."""
        self.wait(name, self.processes[name].children)
        peer = f"peer name eth0 netns {self.processes[name].pid}"
        links = f"link add {name} type veth {peer}\nlink set {name} master lab up\n"
        subprocess.run(["ip", "-batch", "-"], input=links, text=True, check=True)

    def start_head(self):
        self.make_bridge()
        variables = self.variables | {
            "PRIVTUNE_CHECKPOINT_SECONDS": "0",
            "RAY_health_check_period_ms": "1000",  # Ray then notices a lost node sooner.
        }
        options = ["--num-cpus=0", f"--temp-dir={self.folder}/ray"]
        self._start_node("head", "", ["head", f"--node-ip-address={HEAD}", *options], variables)

    def start_worker(self, number):
        name = f"worker{number}"
        address = f"192.0.2.{10 + number}"
        options = [HEAD, f"--node-ip-address={address}", "--num-cpus=1"]
        variables = {"RAY_AUTH_TOKEN": self.secrets["RAY_AUTH_TOKEN"]}
        self._start_node(name, network_script(address), options, variables, ["--net"])
        self.plug_in(name)

    def _start_node(self, name, network, options, variables, namespaces=()):
        # An empty file system over each folder hides the laptop's and the other nodes' files.
        private = [self.folder, self._hidden]
        script = "".join(f"mount -t tmpfs none {shlex.quote(str(path))}\n" for path in private)
        script += f'cd {self.folder}\n{network}\n"$@"; :'
        command = ["sh", "-ec", script, "-", ROOT / "cluster/node.sh", *options]
        folders = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        self.start(
            name, [*command, "--object-store-memory=200000000"], variables | folders, namespaces
        )

    def count_live_nodes(self):
        token = {"Authorization": f"Bearer {self.secrets['RAY_AUTH_TOKEN']}"}
        answer = requests.get(f"{JOBS}/api/v0/nodes", headers=token, timeout=10).json()
        return sum(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"])

    def on_head(self, path):
        """Return where this process finds a path of the head."""
        return Path(f"/proc/{self.processes['head'].children()[0].pid}/root{path}")


@contextmanager
def empty_lab(hidden=None):
    """Yield a `Lab` in which nothing runs yet. All that is started in it ends with the block."""
    with ExitStack() as stack:
        stack.enter_context(own_network())
        # The path is short because Ray keeps sockets in it, whose paths hold 107 bytes.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab", dir="/tmp")))
        folder.chmod(0o755)
        # A head whose HOME holds this file does not ask for a cloud provider's metadata.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        lab = Lab(folder, hidden)
        stack.callback(lambda: [lab.kill(name) for name in list(lab.processes)])
        yield lab


@contextmanager
def running_lab(hidden):
    """Yield a `Lab`, with the variables set that reach it. Its nodes do not see `hidden`."""
    with empty_lab(hidden) as lab, pytest.MonkeyPatch.context() as patch:
        for name, value in lab.variables.items():
            patch.setenv(name, value)
        lab.start_database()
        lab.start_storage()
        lab.start_head()
        lab.start_mlflow()
        lab.wait("head", lambda: listens(8265))
        for number in (1, 2):
            lab.start_worker(number)
        lab.make_bucket("bucket")
        lab.wait("head", lambda: lab.count_live_nodes() == 3)
        lab.wait_for_mlflow()
        yield lab
