import json

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

import firstrun
from firstrun.datasets.places import scoring as robot2009
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms import scoring as robot2014
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, Answer, Labels
from firstrun.datasets.rooms.records import read_configuration
from firstrun.datasets.scores import Scores

answers = st.builds(
    Answer, st.sampled_from([*ROOMS, None]), st.frozensets(st.sampled_from(OBJECTS))
)
truths = st.builds(Answer, st.sampled_from(ROOMS), st.frozensets(st.sampled_from(OBJECTS)))


@pytest.mark.parametrize(
    ("room", "objects", "points"),
    [
        ("TechnicalRoom", "Phone Trash", 1.5),
        (None, "Phone Printer", 2.0),
        ("Corridor", "Extinguisher Printer", 0.0),
    ],
)
def test_the_organisers_examples(room, objects, points):
    truth = {1: Answer("TechnicalRoom", frozenset({"Phone", "Printer"}))}
    assert (
        robot2014.score({1: Answer(room, frozenset(objects.split()))}, truth, ROOMS, OBJECTS).score
        == points
    )


@pytest.mark.parametrize(
    ("part", "maximum", "corridor"), [("training", 9781, -945.75), ("test", 3173, -449.75)]
)
def test_known_values_on_the_real_labels(real, part, maximum, corridor):
    frames = getattr(read_configuration(real / "robot2014/ConfigurationValidation.mat"), part)
    truth = {frame.number: frame.truth for frame in frames}
    assert robot2014.score(truth, truth, ROOMS, OBJECTS).score == maximum
    scores = robot2014.score(
        dict.fromkeys(truth, Answer("Corridor", frozenset())), truth, ROOMS, OBJECTS
    )
    assert (scores.score, scores.metrics["maximum"]) == (corridor, maximum)


@given(st.lists(st.tuples(answers, truths), min_size=1, max_size=12))
def test_2014_agrees_with_a_count_object_by_object(pairs):
    expected = 0
    for said, true in pairs:
        expected += 0 if said.room is None else 1 if said.room == true.room else -0.5
        for name in OBJECTS:
            expected += [[0, -0.25], [-0.25, 1]][name in said.objects][name in true.objects]
    run, truth = (dict(enumerate(side, 1)) for side in zip(*pairs, strict=True))
    scores = robot2014.score(run, truth, ROOMS, OBJECTS)
    assert scores.score == expected == sum(scores.units.values())
    assert (
        sum(
            row["score"]
            for key in ("per_room", "per_object")
            for row in scores.metrics[key].values()
        )
        == expected
    )


@given(st.lists(answers, min_size=1, max_size=8))
def test_2014_runs_survive_writing_and_reading(tmp_path, said):
    run = dict(enumerate(said, 1))
    path = written(tmp_path, "a.results", runs.text(run, OBJECTS))
    assert firstrun.read_run("robot2014", path) == run
    assert firstrun.check("robot2014", path) == []


def test_a_frame_left_out_abstains_and_misses_its_objects():
    assert (
        robot2014.score(
            {}, {1: Answer("Hall", frozenset({"Chair", "Trash"}))}, ROOMS, OBJECTS
        ).score
        == -0.5
    )


def test_2009_tells_unknown_from_no_decision(tmp_path):
    truth = written(tmp_path, "truth.txt", "1 KT\n2 UK\n3 UK\n4 UK\n5 CR\n6 CR\n")
    scores = firstrun.score(
        "robot2009", written(tmp_path, "a.results", "1 KT\n2 UK\n3\n4 BO\n5 UK\n6\n"), truth
    )
    assert scores.score == 1 + 1 + 0 - 0.5 - 0.5 + 0
    assert (scores.metrics["unknown_recall"], scores.metrics["unknown_precision"]) == (1 / 3, 1 / 2)


def test_2009_truth_from_names_counts_other_rooms_as_unknown(tmp_path):
    for name in ("t10.5_rKT_x-1.2_y3_a0.png", "t9.25_rXX_x1_y3_a0.png"):
        written(tmp_path, f"sequence/png/{name}", "")
    run = written(tmp_path, "a.results", "1 UK\n2 KT\n")
    assert firstrun.score("robot2009", run, tmp_path / "sequence").score == 2
    assert firstrun.score("robot2009", run, tmp_path / "sequence", known_rooms="KT,XX").score == 0.5


@given(st.lists(st.tuples(*[st.sampled_from(["A", "B", "UK"])] * 2), min_size=1, max_size=50))
def test_2009_confusion_agrees_with_scikit_learn(pairs):
    said, true = zip(*pairs, strict=True)
    scores = robot2009.score(dict(enumerate(said, 1)), dict(enumerate(true, 1)), ["A", "B"])
    expected = confusion_matrix(true, said, labels=["A", "B", "UK"])
    assert [
        list(row.values())[:3] for row in scores.metrics["confusion"].values()
    ] == expected.tolist()
    assert scores.score == 1.5 * expected.trace() - 0.5 * len(pairs)


