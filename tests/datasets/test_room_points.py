"""The scores and runs of both Robot Vision tasks, against values worked out by hand."""

import json

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

import firstrun
from firstrun.datasets.places import scoring as robot2009
from firstrun.datasets.room_labels import OBJECTS, ROOMS, Answer, Labels
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms import scoring as robot2014
from firstrun.datasets.rooms.records import read_configuration
from firstrun.datasets.scores import Scores

OBJECT_SETS = st.frozensets(st.sampled_from(OBJECTS))
ANSWERS = st.builds(Answer, st.sampled_from([*ROOMS, None]), OBJECT_SETS)
TRUTHS = st.builds(Answer, st.sampled_from(ROOMS), OBJECT_SETS)
CODES = st.sampled_from(["A", "B", "UK"])


def numbered(values):
    """Return the values by their frames' numbers, which start at 1."""
    return dict(enumerate(values, start=1))


def write_record(folder, task, **entries):
    """Write the JSON that `predict` would leave beside the run called a."""
    record = {"format": 4, "task": task, "versions": {}, **entries}
    written(folder, "a.json", json.dumps(record))


@pytest.mark.parametrize(
    ("room", "objects", "points"),
    [
        ("TechnicalRoom", "Phone Trash", 1.5),  # The room, one found, one false and one missed.
        (None, "Phone Printer", 2.0),  # Two found.
        ("Corridor", "Extinguisher Printer", 0.0),  # -0.5 + 1 - 0.25 - 0.25
    ],
)
def test_the_organisers_examples(room, objects, points):
    truth = {1: Answer("TechnicalRoom", frozenset({"Phone", "Printer"}))}
    run = {1: Answer(room, frozenset(objects.split()))}
    assert robot2014.score(run, truth, ROOMS, OBJECTS).score == points


@pytest.mark.parametrize(
    ("part", "maximum", "corridor"), [("training", 9781, -945.75), ("test", 3173, -449.75)]
)
def test_known_values_on_the_real_labels(real, part, maximum, corridor):
    configuration = read_configuration(real / "robot2014/ConfigurationValidation.mat")
    truth = {frame.number: frame.truth for frame in getattr(configuration, part)}
    assert robot2014.score(truth, truth, ROOMS, OBJECTS).score == maximum

    always_corridor = dict.fromkeys(truth, Answer("Corridor", frozenset()))
    scores = robot2014.score(always_corridor, truth, ROOMS, OBJECTS)
    assert scores.score == corridor
    assert scores.metrics["maximum"] == maximum


def count_points(answer, true):
    """Score one frame by the organisers' table, one object at a time."""
    points = 0
    if answer.room == true.room:
        points += 1
    elif answer.room is not None:
        points -= 0.5
    for name in OBJECTS:
        is_claimed = name in answer.objects
        is_present = name in true.objects
        if is_claimed and is_present:
            points += 1
        elif is_claimed or is_present:
            points -= 0.25
    return points


@given(st.lists(st.tuples(ANSWERS, TRUTHS), min_size=1, max_size=12))
def test_2014_agrees_with_a_count_object_by_object(frames):
    expected = sum(count_points(answer, true) for answer, true in frames)
    run = numbered(answer for answer, _ in frames)
    truth = numbered(true for _, true in frames)

    scores = robot2014.score(run, truth, ROOMS, OBJECTS)

    assert scores.score == expected
    assert sum(scores.units.values()) == expected
    table_rows = [*scores.metrics["per_room"].values(), *scores.metrics["per_object"].values()]
    assert sum(row["score"] for row in table_rows) == expected


@given(st.lists(ANSWERS, min_size=1, max_size=8))
def test_2014_runs_survive_writing_and_reading(tmp_path, answers):
    run = numbered(answers)
    path = written(tmp_path, "a.results", runs.text(run, OBJECTS))
    assert firstrun.read_run("robot2014", path) == run
    assert firstrun.check("robot2014", path) == []


def test_a_frame_left_out_abstains_and_misses_its_objects():
    truth = {1: Answer("Hall", frozenset({"Chair", "Trash"}))}
    assert robot2014.score({}, truth, ROOMS, OBJECTS).score == 2 * -0.25


def test_2009_tells_unknown_from_no_decision(tmp_path):
    truth = written(tmp_path, "truth.txt", "1 KT\n2 UK\n3 UK\n4 UK\n5 CR\n6 CR\n")
    run = written(tmp_path, "a.results", "1 KT\n2 UK\n3\n4 BO\n5 UK\n6\n")
    scores = firstrun.score("robot2009", run, truth)
    assert scores.score == 1 + 1 + 0 - 0.5 - 0.5 + 0
    # Frame 2 is one of three that are truly unknown, and one of two that the run calls so.
    assert scores.metrics["unknown_recall"] == 1 / 3
    assert scores.metrics["unknown_precision"] == 1 / 2


