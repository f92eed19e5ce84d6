import numpy as np
import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score

import firstrun
from firstrun.datasets.plants import runs


def truth_of(folder, photos):
    for number, (observation, author, view, species) in enumerate(photos, 1):
        tags = f"<ObservationId>{observation}</ObservationId><Author>{author}</Author><Content>{view}</Content>"
        written(folder, f"truth/{number}.xml", f"<Image>{tags}<ClassId>{species}</ClassId></Image>")
    return folder / "truth"


PHOTOS = [(1, "Ann", "Leaf", 7), (1, "Ann", "Flower", 7), (2, "Ann", "Leaf", 8), (3, "Bo", "Leaf", 9)]


def test_authors_weigh_the_same_and_the_rank_decides(tmp_path):
    run = written(tmp_path, "a_run1.run", "2;8;2;0.9\n1;7;1;0.1\n2;7;1;0.1\n3;7;1;1\n3;8;2;1\n3;5;3;1\n3;9;4;1\n")
    scores = firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS))
    assert scores.score == ((1 + 1 / 2) / 2 + 1 / 4) / 2
    assert (scores.metrics["top1"], scores.metrics["top5"]) == (1 / 3, 1)


def test_the_image_score_has_an_inner_mean_and_a_missing_query_stays_in_it(tmp_path):
    run = written(tmp_path, "a_run1_image.run", "1.jpg;7;1;1\n2.jpg;8;1;1\n2.jpg;7;2;0\n3.jpg;8;1;1\n")
    scores = firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS))
    assert scores.score == (((1 + 1 / 2) / 2 + 1) / 2 + 0) / 2
    assert {view: row["score"] for view, row in scores.metrics["per_view"].items()} == {"Flower": 0.5, "Leaf": 0.5}


@given(st.integers(0, 10**6))
def test_one_author_gives_the_mean_reciprocal_rank(tmp_path, seed):
    generator = np.random.default_rng(seed)
    chances, labels = generator.random((6, 5)), generator.integers(5, size=6)
    truth = truth_of(tmp_path, [(n, "Ann", "Leaf", label) for n, label in enumerate(labels)])
    run = written(tmp_path, "a_run1.run", "".join(runs.text(list("012345"), list("01234"), chances, 500)))
    assert firstrun.score("plant2014", run, truth).score == pytest.approx(
        label_ranking_average_precision_score(np.eye(5)[labels], chances)
    )
    assert firstrun.check("plant2014", run) == []


def test_swapped_columns_are_scored_with_a_warning(tmp_path, capsys):
    run = written(tmp_path, "a_run1.run", "1;8;0.7;1\n1;7;0.3;2\n")
    assert firstrun.score("plant2014", run, truth_of(tmp_path, PHOTOS[:1])).score == 0.5
    assert "swapped" in capsys.readouterr().err
