import pytest

from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.search.execution.forecast import Forecast


def test_the_time_left_follows_the_work_and_not_the_count_of_runs(monkeypatch):
    cheap, dear = (Run(MLP(max_epochs=10), seed) for seed in (1, 2))
    forecast = Forecast({cheap: 1, dear: 9})
    assert forecast.estimate() == (0, None)
    for now, epochs, fraction, seconds in ((100, 5, 0.05, None), (105, 10, 0.1, 90)):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        forecast.advance(cheap, epochs, 10 - epochs)
        assert forecast.estimate() == (pytest.approx(fraction), pytest.approx(seconds))
