import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.lifelog import adlt_runs, lmrt_runs
from firstrun.datasets.lifelog import adlt_scoring as adlt2018
from firstrun.datasets.lifelog import lmrt_scoring as lmrt2018


def test_adlt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1,4,100\n2,2,10\n3,5,50\n")
    run = written(tmp_path, "a.csv", "T.001,3,120\n002,7,10\n*****\nanything, at, all, here\n")
    assert firstrun.score("adlt2018", run, truth).score == pytest.approx(
        ((0.75 + 0.8) / 2 + (0 + 1) / 2 + 0) / 3
    )


def test_only_zero_earns_a_truth_of_zero():
    assert adlt2018.score({1: (0, 1)}, {1: (0, 0)}).score == 0.5


@given(st.integers(1, 500), st.integers(0, 2000))
def test_adlt_punishes_too_many_and_too_few_alike(true, error):
    assert (
        adlt2018.closeness(true + error, true)
        == adlt2018.closeness(true - error, true)
        == max(0, 1 - error / true)
    )


def test_lmrt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1, a, 1\r1, b, 1\r1, c, 2\r1, d, 3\r1, e, 4\r2, z, 1\r")
    run = written(
        tmp_path, "a.csv", "".join(f"1,{image},{n / 20}\n" for n, image in enumerate("axbyvwcpqrd"))
    )
    metrics = firstrun.score("lmrt2018", run, truth).metrics
    # Topic 2 is missing and halves everything. The confidences rise, and are ignored.
    assert [2 * metrics[key] for key in ("P@5", "CR@5", "P@10", "CR@10", "P@20", "CR@20")] == [
        0.4,
        0.25,
        0.3,
        0.5,
        0.2,
        0.75,
    ]
    assert 2 * metrics["F1@10"] == pytest.approx(0.375)
    clusters = written(tmp_path, "clusters.txt", "1, 5, a tag, with commas\n")
    assert firstrun.score("lmrt2018", run, truth, clusters=clusters).metrics["CR@10"] == 0.2


@given(
    st.permutations(range(60)), st.dictionaries(st.integers(0, 59), st.integers(1, 6), min_size=1)
)
def test_lmrt_recall_never_falls_and_f1_lies_between(ranking, relevant):
    figures = lmrt2018.topic_figures(
        list(map(str, ranking)), {str(n): {c} for n, c in relevant.items()}, set()
    )
    recalls = [figures[f"CR@{cutoff}"] for cutoff in lmrt2018.CUTOFFS]
    assert recalls == sorted(recalls)
    assert figures["P@10"] == len({*ranking[:10]} & relevant.keys()) / 10
    low, high = sorted([figures["P@10"], figures["CR@10"]])
    assert low - 1e-12 <= figures["F1@10"] <= high + 1e-12


def test_adlt_from_a_dict_with_a_truth_of_zero(tmp_path):
    truth = written(tmp_path, "gt.txt", "1,0,0\n2,4,100\n")
    scores = firstrun.score("adlt2018", {1: (0, 3), 2: (4, 50)}, truth)
    assert (scores.metrics["times_score"], scores.metrics["minutes_score"]) == (1, 0.25)
    assert [item["lost"] for item in scores.items] == [0.25, 0.125]


def test_the_best_f1_that_a_topic_allows():
    assert lmrt2018.best_f1({str(n): {n} for n in range(20)}, set()) == pytest.approx(
        2 / 3
    )  # P 1, CR 1 / 2.
    assert lmrt2018.best_f1({str(n): {1} for n in range(5)}, {1, 2}) == pytest.approx(1 / 2)


def test_every_figure_of_adlt_on_paper(tmp_path, caplog):
    scores = firstrun.score(
        "adlt2018", {2: (3, 50)}, written(tmp_path, "gt.txt", "2,4,100\n1,2,10\n")
    )
    absent = {"times": None, "true_times": 2, "minutes": None, "true_minutes": 10, "score": 0}
    said = {"times": 3, "true_times": 4, "minutes": 50, "true_minutes": 100, "score": 0.625}
    halves = {"times_score": 0.375, "minutes_score": 0.25}
    assert scores.metrics == halves | {"topics": 2, "per_topic": {"1": absent, "2": said}}
    assert scores.items == [{"topic": 1, "lost": 0.5} | absent, {"topic": 2, "lost": 0.1875} | said]
    assert (scores.task, scores.units) == ("adlt2018", {"1": 0, "2": 0.625})
    assert caplog.messages == ["the run: no line for topic 1, which scores 0"]


def test_every_figure_of_lmrt_on_paper(tmp_path, caplog):
    """Topic 1 could reach P 0.2 and CR 1, an F1 of 1 / 3; topic 2 could reach 2 / 11."""
    truth = written(tmp_path, "gt.txt", "1,A,1\n1,b,2\n2,z,1\n")
    scores = firstrun.score("lmrt2018", {1: ["a", "x"]}, truth)
    assert scores.metrics["per_topic"]["1"] == pytest.approx(
        {"P@10": 0.1, "CR@10": 0.5, "F1@10": 1 / 6}
    )
    assert (scores.task, scores.metrics["topics"], scores.units) == (
        "lmrt2018",
        2,
        pytest.approx({"1": 1 / 6, "2": 0}),
    )
    figures = [[item[key] for key in ("topic", "score", "lost")] for item in scores.items]
    assert figures == [pytest.approx([1, 1 / 6, 1 / 12]), pytest.approx([2, 0, 1 / 11])]
    assert caplog.messages == ["the run: no line for topic 2, which scores 0"]
    firstrun.score("lmrt2018", {1: ["z"], 2: ["a"]}, truth)
    assert caplog.messages[1].startswith("the run: none of its pictures is relevant")
    for run, cause in [
        ({1: ["a", "A"]}, "twice for topic 1"),
        ({3: ["a"]}, "the run's topic 3 is not in the truth"),
    ]:
        with pytest.raises(firstrun.InputError, match=cause):
            firstrun.score("lmrt2018", run, truth)


def test_runs_are_written_as_the_evaluators_take_them(caplog):
    assert adlt_runs.text({1: (2, 30), 2: (0, 0)}) == "1,2,30\n2,1,1\n"
    assert [message[:27] for message in caplog.messages] == ["topic 2: nothing was found;"]
    assert lmrt_runs.text({1: [("a", 1), ("b", 1 / 3)]}) == "1,a,1.000000\n1,b,0.333333\n"
