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


def picture(author, plant, kind):
    return Photo(Path(), Path(), "", plant, author=author, type=kind)


def test_the_score_on_paper():
    """Scans: A has plants of 1/2 and 1, B of 0, so (3/4 + 0) / 2. Photographs: A has 1. Rank 2 earns nothing."""
    scans = [picture(author, plant, "scan") for author, plant in ("A1", "A1", "A2", "B3")]
    scores = leaves.score([*scans, picture("A", "1", "photograph")], np.array([1, 2, 1, 0, 1]))
    assert (scores.metrics["scan"], scores.metrics["photograph"], scores.score) == pytest.approx(
        (3 / 8, 1, 11 / 16)
    )
    assert scores.units == pytest.approx({"A": 11 / 8, "B": 0}) and scores.metrics["top1"] == 0.6
    assert {name: own.score for name, own in leaves.split(scores, "author").items()} == {
        "A": 7 / 8,
        "B": 0,
    }
    assert {name: own.score for name, own in leaves.split(scores, "type").items()} == {
        "scan": 3 / 8,
        "photograph": 1,
    }


@given(
    st.lists(
        st.tuples(
            st.sampled_from("AB"), st.sampled_from("123"), st.sampled_from(TYPES), st.booleans()
        ),
        min_size=1,
    )
)
def test_the_score_is_the_nested_mean(rows):
    import pandas as pd

    table = pd.DataFrame(rows, columns=["author", "plant", "type", "right"])
    plants = table.groupby(["type", "author", "plant"]).right.mean()
    expected = plants.groupby(["type", "author"]).mean().groupby("type").mean().mean()
    scores = leaves.score(
        [picture(a, a + plant, kind) for a, plant, kind, _ in rows], 2 - table.right.to_numpy()
    )
    assert scores.score == pytest.approx(expected) == 1 - sum(item["lost"] for item in scores.items)


@pytest.mark.parametrize("name", ["shuffled", "platanus"])
def test_the_organisers_program_agrees(name, real):
    package = Path(os.environ["FIRSTRUN_TEST_DATA"], "practice/clef2011")
    if not package.is_dir():
        pytest.skip("needs the package of 2011")
    expected = {"shuffled": [0.607181, 0.574165, 0.679839], "platanus": [0, 0.076923, 0.041830]}[
        name
    ]
    metrics = firstrun.score("plant2011", real / f"plant2011/{name}.txt", package).metrics
    assert [metrics[kind] for kind in TYPES] == pytest.approx(expected, abs=1e-6)


def test_a_run_as_people_save_it(tmp_path):
    text = (
        "1.jpg Platanus x hispanica 2 0.25\n1.jpg Acer campestre 1 0.5\n2.jpg Acer campestre 1 1\n"
    )
    for spelled in [text, *list(spellings(text, " "))[:6], text.replace(" ", "\t")]:
        answers = firstrun.read_run("plant2011", written(tmp_path, "a_run1.txt", spelled))
        assert answers == {
            "1.jpg": ["Acer campestre", "Platanus x hispanica"],
            "2.jpg": ["Acer campestre"],
        }


def test_check_names_a_missing_picture_and_a_tie(demo, trained, tmp_path):
    lines, test = trained("plant2011")[1][0].read_text().splitlines(), demo("plant2011").test
    name = lines[0].split()[0]
    missing = written(
        tmp_path, "a_run1.txt", "".join(f"{line}\n" for line in lines if line.split()[0] != name)
    )
    assert name in firstrun.check("plant2011", missing, test)[0].message
    lines[1] = lines[1].replace(" 2 ", " 1 ")
    assert firstrun.check(
        "plant2011", written(tmp_path, "a_run2.txt", "\n".join(lines) + "\n"), test
    )


@pytest.mark.parametrize(
    ("task", "other"), [("plant2014", "plant2011"), ("plant2011", "plant2014")]
)
def test_a_folder_of_the_other_edition_is_named(task, other, demo, tmp_path):
    with pytest.raises(firstrun.InputError, match=other):
        firstrun.train(task, demo(other).train, tmp_path, "smoke")


def test_every_figure_on_paper():
    """Ann has a right and a wrong scan, of two plants. Bo has a right scan, and the only photograph, which is wrong."""
    rows = [
        ("1", "Ann", "scan"),
        ("2", "Ann", "scan"),
        ("3", "Bo", "scan"),
        ("3", "Bo", "photograph"),
    ]
    pictures = [
        Photo(None, None, f"{n}.jpg", plant, author=who, type=kind)
        for n, (plant, who, kind) in enumerate(rows)
    ]
    scores = leaves.score(pictures, np.array([1, 2, 1, 0]))
    assert scores.metrics == {
        "mean": 0.375,
        "scan": 0.75,
        "photograph": 0,
        "top1": 0.5,
        "pictures": 4,
        "authors": 2,
    }
    assert (scores.task, scores.units, scores.weights) == (
        "plant2011",
        {"Ann": 0.25, "Bo": 0.5},
        {"Ann": 0.5, "Bo": 1.5},
    )
    assert [(item["query"], item["lost"]) for item in scores.items[1::2]] == [
        ("1.jpg", 0.125),
        ("3.jpg", 0.5),
    ]
    assert {name: own.score for name, own in leaves.split(scores, "author").items()} == {
        "Ann": 0.5,
        "Bo": 0.5,
    }
