import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

import firstrun
from firstrun.datasets.places import scoring as robot2009
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms import scoring as robot2014
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, Answer
from firstrun.datasets.rooms.records import read_configuration

answers = st.builds(Answer, st.sampled_from([*ROOMS, None]), st.frozensets(st.sampled_from(OBJECTS)))
truths = st.builds(Answer, st.sampled_from(ROOMS), st.frozensets(st.sampled_from(OBJECTS)))


@pytest.mark.parametrize(
    ("room", "objects", "points"),
    [("TechnicalRoom", "Phone Trash", 1.5), (None, "Phone Printer", 2.0), ("Corridor", "Extinguisher Printer", 0.0)],
)
def test_the_organisers_examples(room, objects, points):
    truth = {1: Answer("TechnicalRoom", frozenset({"Phone", "Printer"}))}
    assert robot2014.score({1: Answer(room, frozenset(objects.split()))}, truth, ROOMS, OBJECTS).score == points


@pytest.mark.parametrize(("part", "maximum", "corridor"), [("training", 9781, -945.75), ("test", 3173, -449.75)])
def test_known_values_on_the_real_labels(real, part, maximum, corridor):
    frames = getattr(read_configuration(real / "robot2014/ConfigurationValidation.mat"), part)
    truth = {frame.number: frame.truth for frame in frames}
    assert robot2014.score(truth, truth, ROOMS, OBJECTS).score == maximum
    scores = robot2014.score(dict.fromkeys(truth, Answer("Corridor", frozenset())), truth, ROOMS, OBJECTS)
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
    assert sum(row["score"] for key in ("per_room", "per_object") for row in scores.metrics[key].values()) == expected


@given(st.lists(answers, min_size=1, max_size=8))
def test_2014_runs_survive_writing_and_reading(tmp_path, said):
    run = dict(enumerate(said, 1))
    path = written(tmp_path, "a.results", runs.text(run, OBJECTS))
    assert firstrun.read_run("robot2014", path) == run
    assert firstrun.check("robot2014", path) == []


def test_a_frame_left_out_abstains_and_misses_its_objects():
    assert robot2014.score({}, {1: Answer("Hall", frozenset({"Chair", "Trash"}))}, ROOMS, OBJECTS).score == -0.5


def test_2009_tells_unknown_from_no_decision(tmp_path):
    truth = written(tmp_path, "truth.txt", "1 KT\n2 UK\n3 UK\n4 UK\n5 CR\n6 CR\n")
    scores = firstrun.score("robot2009", written(tmp_path, "a.results", "1 KT\n2 UK\n3\n4 BO\n5 UK\n6\n"), truth)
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
    assert [list(row.values())[:3] for row in scores.metrics["confusion"].values()] == expected.tolist()
    assert scores.score == 1.5 * expected.trace() - 0.5 * len(pairs)
