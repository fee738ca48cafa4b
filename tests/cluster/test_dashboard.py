"""What `Jobs` contacts, and what it says when no working dashboard is there."""

import functools
import json
import os
import socket
from pathlib import Path

import pytest

from privtune.cluster import Jobs, dashboard
from privtune.core import InputError, PrivtuneError

import support

serving = functools.partial(support.serving, like_zenodo=False)


def write_empty_dashboard(version_page=None):
    """Write the pages of a dashboard that has no job, and return their folder."""
    Path("site/api/jobs").mkdir(parents=True)
    Path("site/api/jobs/index.html").write_text("[]")
    Path("site/api/version").write_text(version_page or json.dumps({"ray_version": "2.61.0"}))
    return "site"


@pytest.mark.parametrize("variable", ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"])
def test_no_variable_overrides_the_address(variable, monkeypatch):
    site = write_empty_dashboard()
    with serving(site) as (given, asked), serving(site) as (other, asked_of_other):
        monkeypatch.setenv(variable, other)
        assert Jobs(given).list() == []
    assert "/api/jobs/" in asked
    assert asked_of_other == []
    assert os.environ[variable] == other
    assert os.environ.get("RAY_API_SERVER_ADDRESS") != given


def test_an_unknown_job_is_named_and_cannot_change_the_request():
    with (
        serving(write_empty_dashboard()) as (address, asked),
        pytest.raises(InputError, match=r"a%2Fb%3F: no such job at"),
    ):
        Jobs(address).status("a/b?")
    assert asked[-1] == "/api/jobs/a%2Fb%3F"


@pytest.mark.parametrize("version_page", ["<html>", "{}", "[]"])
def test_another_kind_of_server_is_not_taken_for_a_dashboard(version_page):
    with (
        serving(write_empty_dashboard(version_page)) as (address, _),
        pytest.raises(PrivtuneError, match="not a Ray dashboard"),
    ):
        Jobs(address).list()


@pytest.mark.parametrize("is_listening", [False, True], ids=["refused", "silent"])
def test_a_port_that_does_not_answer_is_an_error_and_no_endless_wait(is_listening, monkeypatch):
    monkeypatch.setattr(dashboard, "_READ_SECONDS", 0.1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        with pytest.raises(PrivtuneError, match="no Ray dashboard answers there"):
            Jobs(f"127.0.0.1:{server.getsockname()[1]}").list()


@pytest.mark.parametrize("address", ["", "ray://127.0.0.1:1", "me:pw@127.0.0.1", "127.0.0.1:port"])
def test_an_address_that_is_no_dashboards_is_refused(address):
    with pytest.raises(InputError, match="--address: give the Ray dashboard's"):
        Jobs(address)
