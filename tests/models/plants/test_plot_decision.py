from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstrun.models.plants.plot_decision import Tiles, best_list, with_visits


def test_pooling_on_paper():
    own = Tiles(
        np.array([[[0], [0], [0], [1], [2]]]),
        np.array([[[0.4], [0.8], [0.6], [0.2], [1.0]]], np.float32),
        (1, 2),
    )
    assert own.pooled(3, "max")[0] == pytest.approx([0.6, 0.1, 0.5])
    assert own.pooled(3, "mean")[0] == pytest.approx([0.375, 0.025, 0.125])
    mixed = with_visits(
        np.array([[1.0], [0], [0], [0.2], [0]]), "aaabc", np.array([1, 1, 0, 1, 0], bool), 0.5
    )
    assert mixed[:, 0] == pytest.approx([0.75, 0.25, 0.5, 0.2, 0.4])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_no_list_has_a_higher_expected_f1(chances):
    def expected(rows):
        return 2 * sum(chances[row] for row in rows) / (len(rows) + sum(chances))

    every = [
        rows for size in range(len(chances)) for rows in combinations(range(len(chances)), size + 1)
    ]
    assert expected(best_list(np.array(chances))) == pytest.approx(max(map(expected, every)))
