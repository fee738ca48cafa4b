"""When the views of a running search are refreshed. The clock is the test's own."""

import threading
from types import SimpleNamespace

import pytest

from privtune.search.execution import refresh


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(refresh, "time", clock)
    return clock


@pytest.mark.parametrize(("cost", "seconds", "count"), [(1, 9, 0), (0, 101, 10), (10, 1000, 5)])
def test_refreshes_take_a_small_share_and_none_of_a_short_search(clock, cost, seconds, count):
    starts = []

    def work():
        starts.append(clock.now)
        clock.now += cost

    refresher = refresh.Refresher(lambda: work)
    while clock.now < seconds:
        refresher.start_if_due(runs=clock.now)
        refresher.wait()
        clock.now += 1
    assert len(starts) == count


def test_a_refresh_neither_holds_up_its_caller_nor_raises_and_is_tried_again(clock, caplog):
    may_end, attempts = threading.Event(), []

    def work():
        attempts.append(may_end.wait(60))
        raise OSError("no room")

    refresher = refresh.Refresher(lambda: work)
    for clock.now in (0, 10, 20):
        refresher.start_if_due(runs=1)
    may_end.set()
    refresher.wait()
    clock.now = 1000
    refresher.start_if_due(runs=1)
    refresher.wait()
    assert attempts == [True, True]
    assert caplog.text.count("could not be refreshed: OSError: no room") == 1
