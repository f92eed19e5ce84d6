import numpy as np
import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score

import firstrun
from firstrun.datasets.plants import runs, scoring


def truth_of(folder, photos):
    for number, (observation, author, view, species) in enumerate(photos, 1):
        tags = f"<ObservationId>{observation}</ObservationId><Author>{author}</Author><Content>{view}</Content>"
        written(folder, f"truth/{number}.xml", f"<Image>{tags}<ClassId>{species}</ClassId></Image>")
    return folder / "truth"


PHOTOS = [
    (1, "Ann", "Leaf", 7),
    (1, "Ann", "Flower", 7),
    (2, "Ann", "Leaf", 8),
    (3, "Bo", "Leaf", 9),
]


def test_authors_weigh_the_same_and_the_rank_decides(tmp_path):
    run = written(
        tmp_path,
        "a_run1.run",
        "2;8;2;0.9\n1;7;1;0.1\n2;7;1;0.1\n3;7;1;1\n3;8;2;1\n3;5;3;1\n3;9;4;1\n",
    )
    scores = firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS))
    assert scores.score == ((1 + 1 / 2) / 2 + 1 / 4) / 2
    assert (scores.metrics["top1"], scores.metrics["top5"]) == (1 / 3, 1)


def test_the_image_score_has_an_inner_mean_and_a_missing_query_stays_in_it(tmp_path):
    run = written(
        tmp_path, "a_run1_image.run", "1.jpg;7;1;1\n2.jpg;8;1;1\n2.jpg;7;2;0\n3.jpg;8;1;1\n"
    )
    scores = firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS))
    assert scores.score == (((1 + 1 / 2) / 2 + 1) / 2 + 0) / 2
    assert {view: row["score"] for view, row in scores.metrics["per_view"].items()} == {
        "Flower": 0.5,
        "Leaf": 0.5,
    }


@given(st.integers(0, 10**6))
def test_one_author_gives_the_mean_reciprocal_rank(tmp_path, seed):
    generator = np.random.default_rng(seed)
    chances, labels = generator.random((6, 5)), generator.integers(5, size=6)
    truth = truth_of(tmp_path, [(n, "Ann", "Leaf", label) for n, label in enumerate(labels)])
    run = written(
        tmp_path, "a_run1.run", "".join(runs.text(list("012345"), list("01234"), chances, 500))
    )
    assert firstrun.score("plant2014", run, truth).score == pytest.approx(
        label_ranking_average_precision_score(np.eye(5)[labels], chances)
    )
    assert firstrun.check("plant2014", run) == []


def test_swapped_columns_are_scored_with_a_warning(tmp_path, capsys):
    run = written(tmp_path, "a_run1.run", "1;8;0.7;1\n1;7;0.3;2\n")
    assert firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS[:1])).score == 0.5
    assert "swapped" in capsys.readouterr().err


def test_every_figure_on_paper(tmp_path, caplog):
    run = {"1": ["8", "7"], "3": ["1", "2", "3", "4", "5", "9"]}
    scores = firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS))
    expected = {
        "observation_score": (1 / 4 + 1 / 6) / 2,
        "top1": 0,
        "top5": 1 / 3,
        "queries": 3,
        "authors": 2,
    }
    assert (scores.task, scores.metrics, scores.units) == (
        "plant2014",
        expected,
        {"Ann": 1 / 4, "Bo": 1 / 6},
    )
    plant = {
        "query": "1",
        "observation": "1",
        "author": "Ann",
        "species": "7",
        "species_name": "",
        "type": "",
    }
    points = {"rank": 2, "score": 0.5, "lost": 0.125, "weight": 0.25}
    assert scores.items[0] == plant | points | {"view": "Flower+Leaf", "photos": 2}
    assert scores.items[1]["rank"] is None and caplog.messages == [
        "the run: 1 of 3 queries have no line; they score 0"
    ]
    parts = {
        by: {name: own.score for name, own in scoring.split(scores, by).items()}
        for by in ("species", "type")
    }
    assert parts == {"species": {"7": 1 / 2, "8": 0, "9": 1 / 6}, "type": {"(none)": scores.score}}


def test_with_one_author_the_observations_are_the_units(tmp_path):
    truth = truth_of(tmp_path, [*PHOTOS[:2], (2, "Ann", "", 8)])
    scores = firstrun.score(
        "plant2014", {"1.JPG": ["7"], "3.jpg": ["1", "2", "3", "4", "8"]}, truth
    )
    assert (scores.unit, scores.units, scores.metrics["top5"]) == (
        "observation",
        {"1": 0.5, "2": 0.2},
        2 / 3,
    )
    assert scores.metrics["image_score"] == 0.35 and scores.metrics["per_view"]["(empty)"] == {
        "photos": 1,
        "score": 0.2,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1;7;1;1\n9;7;1;1\n", "a.run, line 2: query '9' is not in the truth"),
        ("1.jpg;7;1;1\n1.JPG;7;1;1\n", "a.run, line 2: query '1.JPG' is spelled in two ways"),
    ],
)
def test_a_query_that_the_truth_lacks_is_named(text, cause, tmp_path):
    with pytest.raises(firstrun.InputError, match=cause):
        firstrun.score("plant2014", written(tmp_path, "a.run", text), truth_of(tmp_path, PHOTOS))


def test_ranks_from_zero_gaps_and_strange_classes_are_scored_with_a_warning(tmp_path, caplog):
    truth, path = truth_of(tmp_path, PHOTOS[:1]), tmp_path / "a.run"
    cases = {
        "1;8;0;9\n1; 7 ;1;8\n": (1 / 2, f"{path}: ranks start at 0, so 1 is added"),
        "1;8;1;9\n1;7;4;8\n": (1 / 4, f"{path}, line 2: ranks skip a number"),
        "1;oak;1;9\n": (0, f"{path}: none of its classes, such as oak,"),
    }
    for text, (score, warning) in cases.items():
        caplog.clear()
        assert firstrun.score("plant2014", written(tmp_path, "a.run", text), truth).score == score
        assert [message[: len(warning)] for message in caplog.messages] == [warning]


def test_a_run_lists_the_top_species_and_keeps_ties_in_order():
    text = runs.text(["a%s", "b"], ["7", "8", "9"], np.array([[0.25, 0.25, 0.5], [1 / 3, 0, 0]]), 2)
    assert "".join(text) == "a%s;9;1;0.5\na%s;7;2;0.25\nb;7;1;0.333333\nb;8;2;0\n"
    many = "".join(runs.text(list(map(str, range(600))), ["7"], np.arange(600.0)[:, None], 5))
    assert many.splitlines() == [f"{n};7;1;{n}" for n in range(600)]
