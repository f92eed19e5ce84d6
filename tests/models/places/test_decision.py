"""The filter over time, the answers, and the two runs of Robot Vision 2009."""

from itertools import product

import numpy as np
import pytest
from helpers import written
from scipy.special import softmax

import firstrun
from firstrun.models.common.filtering import forward_filter
from firstrun.models.places import decision


def test_the_filter_agrees_with_a_sum_over_all_paths():
    likelihoods = np.random.default_rng(0).random((4, 3))
    transitions = 0.1 + 0.7 * np.eye(3)  # 0.8 to stay, and 0.1 for each other state.
    by_last_state = np.zeros(3)
    for path in product(range(3), repeat=4):
        of_moves = transitions[path[:-1], path[1:]].prod()
        of_frames = likelihoods[range(4), path].prod()
        by_last_state[path[-1]] += of_moves * of_frames

    filtered = forward_filter(likelihoods, stay=0.8)
    assert filtered[-1] == pytest.approx(by_last_state / by_last_state.sum())


def test_2009_abstains_when_nothing_reaches_a_third():
    # The first frame has 1/5 for every state. The second has e / (e + 4) = 0.40 for the last.
    probabilities = softmax([[0.0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], axis=1)
    assert decision.decide(probabilities, "abcd") == [None, "UK"]


def test_the_optional_run_outvotes_one_odd_frame():
    filtered = forward_filter(np.array([[1, 0, 0], [0.3, 0.7, 0]]))
    # After a sure first room, the filter expects 0.9, 0.05 and 0.05. Times 0.3, 0.7 and 0, that is
    # 0.27 against 0.035.
    assert filtered[1] == pytest.approx([0.27 / 0.305, 0.035 / 0.305, 0], abs=1e-6)


def test_a_third_is_not_enough():
    probabilities = np.array([[1 / 3, 1 / 3, 0.2, 2 / 15], [0.3, 0.34, 0.3, 0.06]])
    assert decision.decide(probabilities, "abc") == [None, "b"]


def test_knowing_nothing_is_no_answer():
    assert decision.decide(np.array([[0.5, 0.5], [0.6, 0.4]]), "a") == [None, "a"]


def test_neighbours_reach_one_and_a_half_percent_of_their_own_sequence():
    is_neighbour = decision.neighbours(np.repeat([0, 1], [200, 3]))
    # The first sequence has a reach of 3 frames. The second has the smallest, which is 1.
    assert np.flatnonzero(is_neighbour[10]).tolist() == [7, 8, 9, 10, 11, 12, 13]
    assert np.flatnonzero(is_neighbour[199]).tolist() == [196, 197, 198, 199]
    assert np.flatnonzero(is_neighbour[200]).tolist() == [200, 201]


@pytest.fixture
def drive(tmp_path):
    """A sequence of two frames."""
    for name in ("t1.png", "t2.png"):
        written(tmp_path, name, "")
    return tmp_path


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (["a", "b"], [[1, 0], [0.3, 0.6]]),  # UK gets what is left of 1.
        (["a", "b"], [[1, 0, 0], [0.15, 0.3, 0.05]]),  # UK is a last column; rows are scaled to 1.
        (["unknown", "a", "b"], [[0, 1, 0], [0.1, 0.3, 0.6]]),  # UK is one of the classes.
    ],
)
def test_the_runs_of_a_users_probabilities(classes, values, drive):
    prediction = decision.write_run(np.array(values, float), drive, classes)
    assert prediction.files == {".results": "1 A\n2 B\n", "_optional.results": "1 A\n2 A\n"}
    assert prediction.notes == {"known_rooms": ["A", "B"]}
    assert "1/3" in prediction.method

    details = prediction.details
    assert details["photos"] == ["t1.png", "t2.png"]
    assert details["rooms"] == ["A", "B"]
    assert details["obligatory"] == pytest.approx(np.array([[1, 0, 0], [0.3, 0.6, 0.1]]))
    # Filtered over time, the second frame has 0.9 * 0.3, 0.05 * 0.6 and 0.05 * 0.1.
    assert details["optional"][1] == pytest.approx(np.array([0.27, 0.03, 0.005]) / 0.305)


def test_without_classes_the_columns_are_the_rooms_of_idol2(drive):
    prediction = decision.write_run(np.eye(5)[[3, 0]], drive, classes=None)
    assert prediction.files[".results"] == "1 KT\n2 BO\n"
    with pytest.raises(firstrun.InputError, match="each of BO, CR, EO, KT, PA, UK, not 2 columns"):
        decision.write_run(np.eye(2), drive, classes=None)
