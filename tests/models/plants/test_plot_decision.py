"""From the probabilities of a plot's tiles to its list of species."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstrun.models.plants.plot_decision import Tiles, best_list, with_visits


def test_pooling_on_paper():
    # One photo, whole and then in four tiles. Each keeps its one likeliest species, of three.
    tiles = Tiles(
        species=np.array([[[0], [0], [0], [1], [2]]]),
        probabilities=np.array([[[0.4], [0.8], [0.6], [0.2], [1.0]]], np.float32),
        grids=(1, 2),
    )
    # The whole photo gives (0.4, 0, 0). It is averaged with the four tiles' (0.8, 0.2, 1).
    assert tiles.pooled(3, "max")[0] == pytest.approx([0.6, 0.1, 0.5])
    # The four tiles' mean is (0.35, 0.05, 0.25).
    assert tiles.pooled(3, "mean")[0] == pytest.approx([0.375, 0.025, 0.125])


def test_visits_on_paper():
    presence = np.array([[1.0], [0], [0], [0.2], [0]])
    readable = np.array([True, True, False, True, False])
    mixed = with_visits(presence, plots=list("aaabc"), readable=readable, share=0.5)
    # The plot a has a mean of 0.5, which its unreadable photo gets alone. No photo of c could be
    # read, so it gets the mean of all that could: (1 + 0 + 0.2) / 3.
    assert mixed[:, 0] == pytest.approx([0.75, 0.25, 0.5, 0.2, 0.4])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_no_list_has_a_higher_expected_f1(presence):
    def expected_f1(listed):
        expected_right = sum(presence[species] for species in listed)
        return 2 * expected_right / (len(listed) + sum(presence))

    all_lists = []
    for length in range(1, len(presence) + 1):
        all_lists.extend(combinations(range(len(presence)), length))
    highest = max(expected_f1(listed) for listed in all_lists)
    assert expected_f1(best_list(np.array(presence))) == pytest.approx(highest)
