"""The report on a model's held-out items, and the pages that set two runs against each other."""

from pathlib import Path

import numpy as np
import pytest

import firstrun
from firstrun.report import held_out


def test_what_fusion_gains_on_paper():
    """Oak has three photos, one of them right alone, and is right once fused. Ash has one photo, which is wrong."""
    alone, fused = np.eye(2)[[0, 1, 1, 0]], np.eye(2)[[0, 0, 0, 0]]
    columns = {
        "fused": fused,
        "observation": np.array([*"aaab"]),
        "view": np.array(["Leaf", "Fruit", "Leaf", ""]),
    }
    held = held_out.HeldOut(
        [*"1234"], Path(), np.array(["oak", "ash"]), np.array([0, 0, 0, 1]), alone, columns
    )
    [section] = held_out._fusion(held)
    (_, by_size), (_, by_views) = section.tables
    gains = (1, pytest.approx(1 / 3), 1, pytest.approx(2 / 3))
    assert by_size == [("1", 1, 0, 0, 0), ("3 to 4", *gains)]
    assert by_views == [("(no tag)", 1, 0, 0, 0), ("Fruit + Leaf", *gains)]


@pytest.mark.parametrize("task", ["plant2025", "lmrt2018", "sem2015"])
def test_a_page_pictures_the_items_that_a_run_wins(task, demo, trained, tmp_path, cli):
    data, run = demo(task), trained(task)[1][0]
    for ending, text in data.chance.items():
        (tmp_path / f"blind_run1{ending}").write_text(text)
    blind = tmp_path / f"blind_run1{next(iter(data.chance))}"
    assert (
        firstrun.score(task, run, data.truth).score > firstrun.score(task, blind, data.truth).score
    )
    assert (
        cli("report", task, run, blind, "--truth", data.truth, "--out", tmp_path / "page.html")[0]
        == 0
    )
    assert f"won by {run.name}" in (tmp_path / "page.html").read_text()
