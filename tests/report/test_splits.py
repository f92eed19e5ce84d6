"""`compare --by`, against calculations on paper."""

from pathlib import Path

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.plants import scoring
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.rooms import scoring as rooms
from firstrun.datasets.rooms.frame import Answer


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
    """A's one plant has a leaf at rank 1 and a flower at 2. B's two have a leaf at 4, and a flower that is missed."""
    rows = [
        ("1", "A", "oak", "Leaf"),
        ("1", "A", "oak", "Flower"),
        ("2", "B", "oak", "Leaf"),
        ("3", "B", "ash", "Flower"),
    ]
    photos = [
        Photo(Path(), Path(), str(n), plant, author=a, species=s, view=v)
        for n, (plant, a, s, v) in enumerate(rows)
    ]
    parts = scoring.split(scoring.score(photos, np.array([1, 2, 4, 0]), True), by)
    assert {name: part.score for name, part in parts.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("by", "expected"),
    [("room", {"Hall": 1, "Toilet": 0}), ("object", {"Chair": 0.75, "Trash": -0.25})],
)
def test_rooms_and_objects(by, expected):
    """The rooms earn 1 and -0.5 and 0. A chair is found and one missed; a bin is claimed in error."""
    truth = [("Hall", {"Chair"}), ("Hall", {"Chair"}), ("Toilet", set())]
    said = [("Hall", {"Chair"}), ("Toilet", {"Trash"}), (None, set())]
    run, true = (
        {n: Answer(room, frozenset(seen)) for n, (room, seen) in enumerate(own, 1)}
        for own in (said, truth)
    )
    parts = rooms.split(rooms.score(run, true, ["Hall", "Toilet"], ["Chair", "Trash"]), by)
    assert {name: part.score for name, part in parts.items()} == expected


@pytest.mark.parametrize(
    ("task", "by", "truth", "run", "expected"),
    [
        (
            "adlt2018",
            "topic",
            "1,2,100\n2,4,10\n",
            "1,1,100\n2,4,30\n",
            {"all": 0.625, "1": 0.75, "2": 0.5},
        ),
        (
            "robot2009",
            "room",
            "1 CR\n2 CR\n3 KT\n",
            "1 CR\n2 KT\n3 KT\n",
            {"all": 1.5, "CR": 0.5, "KT": 1},
        ),
    ],
)
def test_topics_and_the_rooms_of_2009(task, by, truth, run, expected, tmp_path):
    comparison = firstrun.compare(
        task, written(tmp_path, "a_run1.csv", run), written(tmp_path, "t.txt", truth), by=by
    )
    assert {row[by]: row["score"] for row in comparison.rows} == expected
    assert all(f"{name} & " in comparison.text("latex") for name in expected)


def test_galleries(demo, trained):
    """The demo's fifth gallery shares nothing, and the others are placed."""
    rows = firstrun.compare(
        "sem2015", trained("sem2015")[1][0], demo("sem2015").truth, by="gallery"
    ).rows
    assert {row["gallery"]: row["score"] for row in rows} == {
        "all": 0.75,
        "02": 1,
        "03": 1,
        "04": 1,
        "05": 0,
    }