def test_2009_truth_from_names_counts_other_rooms_as_unknown(tmp_path):
    sequence = tmp_path / "sequence"
    for name in ("t10.5_rKT_x-1.2_y3_a0.png", "t9.25_rXX_x1_y3_a0.png"):
        written(sequence, f"png/{name}", "")
    run = written(tmp_path, "a.results", "1 UK\n2 KT\n")
    assert firstrun.score("robot2009", run, sequence).score == 2
    # Once XX is known, UK is a wrong answer for the first frame.
    assert firstrun.score("robot2009", run, sequence, known_rooms="KT,XX").score == -0.5 + 1


@given(st.lists(st.tuples(CODES, CODES), min_size=1, max_size=50))
def test_2009_confusion_agrees_with_scikit_learn(frames):
    answers = [answer for answer, _ in frames]
    truths = [true for _, true in frames]
    expected = confusion_matrix(truths, answers, labels=["A", "B", "UK"])

    scores = robot2009.score(numbered(answers), numbered(truths), ["A", "B"])

    # The fourth column is for no answer.
    confusion = [list(row.values())[:3] for row in scores.metrics["confusion"].values()]
    assert confusion == expected.tolist()
    right = expected.trace()
    wrong = len(frames) - right
    assert scores.score == right - 0.5 * wrong


def test_every_figure_of_2014_on_paper(tmp_path, caplog):
    table = "photo,room,objects\n1.png,Hall,Chair Trash\n2.png,Hall,Chair\n3.png,Den,Phone Trash\n"
    run = {
        1: Answer("Hall", frozenset({"Chair", "Trash"})),
        2: Answer("Den", frozenset({"Phone", "Trash"})),
    }

    scores = firstrun.score("robot2014", run, written(tmp_path, "labels.csv", table))

    # Frame 1 is all right, and earns 1 + 2. Frame 2 has a wrong room and three wrong objects, and
    # earns -0.5 - 0.75. Frame 3 is left out, so it misses two objects, and earns -0.5.
    assert scores.units == {"1": 3, "2": -1.25, "3": -0.5}
    assert scores.task == "robot2014"
    assert scores.summed is True
    assert scores.metrics == {
        "total": 1.25,
        "rooms": 0.5,
        "objects": 0.75,
        "maximum": 8,  # Three rooms and five objects.
        "frames": 3,
        "room_accuracy": 1 / 3,
        "abstained": 1,
        "per_room": {
            "Den": {"frames": 1, "right": 0, "wrong": 0, "abstained": 1, "score": 0},
            "Hall": {"frames": 2, "right": 1, "wrong": 1, "abstained": 0, "score": 0.5},
        },
        "confusion": {
            "Den": {"Den": 0, "Hall": 0, "(no answer)": 1},
            "Hall": {"Den": 1, "Hall": 1, "(no answer)": 0},
        },
        "per_object": {
            "Chair": {
                "present": 2,
                "found": 1,
                "false": 0,
                "missed": 1,
                "f1": 2 / 3,
                "score": 0.75,
            },
            "Phone": {"present": 1, "found": 0, "false": 1, "missed": 1, "f1": 0, "score": -0.5},
            "Trash": {"present": 2, "found": 1, "false": 1, "missed": 1, "f1": 0.5, "score": 0.5},
        },
    }
    assert scores.items[0]["found"] == "Chair Trash"
    assert scores.items[0]["lost"] == 0
    assert scores.items[1] == {
        "frame": 2,
        "room": "Den",
        "true_room": "Hall",
        "missed": "Chair",
        "false": "Phone Trash",
        "found": "",
        "score": -1.25,
        "lost": 3.25,  # It could have earned 2.
    }
    assert scores.items[2]["missed"] == "Phone Trash"
    assert caplog.messages == [
        "the run: 1 frame(s) have no line; they count as abstained, with no objects"
    ]

    by_room = robot2014.split(scores, "room")
    assert {room: part.score for room, part in by_room.items()} == {"Hall": 3 - 1.25, "Den": -0.5}
    assert by_room["Den"] == Scores(
        "robot2014", -0.5, metrics={}, items=scores.items[2:], units={"3": -0.5}, summed=True
    )

    by_object = robot2014.split(scores, "object")
    found_false_missed = {"1": 1, "2": -0.25, "3": -0.25}
    assert by_object["Trash"] == Scores(
        "robot2014", 0.5, metrics={}, items=[], units=found_false_missed, summed=True
    )


