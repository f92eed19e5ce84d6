import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pair_confusion_matrix

import firstrun
from firstrun.datasets.events import scoring as sem2015


def test_offsets_on_paper(tmp_path):
    written(tmp_path, "truth/offsets.txt", "01\t0\n02\t100\n03\t-50\n04\t7\n05\t9\n")
    run = written(tmp_path, "a_run1_offsets.txt", "01\t0\n02\t110\n03\t-20\n04\tNA\n05\t109\n")
    metrics = firstrun.score("sem2015", run, tmp_path / "truth", emax=100).metrics
    # An error of exactly Emax is a miss.
    assert (metrics["precision"], metrics["accuracy"], metrics["accuracy_paper_formula"]) == (0.5, 0.8, 0.9)
    assert (metrics["median_error"], metrics["max_error"]) == (30, 100)


def test_synchronising_nothing_has_no_accuracy():
    metrics = sem2015.score({"a": 0, "b": None}, {"a": 0, "b": 5}, "a").metrics
    assert (metrics["precision"], metrics["accuracy"], metrics["accuracy_paper_formula"]) == (0, 0, 1)


def test_a_run_may_use_another_reference():
    assert (
        sem2015.score({"a": -5000, "b": 0, "c": -4000}, {"a": 0, "b": 5000, "c": 1000}, "a").metrics["max_error"] == 0
    )


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz")), min_size=4, max_size=30))
def test_clusters_agree_with_scikit_learn(pairs):
    said, true = zip(*pairs, strict=True)
    (_, false), (missed, both) = pair_confusion_matrix(true, said)
    figures = sem2015.cluster_figures(dict(enumerate(said)), dict(enumerate(true)))
    assert figures["jaccard"] == pytest.approx(both / (both + false + missed))
    assert figures["f1"] == pytest.approx(2 * figures["jaccard"] / (1 + figures["jaccard"]))


def test_pair_precision_and_recall_on_paper():
    """The run pairs all six, of which two are true; and it misses none."""
    figures = sem2015.cluster_figures(dict.fromkeys("abcd", "1"), dict(zip("abcd", "1122", strict=True)))
    assert (figures["pair_precision"], figures["pair_recall"]) == (pytest.approx(2 / 6), 1)


def test_answers_in_a_dict_with_another_reference_and_clusters(tmp_path):
    written(tmp_path, "truth/offsets.txt", "a\t0\nb\t100\nc\t-50\nd\t7\n")
    written(tmp_path, "truth/clusters.txt", "a/1.jpg\t1\nb/1.jpg\t1\nc/1.jpg\t1\nd/1.jpg\t2\n")
    offsets = {"a": -110, "b": 0, "c": -160, "d": float("nan")}
    clusters = {"a/1.jpg": 5, "b/1.jpg": 5, "c/1.jpg": 6, "d/1.jpg": 6}
    for reference, errors in {"a": [10, 0, None], "b": [10, 10, None]}.items():
        run = {"offsets": offsets, "clusters": clusters}
        scores = firstrun.score("sem2015", run, tmp_path / "truth", reference=reference)
        assert [item["error"] for item in scores.items] == errors
        assert [item["lost"] for item in scores.items] == [0, 0, 1 / 3]
    # One of the run's two pairs is among the truth's three.
    assert [scores.metrics[key] for key in ("pair_precision", "pair_recall", "jaccard")] == [1 / 2, 1 / 3, 1 / 4]
