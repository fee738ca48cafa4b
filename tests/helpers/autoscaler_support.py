"""A Ray head with no CPU, whose real autoscaler starts up to two nodes as local processes.

Ray's own `AutoscalingCluster` does not serve, because it ends every Ray on the machine. This one
lives in a network and a PID namespace of its own.
"""

import os
import secrets
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml
from ray.autoscaler._private.fake_multi_node import node_provider

from lab import Lab, own_network
from support import program, wait_until

_ADDRESS = "127.0.0.1:6379"
_OBJECT_STORE_BYTES = 100_000_000
_IDLE_SECONDS = 12


def _cluster_file(node_resources):
    """Return what `ray up` would be given. Ray has no defaults for a provider named by class."""
    head_type = node_provider.FAKE_HEAD_NODE_TYPE
    resources = node_resources | {"object_store_memory": _OBJECT_STORE_BYTES}
    node_types = {
        head_type: {"node_config": {}, "resources": {"CPU": 0}, "max_workers": 0},
        "worker": {"node_config": {}, "resources": resources, "min_workers": 0, "max_workers": 2},
    }
    provider = {
        "type": "external",
        "module": f"{node_provider.__name__}.{node_provider.FakeMultiNodeProvider.__name__}",
        "gcs_address": _ADDRESS,
    }
    switches = "disable_launch_config_check disable_node_updaters launch_multiple use_node_id_as_ip"
    lists = """
        cluster_synced_files head_setup_commands head_start_ray_commands initialization_commands
        rsync_exclude rsync_filter setup_commands worker_setup_commands worker_start_ray_commands
    """
    return {
        "cluster_name": "elastic",
        "provider": provider | dict.fromkeys(switches.split(), True),
        "available_node_types": node_types,
        "head_node_type": head_type,
        "max_workers": 2,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": _IDLE_SECONDS / 60,
        "file_mounts_sync_continuously": False,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{key: [] for key in lists.split()},
    }


class ElasticCluster:
    """Start it with `elastic_cluster`. A node is represented by the process of its raylet."""

    def __init__(self, lab):
        self._lab = lab
        self._variables = {
            "HOME": str(lab.folder),
            "RAY_TMPDIR": str(lab.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
        }

    def start_head(self, node_resources):
        # A head that finds a file of this name does not ask the clouds' metadata addresses.
        file = self._lab.folder / "ray_bootstrap_config.yaml"
        file.write_text(yaml.safe_dump(_cluster_file(node_resources)))
        variables = self._variables | {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
            "RAY_enable_autoscaler_v2": "1",
            # With these, Ray answers a request and notices a lost node sooner.
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_health_check_period_ms": "500",
        }
        options = [
            "--head",
            "--num-cpus=0",
            "--include-dashboard=false",
            f"--object-store-memory={_OBJECT_STORE_BYTES}",
            f"--autoscaling-config={file}",
        ]
        script = 'ray start "$@" && touch started && sleep infinity; :'
        self._lab.start("head", ["sh", "-c", script, "-", *options], variables)
        self._lab.wait("head", (self._lab.folder / "started").exists)

    @contextmanager
    def running(self, *command, status=0, **variables):
        """Start a command on the head. Yield a function that waits for a condition while it runs.

        The block's end waits for the command to exit with `status`. Its output is in `command.log`.
        """
        (first_process,) = self._lab.processes["head"].children()
        enter = [program("nsenter"), f"--target={first_process.pid}", "--pid", "--mount"]
        log = Path("command.log")
        with log.open("w") as output:
            process = psutil.Popen(
                [*enter, f"--wd={Path.cwd()}", *map(str, command)],
                env=os.environ | self._variables | {"RAY_ADDRESS": _ADDRESS} | variables,
                stdout=output,
                stderr=output,
            )

        def wait_for(condition):
            wait_until(lambda: process.poll() is not None or condition(), 240)
            assert process.poll() is None, log.read_text()

        try:
            yield wait_for
            assert process.wait(240) == status, log.read_text()
        finally:
            _kill_with_children(process)

    def nodes(self):
        """Return the nodes that the autoscaler has started and that still run, the oldest first."""
        found = []
        for process in self._lab.processes["head"].children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                arguments = " ".join(process.cmdline()) if process.name() == "raylet" else ""
                if arguments and node_provider.FAKE_HEAD_NODE_ID not in arguments:
                    found.append((process.create_time(), process.pid, process))
        return [process for *_, process in sorted(found)]

    def nodes_with(self, actor_class):
        """Return the nodes on which an actor of that class lives."""
        return [node for node in self.nodes() if _has_actor(node, actor_class)]

    def remove(self, node):
        """End a node with no warning, as a cloud does that takes a machine back."""
        _kill_with_children(node)


def _has_actor(node, actor_class):
    with suppress(psutil.NoSuchProcess):
        return any(f"ray::{actor_class}" in "".join(child.cmdline()) for child in node.children())
    return False


def _kill_with_children(parent):
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def elastic_cluster(node_resources):
    """Yield an `ElasticCluster` whose nodes each have these resources."""
    with ExitStack() as stack:
        stack.enter_context(own_network())
        # The path is short because Ray keeps sockets in it, whose paths hold 107 bytes.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="el", dir="/tmp")))
        lab = Lab(folder, hidden=None)
        stack.callback(lambda: [lab.kill(name) for name in list(lab.processes)])
        cluster = ElasticCluster(lab)
        cluster.start_head(node_resources)
        yield cluster
