"""The lease and the checksums, against a small store on loopback that can lose its answers.

tests/cluster/test_jobs.py uses a real store.
"""

import hashlib
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from privtune.core import InputError, PrivtuneError, s3
from privtune.core.s3 import S3Folder

from support import wait_until

LEASE = "/bucket/out/.lock"
ANOTHERS_LEASE = b'["another host", "/its/copy", "0"]'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path in self.server.objects:
            return self.answer(200, self.server.objects[self.path])
        return self.refuse(404, "NoSuchKey")

    def do_PUT(self):
        store = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        store.writes += 1
        if any("checksum" in name.lower() for name in self.headers):
            return self.refuse(400, "UnsupportedChecksum")

        is_conditional = "If-Match" in self.headers or "If-None-Match" in self.headers
        if store.kind == "Backblaze" and is_conditional:
            return self.refuse(501, "NotImplemented")

        fault = store.faults.pop(0) if store.faults else None
        if isinstance(fault, tuple):
            return self.refuse(*fault)
        if fault == "overtaken":
            store.objects[self.path] = ANOTHERS_LEASE
        if fault == "deleted":
            del store.objects[self.path]
        exists = self.path in store.objects
        if "If-Match" in self.headers and not exists:
            return self.refuse(404, "NoSuchKey")
        matching = [None, self.etag().strip('"')] + [self.etag()] * (store.kind != "Ceph")
        if self.headers["If-Match"] not in matching or ("If-None-Match" in self.headers and exists):
            return self.refuse(412, "PreconditionFailed")

        store.objects[self.path] = ANOTHERS_LEASE if fault == "overwritten" else body
        store.stored += 1
        if fault == "lost":
            self.close_connection = True
            return None
        # boto3 does not repeat a request after this error, so the next renewal meets the write.
        return self.refuse(400, "Garbled") if fault == "garbled" else self.answer(200)

    def do_DELETE(self):
        self.server.objects.pop(self.path, None)
        self.answer(204)

    def etag(self):
        return f'"{hashlib.md5(self.server.objects.get(self.path, b"")).hexdigest()}"'

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("ETag", self.etag())
        self.send_header("Last-Modified", self.date_time_string(self.server.modified))
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def store(monkeypatch):
    Path("file").write_text("content")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.faults, server.writes = {}, [], 0
        server.kind, server.stored, server.modified = "Amazon", 0, None
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(Path("aws-config").absolute()),
            "NO_PROXY": "*",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3, "LEASE_SECONDS", 0.1)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("faults", [["lost"], [None, "lost"], [None, "garbled"]])
def test_a_write_whose_answer_is_lost_does_not_cost_the_lease(faults, store):
    store.faults = list(faults)
    folder = S3Folder("s3://bucket/out")
    with folder.leased("search", Path("copy")):
        wait_until(lambda: store.writes >= len(faults) + 3, 20)
        folder.put("file", Path("file"))
    assert store.objects == {"/bucket/out/file": b"content"}


@pytest.mark.parametrize("kind", ["Amazon", "Ceph", "Backblaze"])
def test_each_kind_of_store_lets_a_dead_lease_be_taken_over_and_renewed(kind, store):
    store.kind, store.objects[LEASE], store.modified = kind, ANOTHERS_LEASE, time.time() - 5
    with S3Folder("s3://bucket/out").leased("search", Path("copy")) as abandoned_token:
        wait_until(lambda: store.stored >= 3, 5)
    assert (abandoned_token, store.objects) == ("0", {})


@pytest.mark.parametrize("is_alive", [False, True])
def test_a_fresh_lease_is_watched_until_it_expires_or_is_renewed(is_alive, store, monkeypatch):
    def meanwhile(_):
        if is_alive:
            store.objects[LEASE] += b" "
        else:
            store.modified = time.time() - 61

    store.objects[LEASE] = ANOTHERS_LEASE
    monkeypatch.setattr(s3, "LEASE_SECONDS", 60)
    monkeypatch.setattr(s3, "time", SimpleNamespace(sleep=meanwhile))
    outcome = pytest.raises(InputError, match="another search") if is_alive else nullcontext()
    with outcome, S3Folder("s3://bucket/out").leased("search", Path("copy")):
        pass
    assert (LEASE in store.objects, store.stored) == (is_alive, not is_alive)


@pytest.mark.parametrize(("kind", "fault"), [("Amazon", "overtaken"), ("Backblaze", "overwritten")])
def test_of_two_that_come_together_only_one_gets_the_lease(kind, fault, store):
    store.kind, store.faults = kind, [fault]
    folder = S3Folder("s3://bucket/out")
    with pytest.raises(InputError, match="another search"), folder.leased("search", Path("copy")):
        pass
    assert store.objects == {LEASE: ANOTHERS_LEASE}


@pytest.mark.parametrize(("fault", "left"), [("overtaken", [LEASE]), ("deleted", [])])
def test_a_process_that_has_lost_its_lease_changes_nothing(fault, left, store):
    store.faults = [None, fault]
    folder = S3Folder("s3://bucket/out")
    with folder.leased("search", Path("copy")):
        wait_until(lambda: folder._lease_lost, 20)
        with pytest.raises(PrivtuneError, match="taken this folder over"):
            folder.put("file", Path("file"))
        with pytest.raises(PrivtuneError, match="taken this folder over"):
            folder.delete("file")
    assert list(store.objects) == left


@pytest.mark.parametrize("place", ["variable", "file"])
def test_checksums_are_sent_if_the_user_asks_for_them(place, monkeypatch):
    if place == "variable":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    else:
        Path("aws-config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
    with pytest.raises(PrivtuneError, match="UnsupportedChecksum"):
        S3Folder("s3://bucket/out").put("file", Path("file"))


@pytest.mark.parametrize("is_upload", [False, True])
@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (500, "InternalError")])
def test_credentials_are_not_blamed_for_a_server_that_fails(
    status, code, is_upload, store, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    store.faults = [(status, code)]
    folder = S3Folder("s3://bucket/out")
    lease = nullcontext() if is_upload else folder.leased("search", Path("copy"))
    with pytest.raises(PrivtuneError, match=f"s3://bucket/out: .*{code}") as caught, lease:
        folder.put("file", Path("file"))
    assert ("AWS_ACCESS_KEY_ID" in str(caught.value)) == (status == 403)
