import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from privtune.results.analysis.pareto import on_front


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=12, unique=True))
def test_the_front_is_what_nothing_dominates(rows):
    def dominates(rival, row):
        return rival != row and min(np.subtract(rival, row)) >= 0

    expected = [not any(dominates(rival, row) for rival in rows) for row in rows]
    assert on_front(np.array(rows, float)).tolist() == expected
