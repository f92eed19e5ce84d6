"""PlantCLEF 2014: its scores and its runs."""

import numpy as np
import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score

import firstrun
from firstrun.datasets.plants import runs, scoring

# The observation, the author, the view and the species of 1.jpg to 4.jpg.
PHOTOS = [
    (1, "Ann", "Leaf", 7),
    (1, "Ann", "Flower", 7),
    (2, "Ann", "Leaf", 8),
    (3, "Bo", "Leaf", 9),
]


def write_truth(folder, photos):
    for number, (observation, author, view, species) in enumerate(photos, start=1):
        tags = (
            f"<ObservationId>{observation}</ObservationId>"
            f"<Author>{author}</Author>"
            f"<Content>{view}</Content>"
            f"<ClassId>{species}</ClassId>"
        )
        written(folder, f"truth/{number}.xml", f"<Image>{tags}</Image>")
    return folder / "truth"


def scores_by(scores, key):
    return {name: part.score for name, part in scoring.split(scores, key).items()}


def test_authors_weigh_the_same_and_the_rank_decides(tmp_path):
    text = "2;8;2;0.9\n1;7;1;0.1\n2;7;1;0.1\n3;7;1;1\n3;8;2;1\n3;5;3;1\n3;9;4;1\n"
    run = written(tmp_path, "a_run1.run", text)
    scores = firstrun.score("plant2014", run, write_truth(tmp_path, PHOTOS))

    # Ann's true species have the ranks 1 and 2, and Bo's the rank 4.
    assert scores.score == ((1 + 1 / 2) / 2 + 1 / 4) / 2
    assert scores.metrics["top1"] == 1 / 3
    assert scores.metrics["top5"] == 1


def test_the_image_score_has_an_inner_mean_and_a_missing_query_stays_in_it(tmp_path):
    text = "1.jpg;7;1;1\n2.jpg;8;1;1\n2.jpg;7;2;0\n3.jpg;8;1;1\n"
    run = written(tmp_path, "a_run1_image.run", text)
    scores = firstrun.score("plant2014", run, write_truth(tmp_path, PHOTOS))

    # Ann's first plant has the ranks 1 and 2, and her second the rank 1. Bo's photo has no line.
    assert scores.score == (((1 + 1 / 2) / 2 + 1) / 2 + 0) / 2
    # The flower has the rank 2. Of the leaves, Ann has 1 and Bo 0.
    by_view = {view: row["score"] for view, row in scores.metrics["per_view"].items()}
    assert by_view == {"Flower": 0.5, "Leaf": 0.5}


