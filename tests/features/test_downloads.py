import logging
from pathlib import Path

import pytest

from privtune.features import downloads
from privtune.features.downloads import DownloadError, download

from support import serving

NOON = "Tue, 15 Nov 1994 12:00:00 GMT"


@pytest.fixture(autouse=True)
def waits(monkeypatch, caplog):
    """The pauses that the download asks for. None of them is taken."""
    Path("file").write_bytes(bytes(2**18))
    caplog.set_level(logging.INFO, "privtune")
    waits = []
    monkeypatch.setattr(downloads.time, "sleep", waits.append)
    return waits


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "42"}, 42),
        ({"Retry-After": "Tue, 15 Nov 1994 12:01:30 GMT", "Date": NOON}, 90),
        ({"Retry-After": "Tue Nov 15 12:00:07 1994", "Date": NOON}, 7),
        ({"Retry-After": NOON}, 0),
        ({"Retry-After": "soon"}, 1),
        ({}, 1),
    ],
)
def test_the_wait_that_the_server_asks_for_is_taken_and_announced(headers, seconds, waits, caplog):
    with serving(".", faults=[headers]) as (address, _):
        assert download(f"{address}/file", Path("cache/file")).read_bytes() == bytes(2**18)
    assert waits == [seconds]
    assert f"answered 429. Waiting {seconds} s" in caplog.text


@pytest.mark.parametrize(
    ("faults", "message", "expected_waits"),
    [
        ([{"Retry-After": "3600"}], "wait 3,600 seconds, which is more than the limit of 300", []),
        ([{"Retry-After": "9"}] * 4, "answered 429", [9] * 3),
        (["cut"] * 4, "broke off", [1, 2, 3]),
    ],
)
def test_a_download_that_is_given_up_leaves_nothing(faults, message, expected_waits, waits):
    with serving(".", faults) as (address, _), pytest.raises(DownloadError, match=message):
        download(f"{address}/file", Path("cache/file"))
    assert waits == expected_waits
    assert not list(Path("cache").iterdir())


def test_progress_is_reported_on_the_way(monkeypatch, caplog):
    monkeypatch.setattr(downloads, "_PROGRESS_SECONDS", 0)
    with serving(".") as (address, _):
        download(f"{address}/file", Path("cache/file"))
    assert "file: 0.1 of 0.2 MiB (50%)" in caplog.messages
    assert caplog.messages[-1].endswith("(100%)")
