"""The answers of Robot Vision 2014, where their objects lie, their score, and their run."""

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.room_labels import OBJECTS, Answer, Labels
from firstrun.models.rooms import decision


def test_a_room_needs_more_than_a_third_and_an_object_more_than_a_sixth():
    rooms = np.array([[1 / 3, 1 / 3, 1 / 3], [0.33, 0.34, 0.33]])
    objects = np.array([[1 / 6, 0.17], [0.16, 0]])
    answers = decision.decide(rooms, objects, Labels("abc", "xy"))
    assert answers == [Answer(None, frozenset("y")), Answer("b", frozenset())]


def test_an_object_lies_at_the_median_point_of_its_hottest_cell():
    heat = np.array([[0, 1], [0.5, 0]])  # The middle of the top right cell is at 480, 120.
    size = (640, 480)
    points = np.full((4, 6, 3), np.nan)
    assert decision.locate(heat, size, None) == ([480, 120], None)
    assert decision.locate(heat, size, points) == ([480, 120], None)

    # The three other cells are all 9. The top right one has three points, and one that lacks its z.
    points[:, :3] = 9
    points[2:] = 9
    points[0, 3:] = [[1, 2, 3], [0.12345, 5, 6], [0, 8, 4]]
    points[1, 3] = [7, 7, np.nan]
    assert decision.locate(heat, size, points) == ([480, 120], [0.123, 5, 4])
    assert decision.locate(heat.T, size, points) == ([160, 360], [9, 9, 9])


def test_held_out_frames_score_by_the_official_points():
    held = {
        "items": np.array(["7", "9"]),
        "classes": np.array(["a", "b", "c", "x", "y"]),
        "labels": np.array([0, 2]),
        "objects": np.array([[1, 0], [0, 1]]),
        "probabilities": np.array([[0.8, 0.1, 0.1, 0.9, 0.9], [0.1, 0.8, 0.1, 0, 0]]),
    }
    scores = decision.score_held_out(held)
    # Frame 7 has the room and x, and a false y: 1 + 1 - 0.25. Frame 9 has a wrong room, and misses
    # y: -0.5 - 0.25.
    assert scores.units == {"7": 1.75, "9": -0.75}
    assert list(scores.metrics["per_room"]) == ["a", "b", "c"]
    assert list(scores.metrics["per_object"]) == ["x", "y"]

    del held["objects"]
    with pytest.raises(firstrun.InputError, match="`objects`"):
        decision.score_held_out(held)


@pytest.fixture
def frames(tmp_path):
    """A folder with two rooms, one object, and two test frames."""
    rows = [
        "photo,depth,room,objects,split",
        "1.png,,Den,Lamp,train",
        "2.png,,Videoconference,,train",
        "a.png,a.pcd,,,test",
        "b.png,b.pcd,,,test",
    ]
    written(tmp_path, "labels.csv", "\n".join(rows))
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
    assert prediction.notes == {"rooms": ["Den", "VisioConference"], "objects": ["Lamp"]}
    assert "1/6" in prediction.method

    details = {name: np.array(column).tolist() for name, column in prediction.details.items()}
    assert details == {
        "frames": [1, 2],
        "photos": ["a.png", "b.png"],
        "clouds": ["a.pcd", "b.pcd"],
        "rooms": ["Den", "VisioConference"],
        "objects": ["Lamp"],
        "room_probabilities": [[0.75, 0.25], [0.25, 0.75]],
        "object_probabilities": [[0.5], [0.125]],
    }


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
    second_room = np.eye(18)[[1]]  # Of 10 rooms and 8 objects.
    line = decision.write_run(second_room, tmp_path, classes=None).files[".results"]
    denied = [f"!{name}" for name in OBJECTS]
    assert line.split() == ["1", "Hall", *denied]