@given(st.integers(0, 10**6))
def test_one_author_gives_the_mean_reciprocal_rank(tmp_path, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random((6, 5))
    labels = rng.integers(5, size=6)
    photos = [(observation, "Ann", "Leaf", label) for observation, label in enumerate(labels)]
    truth = write_truth(tmp_path, photos)
    text = runs.text(list("012345"), list("01234"), probabilities, top=500)
    run = written(tmp_path, "a_run1.run", "".join(text))

    # With one true label for each query, this measure is the mean reciprocal rank.
    expected = label_ranking_average_precision_score(np.eye(5)[labels], probabilities)
    assert firstrun.score("plant2014", run, truth).score == pytest.approx(expected)
    assert firstrun.check("plant2014", run) == []


def test_swapped_columns_are_scored_with_a_warning(tmp_path, capsys):
    run = written(tmp_path, "a_run1.run", "1;8;0.7;1\n1;7;0.3;2\n")
    truth = write_truth(tmp_path, PHOTOS[:1])
    assert firstrun.score("plant2014", run, truth).score == 0.5  # The rank is 2.
    assert "swapped" in capsys.readouterr().err


def test_every_figure_on_paper(tmp_path, caplog):
    # Ann has the rank 2 and no answer, so 1/4. Bo has the rank 6.
    run = {"1": ["8", "7"], "3": ["1", "2", "3", "4", "5", "9"]}
    scores = firstrun.score("plant2014", run, write_truth(tmp_path, PHOTOS))

    assert scores.task == "plant2014"
    assert scores.units == {"Ann": 1 / 4, "Bo": 1 / 6}
    assert scores.metrics == {
        "observation_score": (1 / 4 + 1 / 6) / 2,
        "top1": 0,
        "top5": 1 / 3,
        "queries": 3,
        "authors": 2,
    }
    assert scores.items[0] == {
        "query": "1",
        "observation": "1",
        "author": "Ann",
        "species": "7",
        "species_name": "",
        "type": "",
        "view": "Flower+Leaf",
        "photos": 2,
        "rank": 2,
        "score": 0.5,
        "weight": 0.25,  # One of two observations, of one of two authors.
        "lost": 0.125,
    }
    assert scores.items[1]["rank"] is None
    assert caplog.messages == ["the run: 1 of 3 queries have no line; they score 0"]
    assert scores_by(scores, "species") == {"7": 1 / 2, "8": 0, "9": 1 / 6}
    assert scores_by(scores, "type") == {"(none)": scores.score}


def test_with_one_author_the_observations_are_the_units(tmp_path):
    truth = write_truth(tmp_path, [*PHOTOS[:2], (2, "Ann", "", 8)])
    run = {"1.JPG": ["7"], "3.jpg": ["1", "2", "3", "4", "8"]}
    scores = firstrun.score("plant2014", run, truth)

    assert scores.unit == "observation"
    # The first has the rank 1 and no answer. The second has the rank 5.
    assert scores.units == {"1": 0.5, "2": 0.2}
    assert scores.metrics["image_score"] == 0.35
    assert scores.metrics["top5"] == 2 / 3
    assert scores.metrics["per_view"]["(empty)"] == {"photos": 1, "score": 0.2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1;7;1;1\n9;7;1;1\n", "a.run, line 2: query '9' is not in the truth"),
        ("1.jpg;7;1;1\n1.JPG;7;1;1\n", "a.run, line 2: query '1.JPG' is spelled in two ways"),
    ],
)
def test_a_query_that_the_truth_lacks_is_named(text, cause, tmp_path):
    run = written(tmp_path, "a.run", text)
    truth = write_truth(tmp_path, PHOTOS)
    with pytest.raises(firstrun.InputError, match=cause):
        firstrun.score("plant2014", run, truth)


@pytest.mark.parametrize(
    ("text", "score", "warning"),
    [
        ("1;8;0;9\n1; 7 ;1;8\n", 1 / 2, ": ranks start at 0, so 1 is added"),
        ("1;8;1;9\n1;7;4;8\n", 1 / 4, ", line 2: ranks skip a number"),
        ("1;oak;1;9\n", 0, ": none of its classes, such as oak,"),
    ],
)
def test_ranks_from_zero_gaps_and_strange_classes_are_scored_with_a_warning(
    text, score, warning, tmp_path, caplog
):
    run = written(tmp_path, "a.run", text)
    truth = write_truth(tmp_path, PHOTOS[:1])
    assert firstrun.score("plant2014", run, truth).score == score
    [message] = caplog.messages
    assert message.startswith(f"{run}{warning}")


def test_a_run_lists_the_top_species_and_keeps_ties_in_order():
    probabilities = np.array([[0.25, 0.25, 0.5], [1 / 3, 0, 0]])
    text = runs.text(["a%s", "b"], ["7", "8", "9"], probabilities, top=2)
    assert "".join(text) == "a%s;9;1;0.5\na%s;7;2;0.25\nb;7;1;0.333333\nb;8;2;0\n"

    # So many queries are formatted in several blocks.
    queries = [str(number) for number in range(600)]
    text = runs.text(queries, ["7"], np.arange(600.0)[:, None], top=5)
    assert "".join(text).splitlines() == [f"{query};7;1;{query}" for query in queries]
