"""A local run reaches nothing and listens on nothing but loopback."""

import ipaddress
import re
import shlex
import subprocess
import sys
from pathlib import Path

from support import PRIVTUNE, program, require, write_photos

# The namespace has an outside: a second interface with a default route that leads nowhere. With
# loopback alone, a program that binds to "the machine's address" would pass by accident.
NETWORK = """
ip link set lo up
ip link add inside type veth peer name nowhere
ip address add 192.0.2.2/24 dev inside
ip link set inside up
ip route add default dev inside
"""
CALL = re.compile(r"\b(bind|connect|sendto|sendmsg|sendmmsg)\(")
ADDRESS = re.compile(r'htons\((\d+)\)[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"')


def traced(script):
    """Run a script in a new network namespace. Return each (call, address, port) that it named."""
    strace, _, unshare = map(program, ("strace", "ip", "unshare"))
    require(not subprocess.run([unshare, "--net", "true"]).returncode, "network namespaces")
    tracer = [strace, "-f", "-qq", "--seccomp-bpf", "-o", "trace", "-e", "signal=none", "-e"]
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    inner = shlex.join([*tracer, calls, "bash", "-ec", script])
    subprocess.run([unshare, "--net", "bash", "-ec", NETWORK + inner], check=True, timeout=400)
    named = set()
    for line in Path("trace").read_text(errors="replace").splitlines():
        if call := CALL.search(line):
            named |= {(call[1], host, int(port)) for port, host in ADDRESS.findall(line)}
    return named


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
        monkeypatch.delenv(name, raising=False)  # MLflow also keeps quiet when it detects a test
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
    folder = write_photos("photos", ["a.jpg"])
    (folder / "broken.jpg").write_bytes(b"this would make Ultralytics run pip")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in seeded_models.items()]
    named = traced(shlex.join([PRIVTUNE, "extract", "photos", "--out", "out", *options]))
    assert Path("out/manifest.json").exists()
    assert named
    assert beyond_loopback(named) == set()