def test_every_figure_of_2014_on_paper(tmp_path, caplog):
    rows = "photo,room,objects\n1.png,Hall,Chair Trash\n2.png,Hall,Chair\n3.png,Den,Phone Trash\n"
    run = {
        1: Answer("Hall", frozenset({"Chair", "Trash"})),
        2: Answer("Den", frozenset({"Phone", "Trash"})),
    }
    scores = firstrun.score("robot2014", run, written(tmp_path, "labels.csv", rows))
    columns = ("present", "found", "false", "missed", "score")
    objects = {"Chair": (2, 1, 0, 1, 0.75), "Phone": (1, 0, 1, 1, -0.5), "Trash": (2, 1, 1, 1, 0.5)}
    assert scores.metrics == {
        **{"total": 1.25, "rooms": 0.5, "objects": 0.75, "maximum": 8, "frames": 3},
        **{"room_accuracy": 1 / 3, "abstained": 1},
        "per_room": {
            "Den": {"frames": 1, "right": 0, "wrong": 0, "abstained": 1, "score": 0},
            "Hall": {"frames": 2, "right": 1, "wrong": 1, "abstained": 0, "score": 0.5},
        },
        "confusion": {
            "Den": {"Den": 0, "Hall": 0, "(no answer)": 1},
            "Hall": {"Den": 1, "Hall": 1, "(no answer)": 0},
        },
        "per_object": {name: dict(zip(columns, own, strict=True)) for name, own in objects.items()},
    }
    said = {
        "frame": 2,
        "room": "Den",
        "true_room": "Hall",
        "missed": "Chair",
        "false": "Phone Trash",
        "found": "",
    }
    assert scores.items[1] == said | {"score": -1.25, "lost": 3.25}
    assert (scores.items[0]["found"], scores.items[0]["lost"], scores.items[2]["missed"]) == (
        "Chair Trash",
        0,
        "Phone Trash",
    )
    assert (scores.task, scores.summed, scores.units) == (
        "robot2014",
        True,
        {"1": 3, "2": -1.25, "3": -0.5},
    )
    assert caplog.messages == [
        "the run: 1 frame(s) have no line; they count as abstained, with no objects"
    ]
    by_room, by_object = (robot2014.split(scores, by) for by in ("room", "object"))
    assert {name: part.score for name, part in by_room.items()} == {"Hall": 1.75, "Den": -0.5}
    assert by_object["Trash"] == Scores(
        "robot2014", 0.5, {}, [], {"1": 1, "2": -0.25, "3": -0.25}, summed=True
    )
    assert by_room["Den"] == Scores(
        "robot2014", -0.5, {}, scores.items[2:], {"3": -0.5}, summed=True
    )


def test_every_figure_of_2009_on_paper(tmp_path, caplog):
    truth = written(
        tmp_path, "truth.txt", "".join(f"{n} {'KT' if n <= 30 else 'UK'}\n" for n in range(1, 41))
    )
    scores = firstrun.score(
        "robot2009", {1: "kt", 2: "KT", 3: "unknown", 4: None, 39: "UK", 40: "BO"}, truth
    )
    unknown = {"unknown_frames": 10, "unknown_recall": 0.1, "unknown_precision": 0.5}
    assert (
        scores.metrics.items() >= ({"total": 2, "maximum": 40, "abstained": 35} | unknown).items()
    )
    assert scores.items[2] == {
        "frame": 3,
        "room": "UK",
        "true_room": "KT",
        "score": -0.5,
        "lost": 1.5,
    }
    earning = {"stretch 1": 2, "stretch 2": -0.5, "stretch 20": 0.5}
    assert scores.units == {f"stretch {n}": 0 for n in range(1, 21)} | earning
    assert (scores.task, scores.summed) == ("robot2009", True)
    assert caplog.messages == ["the run: 34 frame(s) have no line; they count as no decision"]
    by_room = robot2009.split(scores, "room")
    assert (by_room["KT"].score, by_room["KT"].units["stretch 1"]) == (1.5, 2)
    assert by_room["UK"].units == {f"stretch {n}": 0.5 * (n == 20) for n in range(16, 21)}


def test_2009_knows_the_rooms_of_the_truth_or_of_the_runs_record(tmp_path):
    truth, run = (
        written(tmp_path, "truth.txt", "1 A\n2 B\n"),
        written(tmp_path, "a_optional.results", "1 A\n2 UK\n"),
    )
    assert firstrun.score("robot2009", run, truth).score == 0.5
    written(
        tmp_path,
        "a.json",
        '{"format": 4, "task": "robot2009", "versions": {}, "known_rooms": ["A"]}',
    )
    assert (
        firstrun.score("robot2009", run, truth).score == 2
        and firstrun.check("robot2009", run) == []
    )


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
    path = written(
        tmp_path,
        "a.results",
        "1 hallentrance ! Chair trash\n2 VisioConferene Chair\n3 unknown Chair\n",
    )
    run = runs.read(path, Labels(ROOMS, ["Chair", "Trash"]))
    assert [(own.room, *own.objects) for own in run.values()] == [
        ("Hall", "Trash"),
        (ROOMS[7], "Chair"),
        (None, "Chair"),
    ]
    respelled, short = (message.removeprefix(f"{path}: ") for message in caplog.messages)
    assert respelled == "read hallentrance as Hall, trash as Trash, unknown as Unknown"
    assert short.startswith("2 line(s) leave out objects")
    assert runs.text({2: run[2]}, ["Chair"], "Videoconference") == "2 Videoconference Chair\n"


def test_2014_checks_other_objects_against_the_runs_record(tmp_path, caplog):
    path = written(tmp_path, "a.results", "1 Den Lamp !Sofa\n2 Loft !Lamp !Sofa\n3 Den Lamp Bed\n")
    assert [fault.line for fault in runs.check(path)] == [3, 3] and "add --data" in caplog.text
    record = {
        "format": 4,
        "task": "robot2014",
        "versions": {},
        "rooms": ["Den"],
        "objects": ["Lamp", "Sofa"],
    }
    written(tmp_path, "a.json", json.dumps(record))
    assert [fault.line for fault in runs.check(path)] == [2, 3, 3]
