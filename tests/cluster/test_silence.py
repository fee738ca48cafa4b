"""A local run reaches nothing and listens on nothing but loopback."""

import ipaddress
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lab import traced_addresses, tracer
from support import PRIVTUNE, program, require, write_photos

pytestmark = pytest.mark.system

# The namespace has an outside: a second interface with a default route that leads nowhere. With
# loopback alone, a program that binds to "the machine's address" would pass by accident.
NETWORK = """
ip link set lo up
ip link add inside type veth peer name nowhere
ip address add 192.0.2.2/24 dev inside
ip link set inside up
ip route add default dev inside
"""


def traced(script):
    """Run a script in a new network namespace. Return each (call, address, port) that it named."""
    program("ip")
    unshare = program("unshare")
    require(subprocess.run([unshare, "--net", "true"]).returncode == 0, "network namespaces")

    command = shlex.join([*tracer("trace"), "bash", "-ec", script])
    subprocess.run([unshare, "--net", "bash", "-ec", NETWORK + command], check=True, timeout=400)
    return traced_addresses("trace")


def beyond_loopback(named):
    def is_local(host, port):
        address = ipaddress.ip_address(host)
        # A resolver on loopback would pass a name on to the outside.
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback and port != 53

    return {(call, host, port) for call, host, port in named if not is_local(host, port)}


def python(code):
    return shlex.join([sys.executable, "-c", code])


def test_the_trace_notices_an_outside_address():
    code = (
        "from socket import *; socket().bind(('', 4000)); socket(AF_INET6).bind(('::', 4001));"
        "socket(type=SOCK_DGRAM).connect(('192.0.2.2', 9))"
    )
    expected = {("bind", "0.0.0.0", 4000), ("bind", "::", 4001), ("connect", "192.0.2.2", 9)}
    assert beyond_loopback(traced(python(code))) == expected


def test_a_search_and_the_ui_stay_on_loopback(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_DISABLE_TELEMETRY", "CI", "PYTEST_CURRENT_TEST"):
        # MLflow sends no telemetry when it detects a test, which would hide a fault.
        monkeypatch.delenv(name, raising=False)
    visit = (
        "import privtune.search as s, urllib.request as r\n"
        "with s.serve_ui() as ui: assert b'MLflow' in r.urlopen(ui.address).read()"
    )
    grid = f"{PRIVTUNE} reproduce mlp-grid --data demo --seeds 1 --set max_epochs=2"
    named = traced(f"{grid}\n{python(visit)}")
    assert {"bind", "connect"} <= {call for call, _, _ in named}
    assert beyond_loopback(named) == set()


def test_an_extraction_stays_on_loopback(seeded_models, monkeypatch):
    for name in ("CI", "PYTEST_CURRENT_TEST", "YOLO_OFFLINE", "YOLO_AUTOINSTALL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("ORT_DISABLE_TELEMETRY", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("user-cache").absolute()))
    folder = write_photos("photos", ["a.jpg"])
    (folder / "broken.jpg").write_bytes(b"this would make Ultralytics run pip")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in seeded_models.items()]
    named = traced(shlex.join([PRIVTUNE, "extract", "photos", "--out", "out", *options]))
    assert Path("out/manifest.json").exists()
    assert named
    # ONNX Runtime keeps its reports there, and may send them only after a short run has ended.
    assert not Path("user-cache/Microsoft").exists()
    assert beyond_loopback(named) == set()
