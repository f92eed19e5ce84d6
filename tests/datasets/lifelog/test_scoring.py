"""The scores of ADLT and LMRT, against values that were worked out by hand."""

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.lifelog import adlt_runs, adlt_scoring, lmrt_runs, lmrt_scoring


def test_adlt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1,4,100\n2,2,10\n3,5,50\n")
    run = written(tmp_path, "a.csv", "T.001,3,120\n002,7,10\n*****\nanything, at, all, here\n")
    first = (0.75 + 0.8) / 2  # Its times are off by 1 of 4, and its minutes by 20 of 100.
    second = (0 + 1) / 2  # Its times are off by more than the truth, and its minutes are exact.
    third = 0  # It has no line.
    expected = (first + second + third) / 3
    assert firstrun.score("adlt2018", run, truth).score == pytest.approx(expected)


def test_only_zero_earns_a_truth_of_zero():
    assert adlt_scoring.score({1: (0, 1)}, {1: (0, 0)}).score == 0.5


@given(st.integers(1, 500), st.integers(0, 2000))
def test_adlt_punishes_too_many_and_too_few_alike(true, error):
    expected = max(0, 1 - error / true)
    assert adlt_scoring.closeness(true + error, true) == expected
    assert adlt_scoring.closeness(true - error, true) == expected


def test_lmrt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1, a, 1\r1, b, 1\r1, c, 2\r1, d, 3\r1, e, 4\r2, z, 1\r")
    # The confidences rise, and are ignored.
    lines = [f"1,{image},{rank / 20}\n" for rank, image in enumerate("axbyvwcpqrd")]
    run = written(tmp_path, "a.csv", "".join(lines))
    metrics = firstrun.score("lmrt2018", run, truth).metrics

    # Topic 2 is missing, and halves each of topic 1's figures. Topic 1 has four clusters.
    assert 2 * metrics["P@5"] == 2 / 5  # a and b,
    assert 2 * metrics["CR@5"] == 1 / 4  # which share a cluster.
    assert 2 * metrics["P@10"] == 3 / 10  # Also c.
    assert 2 * metrics["CR@10"] == 2 / 4
    assert 2 * metrics["P@20"] == 4 / 20  # Also d.
    assert 2 * metrics["CR@20"] == 3 / 4
    assert 2 * metrics["F1@10"] == pytest.approx(2 * 0.3 * 0.5 / (0.3 + 0.5))

    fifth_cluster = written(tmp_path, "clusters.txt", "1, 5, a tag, with commas\n")
    metrics = firstrun.score("lmrt2018", run, truth, clusters=fifth_cluster).metrics
    assert 2 * metrics["CR@10"] == 2 / 5


@given(
    ranking=st.permutations(range(60)),
    cluster_of=st.dictionaries(st.integers(0, 59), st.integers(1, 6), min_size=1),
)
def test_lmrt_recall_never_falls_and_f1_lies_between(ranking, cluster_of):
    images = [str(image) for image in ranking]
    relevant = {str(image): {cluster} for image, cluster in cluster_of.items()}
    figures = lmrt_scoring.topic_figures(images, relevant, listed=set())

    recalls = [figures[f"CR@{cutoff}"] for cutoff in lmrt_scoring.CUTOFFS]
    assert recalls == sorted(recalls)
    assert figures["P@10"] == len(set(ranking[:10]) & cluster_of.keys()) / 10
    low, high = sorted([figures["P@10"], figures["CR@10"]])
    assert low - 1e-12 <= figures["F1@10"] <= high + 1e-12


def test_adlt_from_a_dict_with_a_truth_of_zero(tmp_path):
    truth = written(tmp_path, "gt.txt", "1,0,0\n2,4,100\n")
    scores = firstrun.score("adlt2018", {1: (0, 3), 2: (4, 50)}, truth)
    assert scores.metrics["times_score"] == 1
    assert scores.metrics["minutes_score"] == (0 + 0.5) / 2
    # The topics score 0.5 and 0.75, and each is half of the run.
    assert [item["lost"] for item in scores.items] == [0.5 / 2, 0.25 / 2]


