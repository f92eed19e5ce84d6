from datetime import datetime

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pair_confusion_matrix

import firstrun
from firstrun.datasets.events import runs
from firstrun.datasets.events import scoring as sem2015


def test_offsets_on_paper(tmp_path):
    written(tmp_path, "truth/offsets.txt", "01\t0\n02\t100\n03\t-50\n04\t7\n05\t9\n")
    run = written(tmp_path, "a_run1_offsets.txt", "01\t0\n02\t110\n03\t-20\n04\tNA\n05\t109\n")
    metrics = firstrun.score("sem2015", run, tmp_path / "truth", emax=100).metrics
    # An error of exactly Emax is a miss.
    assert (metrics["precision"], metrics["accuracy"], metrics["accuracy_paper_formula"]) == (
        0.5,
        0.8,
        0.9,
    )
    assert (metrics["median_error"], metrics["max_error"]) == (30, 100)


def test_synchronising_nothing_has_no_accuracy():
    metrics = sem2015.score({"a": 0, "b": None}, {"a": 0, "b": 5}, "a").metrics
    assert (metrics["precision"], metrics["accuracy"], metrics["accuracy_paper_formula"]) == (
        0,
        0,
        1,
    )


def test_a_run_may_use_another_reference():
    assert (
        sem2015.score(
            {"a": -5000, "b": 0, "c": -4000}, {"a": 0, "b": 5000, "c": 1000}, "a"
        ).metrics["max_error"]
        == 0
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
    figures = sem2015.cluster_figures(
        dict.fromkeys("abcd", "1"), dict(zip("abcd", "1122", strict=True))
    )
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
    assert [scores.metrics[key] for key in ("pair_precision", "pair_recall", "jaccard")] == [
        1 / 2,
        1 / 3,
        1 / 4,
    ]


def test_every_figure_on_paper(tmp_path, caplog):
    truth = written(tmp_path, "offsets.txt", "10\t5\n2\t0\n3\t60\n4\tNA\n")
    run = written(tmp_path, "a_run1_offsets.txt", "03\t240\n4\t9\n")
    scores = firstrun.score("sem2015", run, truth)
    rows = {"3": (240, 60, 180, 1), "4": (9, None, None, 0), "10": (None, 5, None, 0)}
    rows = {
        name: dict(zip(["offset", "true_offset", "error", "score"], own, strict=True))
        for name, own in rows.items()
    }
    assert scores.metrics == {
        **{"precision": 1 / 3, "accuracy": 0.9, "accuracy_paper_formula": 1 - 180 / 5400},
        **{"median_error": 180, "max_error": 180, "synchronised": 1, "galleries": 4, "emax": 1800},
        "per_gallery": rows,
    }
    assert (scores.task, scores.score, [*scores.units.items()]) == (
        "sem2015",
        1 / 3,
        [("3", 1), ("4", 0), ("10", 0)],
    )
    assert scores.items[0] == {"gallery": "3", "lost": 0} | rows["3"]
    assert caplog.messages == [
        f"{run}: no gallery is at 0, so its offsets are taken to count from 2",
        f"{run}: no line for gallery 10, which counts as NA",
        f"{tmp_path}/a_run1_clusters.txt is not there, so clusters are not scored",
    ]


def test_clusters_as_a_spreadsheet_spells_them(tmp_path, caplog):
    truth = written(tmp_path, "truth/Offsets.TXT", "a\t0\n").parent
    written(
        truth, "CLUSTERS.txt", "a/1.jpg\t1\na/2.jpg\t01\na/3.jpg\tNA\na/4.jpg\tNone\na/5.jpg\t1.5\n"
    )
    run = written(tmp_path, "mine.txt", "a\t0\n")
    written(
        tmp_path,
        "mine_clusters.txt",
        "cluster\tfile\nX\tA\\1.JPG\nx\ta/2.jpg\nx\ta/3.jpg\nnan\ta/4.jpg\n",
    )
    metrics = firstrun.score("sem2015", run, truth).metrics
    assert (metrics["pair_precision"], metrics["pair_recall"], metrics["f1"]) == (1 / 3, 1, 1 / 2)
    assert caplog.messages[-1] == f"{run}: 1 file(s) have no cluster; each counts as alone"
    assert firstrun.read_run("sem2015", truth / "Offsets.TXT")["clusters"]["a/2.jpg"] == "1"
    assert {*sem2015.cluster_figures({"a": "1"}, {"a": "2", "b": "3"}).values()} == {1}


@pytest.mark.parametrize(
    ("run", "truth", "reference", "cause"),
    [
        ({"a": 0}, "a\t1\n", None, "offsets.txt: no gallery has an offset of 0"),
        (
            {"a": 0},
            "a\t0\nb\tNA\n",
            "b",
            "offsets.txt: has no offset for the reference b; choose from a, b",
        ),
        (
            {"b": 0},
            "a\t0\nb\t1\n",
            None,
            "the run: has no line for the truth's reference gallery a",
        ),
        ({"c": 0}, "a\t0\n", None, "the run's gallery 'c' is not in the truth"),
    ],
)
def test_what_cannot_be_scored_is_refused(run, truth, reference, cause, tmp_path):
    with pytest.raises(firstrun.InputError, match=cause):
        firstrun.score("sem2015", run, written(tmp_path, "offsets.txt", truth), reference=reference)


def test_a_run_is_written_with_microseconds_and_inert_names():
    assert (
        runs.offsets_text({"a": -1e-9, "b": 1.2345678, "c": None})
        == "a\t0.000000\nb\t1.234568\nc\tNA\n"
    )
    times = {"=a/1.jpg": datetime(2015, 5, 16, 10), "b/1.jpg": None}
    assert runs.times_text(times) == "file,time\n./=a/1.jpg,2015-05-16 10:00:00.000000\nb/1.jpg,\n"
