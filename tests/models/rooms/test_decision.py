import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.rooms.frame import OBJECTS, Answer, Labels
from firstrun.models.rooms import decision


def test_a_room_needs_more_than_a_third_and_an_object_more_than_a_sixth():
    rooms, objects = (
        np.array([[1 / 3, 1 / 3, 1 / 3], [0.33, 0.34, 0.33]]),
        np.array([[1 / 6, 0.17], [0.16, 0]]),
    )
    answers = decision.decide(rooms, objects, Labels("abc", "xy"))
    assert answers == [Answer(None, frozenset("y")), Answer("b", frozenset())]


def test_an_object_lies_at_the_median_point_of_its_hottest_cell():
    heat, points = np.array([[0, 1], [0.5, 0]]), np.full((4, 6, 3), np.nan)
    assert (
        decision.locate(heat, (640, 480), None)
        == decision.locate(heat, (640, 480), points)
        == ([480, 120], None)
    )
    points[:, :3], points[2:] = 9, 9
    points[0, 3:], points[1, 3] = [[1, 2, 3], [0.12345, 5, 6], [0, 8, 4]], [7, 7, np.nan]
    assert decision.locate(heat, (640, 480), points) == ([480, 120], [0.123, 5, 4])
    assert decision.locate(heat.T, (640, 480), points) == ([160, 360], [9, 9, 9])


def test_held_out_frames_score_by_the_official_points():
    """Frame 7: the room and x, less a false y. Frame 9: a wrong room, and y is missed."""
    held = {
        "items": ["7", "9"],
        "classes": [*"abcxy"],
        "labels": [0, 2],
        "objects": [[1, 0], [0, 1]],
    }
    held = {name: np.array(values) for name, values in held.items()}
    held["probabilities"] = np.array([[0.8, 0.1, 0.1, 0.9, 0.9], [0.1, 0.8, 0.1, 0, 0]])
    scores = decision.score_held_out(held)
    assert scores.units == {"7": 1.75, "9": -0.75}
    assert ([*scores.metrics["per_room"]], [*scores.metrics["per_object"]]) == ([*"abc"], [*"xy"])
    del held["objects"]
    with pytest.raises(firstrun.InputError, match="`objects`"):
        decision.score_held_out(held)


@pytest.fixture
def frames(tmp_path):
    rows = [
        "photo,depth,room,objects,split",
        "1.png,,Den,Lamp,train",
        "2.png,,Videoconference,,train",
    ]
    written(tmp_path, "labels.csv", "\n".join([*rows, "a.png,a.pcd,,,test", "b.png,b.pcd,,,test"]))
    for name in ("a.png", "b.png"):
        written(tmp_path, name, "")
    return tmp_path


@pytest.mark.parametrize(
    ("classes", "order"), [(None, [0, 1, 2]), (["Lamp", "Den", "Videoconference"], [2, 0, 1])]
)
def test_the_run_of_a_users_probabilities(classes, order, frames):
    values = np.array([[0.75, 0.25, 0.5], [0.25, 0.75, 0.125]])
    prediction = decision.write_run(values[:, order], frames, classes)
    assert prediction.files == {".results": "1 Den Lamp\n2 VisioConference !Lamp\n"}
    labels = {"rooms": ["Den", "VisioConference"], "objects": ["Lamp"]}
    files = {"frames": [1, 2], "photos": ["a.png", "b.png"], "clouds": ["a.pcd", "b.pcd"]}
    chances = {
        "room_probabilities": values[:, :2].tolist(),
        "object_probabilities": values[:, 2:].tolist(),
    }
    assert {
        name: np.array(own).tolist() for name, own in prediction.details.items()
    } == files | labels | chances
    assert prediction.notes == labels and "1/6" in prediction.method


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        (["Den", "Lamp"], "each of Den, Lamp, not 3 columns"),
        (["Den", "Hall", "Sofa"], "no column is for Lamp"),
        (["Dem", "Hall", "Lamp"], "the class Dem is no room or object of .*; did you mean Den"),
    ],
)
def test_other_columns_are_refused(classes, cause, frames):
    with pytest.raises(firstrun.InputError, match=cause):
        decision.write_run(np.ones((2, 3)), frames, classes)


def test_a_folder_without_labels_has_the_organisers_rooms_and_objects(tmp_path):
    written(tmp_path, "testVisual/visual_1.png", "")
    line = decision.write_run(np.eye(18)[[1]], tmp_path, None).files[".results"]
    assert line.split() == ["1", "Hall", *(f"!{name}" for name in OBJECTS)]