def test_the_best_f1_that_a_topic_allows():
    twenty_clusters = {str(image): {image} for image in range(20)}
    # Ten pictures give P 1 and CR 1 / 2.
    assert lmrt_scoring.best_f1(twenty_clusters, listed=set()) == pytest.approx(2 / 3)

    five_pictures = {str(image): {1} for image in range(5)}
    # They give P 1 / 2; and CR 1 / 2, since cluster 2 has no picture.
    assert lmrt_scoring.best_f1(five_pictures, listed={1, 2}) == pytest.approx(1 / 2)


def test_every_figure_of_adlt_on_paper(tmp_path, caplog):
    truth = written(tmp_path, "gt.txt", "2,4,100\n1,2,10\n")
    scores = firstrun.score("adlt2018", {2: (3, 50)}, truth)

    # Topic 2 earns 0.75 for its times and 0.5 for its minutes.
    absent = {"times": None, "true_times": 2, "minutes": None, "true_minutes": 10, "score": 0}
    answered = {"times": 3, "true_times": 4, "minutes": 50, "true_minutes": 100, "score": 0.625}
    assert scores.metrics == {
        "times_score": 0.75 / 2,
        "minutes_score": 0.5 / 2,
        "topics": 2,
        "per_topic": {"1": absent, "2": answered},
    }
    assert scores.items == [
        {"topic": 1, "lost": 1 / 2, **absent},
        {"topic": 2, "lost": (1 - 0.625) / 2, **answered},
    ]
    assert scores.task == "adlt2018"
    assert scores.units == {"1": 0, "2": 0.625}
    assert caplog.messages == ["the run: no line for topic 1, which scores 0"]


@pytest.fixture
def small_truth(tmp_path):
    """Topic 1 could reach P 0.2 and CR 1, an F1 of 1 / 3; topic 2 could reach 2 / 11."""
    return written(tmp_path, "gt.txt", "1,A,1\n1,b,2\n2,z,1\n")


def test_every_figure_of_lmrt_on_paper(small_truth, caplog):
    scores = firstrun.score("lmrt2018", {1: ["a", "x"]}, small_truth)

    # Topic 1 has one hit, in one of its two clusters.
    expected = {"P@10": 0.1, "CR@10": 0.5, "F1@10": 1 / 6}
    assert scores.metrics["per_topic"]["1"] == pytest.approx(expected)
    assert scores.task == "lmrt2018"
    assert scores.metrics["topics"] == 2
    assert scores.units == pytest.approx({"1": 1 / 6, "2": 0})
    assert [item["topic"] for item in scores.items] == [1, 2]
    assert [item["score"] for item in scores.items] == pytest.approx([1 / 6, 0])
    # Each topic loses half of what it could still reach.
    losses = [(1 / 3 - 1 / 6) / 2, (2 / 11) / 2]
    assert [item["lost"] for item in scores.items] == pytest.approx(losses)
    assert caplog.messages == ["the run: no line for topic 2, which scores 0"]


def test_a_run_without_any_relevant_picture_gets_a_warning(small_truth, caplog):
    firstrun.score("lmrt2018", {1: ["z"], 2: ["a"]}, small_truth)
    assert caplog.messages[0].startswith("the run: none of its pictures is relevant")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ({1: ["a", "A"]}, "twice for topic 1"),
        ({3: ["a"]}, "the run's topic 3 is not in the truth"),
    ],
)
def test_a_dict_is_held_to_the_rules_of_a_file(run, cause, small_truth):
    with pytest.raises(firstrun.InputError, match=cause):
        firstrun.score("lmrt2018", run, small_truth)


def test_runs_are_written_as_the_evaluators_take_them(caplog):
    assert adlt_runs.text({1: (2, 30), 2: (0, 0)}) == "1,2,30\n2,1,1\n"
    [warning] = caplog.messages
    assert warning.startswith("topic 2: nothing was found;")
    assert lmrt_runs.text({1: [("a", 1), ("b", 1 / 3)]}) == "1,a,1.000000\n1,b,0.333333\n"
