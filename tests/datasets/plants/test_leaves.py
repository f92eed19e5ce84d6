"""ImageCLEF 2011: its score, its run and its folders."""

import os
from pathlib import Path

import numpy as np
import pytest
from helpers import spellings, written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.plants import leaves
from firstrun.datasets.plants.photo import TYPES, Photo

# An author, a plant, a type of picture, and whether the answer is right.
ANSWERS = st.tuples(
    st.sampled_from("AB"), st.sampled_from("123"), st.sampled_from(TYPES), st.booleans()
)


def picture(author, plant, picture_type, name=""):
    return Photo(Path(), Path(), name, observation=plant, author=author, type=picture_type)


def scores_by(scores, key):
    return {name: part.score for name, part in leaves.split(scores, key).items()}


def test_the_score_on_paper():
    pictures = [
        picture("A", "1", "scan"),
        picture("A", "1", "scan"),
        picture("A", "2", "scan"),
        picture("B", "3", "scan"),
        picture("A", "1", "photograph"),
    ]
    scores = leaves.score(pictures, ranks=np.array([1, 2, 1, 0, 1]))

    # Rank 2 earns nothing. So A's plants have 1/2 and 1, and B's has 0: (3/4 + 0) / 2.
    assert scores.metrics["scan"] == pytest.approx(3 / 8)
    assert scores.metrics["photograph"] == pytest.approx(1)
    assert scores.score == pytest.approx(11 / 16)  # (3/8 + 1) / 2
    # The units average to the score, all of which A earned.
    assert scores.units == pytest.approx({"A": 11 / 8, "B": 0})
    assert scores.metrics["top1"] == 0.6  # Three pictures of five.
    # By herself, A has 3/4 for scans and 1 for photographs.
    assert scores_by(scores, "author") == {"A": 7 / 8, "B": 0}
    assert scores_by(scores, "type") == {"scan": 3 / 8, "photograph": 1}


@given(st.lists(ANSWERS, min_size=1))
def test_the_score_is_the_nested_mean(rows):
    import pandas as pd

    table = pd.DataFrame(rows, columns=["author", "plant", "type", "right"])
    by_plant = table.groupby(["type", "author", "plant"]).right.mean()
    by_author = by_plant.groupby(["type", "author"]).mean()
    by_type = by_author.groupby("type").mean()
    expected = pytest.approx(by_type.mean())

    pictures = [picture(author, author + plant, kind) for author, plant, kind, _ in rows]
    scores = leaves.score(pictures, ranks=np.where(table.right, 1, 2))
    assert scores.score == expected
    assert 1 - sum(item["lost"] for item in scores.items) == expected


@pytest.mark.parametrize("name", ["shuffled", "platanus"])
def test_the_organisers_program_agrees(name, real):
    package = Path(os.environ["FIRSTRUN_TEST_DATA"], "practice/clef2011")
    if not package.is_dir():
        pytest.skip("needs the package of 2011")
    official_scores = {
        "shuffled": [0.607181, 0.574165, 0.679839],
        "platanus": [0, 0.076923, 0.041830],
    }
    metrics = firstrun.score("plant2011", real / f"plant2011/{name}.txt", package).metrics
    assert [metrics[kind] for kind in TYPES] == pytest.approx(official_scores[name], abs=1e-6)


def test_a_run_as_people_save_it(tmp_path):
    text = (
        "1.jpg Platanus x hispanica 2 0.25\n1.jpg Acer campestre 1 0.5\n2.jpg Acer campestre 1 1\n"
    )
    variants = [text, *list(spellings(text, " "))[:6], text.replace(" ", "\t")]
    for variant in variants:
        answers = firstrun.read_run("plant2011", written(tmp_path, "a_run1.txt", variant))
        assert answers == {
            "1.jpg": ["Acer campestre", "Platanus x hispanica"],
            "2.jpg": ["Acer campestre"],
        }


def test_check_names_a_missing_picture_and_a_tie(demo, trained, tmp_path):
    _, runs = trained("plant2011")
    lines = runs[0].read_text().splitlines()
    test = demo("plant2011").test

    first_picture = lines[0].split()[0]
    other_lines = [line for line in lines if line.split()[0] != first_picture]
    incomplete = written(tmp_path, "a_run1.txt", "\n".join(other_lines) + "\n")
    assert first_picture in firstrun.check("plant2011", incomplete, test)[0].message

    lines[1] = lines[1].replace(" 2 ", " 1 ")
    tied = written(tmp_path, "a_run2.txt", "\n".join(lines) + "\n")
    assert firstrun.check("plant2011", tied, test)


@pytest.mark.parametrize(
    ("task", "other"), [("plant2014", "plant2011"), ("plant2011", "plant2014")]
)
def test_a_folder_of_the_other_edition_is_named(task, other, demo, tmp_path):
    with pytest.raises(firstrun.InputError, match=other):
        firstrun.train(task, demo(other).train, tmp_path, "smoke")


def test_every_figure_on_paper():
    pictures = [
        picture("Ann", "1", "scan", name="0.jpg"),  # Right. It weighs 1/8.
        picture("Ann", "2", "scan", name="1.jpg"),  # Wrong. It weighs 1/8.
        picture("Bo", "3", "scan", name="2.jpg"),  # Right. It weighs 1/4.
        picture("Bo", "3", "photograph", name="3.jpg"),  # Wrong. Alone in its type, it weighs 1/2.
    ]
    scores = leaves.score(pictures, ranks=np.array([1, 2, 1, 0]))

    assert scores.task == "plant2011"
    assert scores.metrics == {
        "mean": 0.375,  # 1/8 + 1/4
        "scan": 0.75,  # Ann has 1/2, and Bo 1.
        "photograph": 0,
        "top1": 0.5,
        "pictures": 4,
        "authors": 2,
    }
    # Each author's points and weight, times the number of authors.
    assert scores.units == {"Ann": 0.25, "Bo": 0.5}
    assert scores.weights == {"Ann": 0.5, "Bo": 1.5}
    wrong_items = scores.items[1::2]
    assert [item["query"] for item in wrong_items] == ["1.jpg", "3.jpg"]
    assert [item["lost"] for item in wrong_items] == [0.125, 0.5]
    assert scores_by(scores, "author") == {"Ann": 0.5, "Bo": 0.5}
