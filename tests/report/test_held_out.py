"""The report on a model's held-out items, and the pages that set two runs against each other."""

from pathlib import Path

import numpy as np
import pytest

import firstrun
from firstrun.report import mistakes
from firstrun.report.held_out import HeldOut


def test_what_fusion_gains_on_paper():
    """An oak has three photos, of which one is right alone; fused, they are right.

    An ash has one photo, which is wrong.
    """
    oak = [1.0, 0.0]
    ash = [0.0, 1.0]
    held_out = HeldOut(
        files=["1", "2", "3", "4"],
        folder=Path(),
        names=np.array(["oak", "ash"]),
        labels=np.array([0, 0, 0, 1]),
        probabilities=np.array([oak, ash, ash, oak]),
        columns={
            "fused": np.array([oak, oak, oak, oak]),
            "observation": np.array(["a", "a", "a", "b"]),
            "view": np.array(["Leaf", "Fruit", "Leaf", ""]),
        },
    )
    [section] = mistakes._fusion_gains(held_out)
    (_, by_size), (_, by_views) = section.tables

    # The number of observations, the accuracy of one photo, that after fusion, and the gain.
    of_ash = (1, 0, 0, 0)
    of_oak = (1, pytest.approx(1 / 3), 1, pytest.approx(2 / 3))
    assert by_size == [("1", *of_ash), ("3 to 4", *of_oak)]
    assert by_views == [("(no tag)", *of_ash), ("Fruit + Leaf", *of_oak)]


@pytest.mark.parametrize("task", ["plant2025", "lmrt2018", "sem2015"])
def test_a_page_pictures_the_items_that_a_run_wins(task, demo, trained, tmp_path, cli):
    data = demo(task)
    run = trained(task)[1][0]
    blind_files = []
    for ending, text in data.chance.items():
        path = tmp_path / f"blind_run1{ending}"
        path.write_text(text)
        blind_files.append(path)
    blind_run = blind_files[0]

    score = firstrun.score(task, run, data.truth).score
    blind_score = firstrun.score(task, blind_run, data.truth).score
    assert score > blind_score

    page = tmp_path / "page.html"
    status, _, _ = cli("report", task, run, blind_run, "--truth", data.truth, "--out", page)
    assert status == 0
    assert f"won by {run.name}" in page.read_text()