def test_every_figure_of_2009_on_paper(tmp_path, caplog):
    true_rooms = numbered(["KT"] * 30 + ["UK"] * 10)
    text = "".join(f"{number} {room}\n" for number, room in true_rooms.items())
    run = {1: "kt", 2: "KT", 3: "unknown", 4: None, 39: "UK", 40: "BO"}

    scores = firstrun.score("robot2009", run, written(tmp_path, "truth.txt", text))

    assert scores.task == "robot2009"
    assert scores.summed is True
    assert scores.metrics["total"] == 1 + 1 - 0.5 + 0 + 1 - 0.5
    assert scores.metrics["maximum"] == 40
    assert scores.metrics["abstained"] == 35  # Frame 4, and the 34 that are left out.
    assert scores.metrics["unknown_frames"] == 10
    assert scores.metrics["unknown_recall"] == 0.1  # Frame 39, of those ten.
    assert scores.metrics["unknown_precision"] == 0.5  # Frame 39, of frames 3 and 39.
    assert scores.items[2] == {
        "frame": 3,
        "room": "UK",
        "true_room": "KT",
        "score": -0.5,
        "lost": 1.5,
    }
    assert caplog.messages == ["the run: 34 frame(s) have no line; they count as no decision"]

    # Each of the twenty stretches has two frames.
    stretches = {f"stretch {number}": 0 for number in range(1, 21)}
    stretches.update({"stretch 1": 1 + 1, "stretch 2": -0.5, "stretch 20": 1 - 0.5})
    assert scores.units == stretches

    by_room = robot2009.split(scores, "room")
    assert by_room["KT"].score == 1 + 1 - 0.5
    assert by_room["KT"].units["stretch 1"] == 2
    assert by_room["UK"].units == {
        "stretch 16": 0,
        "stretch 17": 0,
        "stretch 18": 0,
        "stretch 19": 0,
        "stretch 20": 0.5,
    }


def test_2009_knows_the_rooms_of_the_truth_or_of_the_runs_record(tmp_path):
    truth = written(tmp_path, "truth.txt", "1 A\n2 B\n")
    run = written(tmp_path, "a_optional.results", "1 A\n2 UK\n")
    assert firstrun.score("robot2009", run, truth).score == 1 - 0.5

    # If training never saw B, then UK is right.
    write_record(tmp_path, "robot2009", known_rooms=["A"])
    assert firstrun.score("robot2009", run, truth).score == 2
    assert firstrun.check("robot2009", run) == []


@pytest.mark.parametrize(
    ("run", "truth", "cause"),
    [
        ({1: "XX"}, "1 KT\n", "names the room XX, which is not known"),
        ({2: "KT"}, "1 KT\n", "the run's frame 2 is not in the truth"),
        ({1: "KT"}, "1 KT\n2\n", "truth.txt: frame 2 has no room"),
    ],
)
def test_2009_refuses_what_it_cannot_score(run, truth, cause, tmp_path):
    with pytest.raises(firstrun.InputError, match=cause):
        firstrun.score("robot2009", run, written(tmp_path, "truth.txt", truth))


def test_2014_respells_names_and_says_so(tmp_path, caplog):
    text = "1 hallentrance ! Chair trash\n2 VisioConferene Chair\n3 unknown Chair\n"
    path = written(tmp_path, "a.results", text)

    run = runs.read(path, Labels(ROOMS, ["Chair", "Trash"]))

    assert list(run.values()) == [
        Answer("Hall", frozenset({"Trash"})),
        Answer("VisioConference", frozenset({"Chair"})),
        Answer(None, frozenset({"Chair"})),
    ]
    respelled, left_out = [message.removeprefix(f"{path}: ") for message in caplog.messages]
    assert respelled == "read hallentrance as Hall, trash as Trash, unknown as Unknown"
    assert left_out.startswith("2 line(s) leave out objects")
    assert runs.text({2: run[2]}, ["Chair"], "Videoconference") == "2 Videoconference Chair\n"


def test_2014_checks_other_objects_against_the_runs_record(tmp_path, caplog):
    path = written(tmp_path, "a.results", "1 Den Lamp !Sofa\n2 Loft !Lamp !Sofa\n3 Den Lamp Bed\n")
    # The third line names Bed, and leaves out Sofa.
    assert [fault.line for fault in runs.check(path)] == [3, 3]
    assert "add --data" in caplog.text

    # By the record, Loft is unknown too.
    write_record(tmp_path, "robot2014", rooms=["Den"], objects=["Lamp", "Sofa"])
    assert [fault.line for fault in runs.check(path)] == [2, 3, 3]
