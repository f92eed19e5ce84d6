from itertools import product

import numpy as np
import pytest
from helpers import written
from scipy.special import softmax

import firstrun
from firstrun.models.places import decision as places


def test_the_filter_agrees_with_a_sum_over_all_paths():
    likelihoods, matrix = np.random.default_rng(0).random((4, 3)), 0.1 + 0.7 * np.eye(3)
    totals = np.zeros(3)
    for path in product(range(3), repeat=4):
        totals[path[-1]] += matrix[path[:-1], path[1:]].prod() * likelihoods[range(4), path].prod()
    assert places.forward_filter(likelihoods, 0.8)[-1] == pytest.approx(totals / totals.sum())


def test_2009_abstains_when_nothing_reaches_a_third():
    assert places.decide(softmax([[0.0] * 5, [0, 0, 0, 0, 1]], 1), "abcd") == [None, "UK"]


def test_the_optional_run_outvotes_one_odd_frame():
    """After a sure A, the filter expects 0.9, 0.05 and 0.05. Times 0.3, 0.7 and 0, that is 0.27 against 0.035."""
    filtered = places.forward_filter(np.array([[1, 0, 0], [0.3, 0.7, 0]]))
    assert filtered[1] == pytest.approx([0.27 / 0.305, 0.035 / 0.305, 0], abs=1e-6)


def test_a_third_is_not_enough_and_knowing_nothing_is_no_answer():
    assert places.decide(
        np.array([[1 / 3, 1 / 3, 0.2, 2 / 15], [0.3, 0.34, 0.3, 0.06]]), "abc"
    ) == [None, "b"]
    assert places.decide(np.array([[0.5, 0.5], [0.6, 0.4]]), "a") == [None, "a"]


def test_neighbours_reach_one_and_a_half_percent_of_their_own_sequence():
    near = places.neighbours(np.repeat([0, 1], [200, 3]))
    expected = {10: range(7, 14), 199: range(196, 200), 200: range(200, 202)}
    assert all(
        np.flatnonzero(near[row]).tolist() == list(others) for row, others in expected.items()
    )


@pytest.fixture
def drive(tmp_path):
    for name in ("t1.png", "t2.png"):
        written(tmp_path, name, "")
    return tmp_path


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (["a", "b"], [[1, 0], [0.3, 0.6]]),
        (["a", "b"], [[1, 0, 0], [0.15, 0.3, 0.05]]),
        (["unknown", "a", "b"], [[0, 1, 0], [0.1, 0.3, 0.6]]),
    ],
)
def test_the_runs_of_a_users_probabilities(classes, values, drive):
    """In time, the second frame has 0.9 * 0.3, 0.05 * 0.6 and 0.05 * 0.1."""
    prediction = places.write_run(np.array(values, float), drive, classes)
    assert prediction.files == {".results": "1 A\n2 B\n", "_optional.results": "1 A\n2 A\n"}
    assert prediction.details["obligatory"] == pytest.approx(np.array([[1, 0, 0], [0.3, 0.6, 0.1]]))
    assert prediction.details["optional"][1] == pytest.approx(np.array([0.27, 0.03, 0.005]) / 0.305)
    assert (prediction.details["photos"], prediction.details["rooms"]) == (
        ["t1.png", "t2.png"],
        ["A", "B"],
    )
    assert prediction.notes == {"known_rooms": ["A", "B"]} and "1/3" in prediction.method


def test_without_classes_the_columns_are_the_rooms_of_idol2(drive):
    assert places.write_run(np.eye(5)[[3, 0]], drive, None).files[".results"] == "1 KT\n2 BO\n"
    with pytest.raises(firstrun.InputError, match="each of BO, CR, EO, KT, PA, UK, not 2 columns"):
        places.write_run(np.eye(2), drive, None)
