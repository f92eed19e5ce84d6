"""`compare --by`, against calculations on paper."""

from pathlib import Path

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.plants import scoring as plant_scoring
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.room_labels import Answer
from firstrun.datasets.rooms import scoring as room_scoring


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("view", {"Leaf": (1 + 0.25) / 2, "Flower": (0.5 + 0) / 2}),
        ("species", {"oak": (0.75 + 0.25) / 2, "ash": 0}),
        ("author", {"A": 0.75, "B": 0.125}),
        ("photos", {"2": 0.75, "1": 0.125}),
    ],
)
def test_plants(by, expected):
    """A photo scores 1 / rank. The scores are averaged by plant, then by author, then over all.

    Author A's one plant has a leaf at rank 1 and a flower at rank 2, which gives 0.75. B's two
    plants have a leaf at rank 4, and a flower that is missed, which gives 0.125.
    """
    photos = [
        Photo(Path(), Path(), "0", "1", author="A", species="oak", view="Leaf"),
        Photo(Path(), Path(), "1", "1", author="A", species="oak", view="Flower"),
        Photo(Path(), Path(), "2", "2", author="B", species="oak", view="Leaf"),
        Photo(Path(), Path(), "3", "3", author="B", species="ash", view="Flower"),
    ]
    ranks = np.array([1, 2, 4, 0])  # 0 stands for a miss.
    scores = plant_scoring.score(photos, ranks, True)
    parts = plant_scoring.split(scores, by)
    assert {name: part.score for name, part in parts.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("by", "expected"),
    [("room", {"Hall": 1, "Toilet": 0}), ("object", {"Chair": 0.75, "Trash": -0.25})],
)
def test_rooms_and_objects(by, expected):
    """The three frames' rooms earn 1, -0.5 and 0.

    A chair is found (1) and one is missed (-0.25), and a bin is claimed in error (-0.25). So the
    hall's two frames earn 1 - 0.5 + 1 - 0.25 - 0.25 = 1.
    """
    truth = {
        1: Answer("Hall", frozenset({"Chair"})),
        2: Answer("Hall", frozenset({"Chair"})),
        3: Answer("Toilet", frozenset()),
    }
    run = {
        1: Answer("Hall", frozenset({"Chair"})),
        2: Answer("Toilet", frozenset({"Trash"})),
        3: Answer(None, frozenset()),
    }
    scores = room_scoring.score(run, truth, ["Hall", "Toilet"], ["Chair", "Trash"])
    parts = room_scoring.split(scores, by)
    assert {name: part.score for name, part in parts.items()} == expected


@pytest.mark.parametrize(
    ("task", "by", "truth", "run", "expected"),
    [
        (
            "adlt2018",
            "topic",
            "1,2,100\n2,4,10\n",
            "1,1,100\n2,4,30\n",
            # A topic's score is the mean for its times and minutes: (0.5 + 1) / 2 and (1 + 0) / 2.
            {"all": 0.625, "1": 0.75, "2": 0.5},
        ),
        (
            "robot2009",
            "room",
            "1 CR\n2 CR\n3 KT\n",
            "1 CR\n2 KT\n3 KT\n",
            # A right frame earns 1, and a wrong one -0.5.
            {"all": 1.5, "CR": 0.5, "KT": 1},
        ),
    ],
)
def test_topics_and_the_rooms_of_2009(task, by, truth, run, expected, tmp_path):
    run_file = written(tmp_path, "a_run1.csv", run)
    truth_file = written(tmp_path, "t.txt", truth)
    comparison = firstrun.compare(task, run_file, truth_file, by=by)
    assert {row[by]: row["score"] for row in comparison.rows} == expected

    latex = comparison.text("latex")
    for part in expected:
        assert f"{part} & " in latex


def test_galleries(demo, trained):
    """The demo's first gallery is the reference, three are placed, and the fifth shares nothing."""
    run = trained("sem2015")[1][0]
    comparison = firstrun.compare("sem2015", run, demo("sem2015").truth, by="gallery")
    scores = {row["gallery"]: row["score"] for row in comparison.rows}
    assert scores == {"all": 0.75, "02": 1, "03": 1, "04": 1, "05": 0}
