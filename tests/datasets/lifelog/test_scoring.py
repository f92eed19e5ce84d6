import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.lifelog import adlt_scoring as adlt2018
from firstrun.datasets.lifelog import lmrt_scoring as lmrt2018


def test_adlt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1,4,100\n2,2,10\n3,5,50\n")
    run = written(tmp_path, "a.csv", "T.001,3,120\n002,7,10\n*****\nanything, at, all, here\n")
    assert firstrun.score("adlt2018", run, truth).score == pytest.approx(((0.75 + 0.8) / 2 + (0 + 1) / 2 + 0) / 3)


def test_only_zero_earns_a_truth_of_zero():
    assert adlt2018.score({1: (0, 1)}, {1: (0, 0)}).score == 0.5


@given(st.integers(1, 500), st.integers(0, 2000))
def test_adlt_punishes_too_many_and_too_few_alike(true, error):
    assert adlt2018.closeness(true + error, true) == adlt2018.closeness(true - error, true) == max(0, 1 - error / true)


def test_lmrt_on_paper(tmp_path):
    truth = written(tmp_path, "gt.txt", "1, a, 1\r1, b, 1\r1, c, 2\r1, d, 3\r1, e, 4\r2, z, 1\r")
    run = written(tmp_path, "a.csv", "".join(f"1,{image},{n / 20}\n" for n, image in enumerate("axbyvwcpqrd")))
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


@given(st.permutations(range(60)), st.dictionaries(st.integers(0, 59), st.integers(1, 6), min_size=1))
def test_lmrt_recall_never_falls_and_f1_lies_between(ranking, relevant):
    figures = lmrt2018.topic_figures(list(map(str, ranking)), {str(n): {c} for n, c in relevant.items()}, set())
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
    assert lmrt2018.best_f1({str(n): {n} for n in range(20)}, set()) == pytest.approx(2 / 3)  # P 1, CR 1 / 2.
    assert lmrt2018.best_f1({str(n): {1} for n in range(5)}, {1, 2}) == pytest.approx(1 / 2)
