"""A race chooses which seeds are seen, and that must not fool the test against the best."""

import numpy as np
import pytest
from scipy import stats

from privtune.search.stats.noise import LEVEL, against_best

from plan_support import raced
from simulation_support import NOISES, ranked


@pytest.mark.system
@pytest.mark.parametrize("noise", NOISES)
def test_identical_configurations_in_a_race_differ_no_more_often_than_the_level(noise):
    rng, searches = np.random.default_rng(0), 200
    tables = (0.7 + NOISES[noise](rng, (36, 10)) for _ in range(searches))
    alarms = sum((against_best(ranked(raced(table))) < LEVEL).any() for table in tables)
    assert alarms <= stats.binom.ppf(0.99, searches, LEVEL)
