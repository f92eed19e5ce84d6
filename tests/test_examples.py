"""The examples and the pages that teach by example, run as written."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, finished, run_page, written
from PIL import Image

import firstrun
from firstrun.datasets.rooms.records import read_test
from firstrun.media.clouds import read_depth

EXAMPLES = {
    "plants": "plant2014",
    "rooms": "robot2014",
    "places": "robot2009",
    "lifelog": "lmrt2018",
    "events": "sem2015",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def root_of(data):
    """Return the folder that holds all of a demo's data."""
    return next(folder for folder in data.truth.parents if folder.name == "data")


@pytest.mark.parametrize(("name", "task"), EXAMPLES.items())
def test_an_example_writes_a_valid_run_above_chance(name, task, demo, tmp_path, monkeypatch):
    data = demo(task)
    monkeypatch.setattr(sys, "argv", [name, str(root_of(data))])
    run = runpy.run_path(ROOT / f"examples/{name}.py")["run"]
    assert firstrun.check(task, run, data.test, **data.options.get("check", {})) == []

    chance_files = []
    for ending, text in data.chance.items():
        chance_files.append(written(tmp_path, f"chance_run1{ending}", text))
    by_chance = firstrun.score(task, chance_files[0], data.truth).score
    assert firstrun.score(task, run, data.truth).score > by_chance


def test_the_page_on_your_own_model(demo, trained, tmp_path, cli):
    for task in ("plant2014", "robot2009"):
        shutil.copytree(root_of(demo(task)), tmp_path / "firstrun-demo" / task / "data")
    model, _ = trained("plant2014")
    shutil.copytree(model, tmp_path / "firstrun-demo/plant2014/model")

    run_page(ROOT / "docs/own-model.md", cli)

    for folder in ("mine", "own", "head", "again"):
        run = f"runs/{folder}/firstrun_run1.run"
        assert firstrun.check("plant2014", run, demo("plant2014").test) == []
    rooms = firstrun.read_run("robot2009", "runs/other/firstrun_run1.results")
    assert set(rooms.values()) == {"CR"}
    assert Path("runs/plants.onnx").exists()


def test_the_tutorial_names_a_species_and_makes_a_table(cli):
    printed = run_page(ROOT / "docs/tutorial.md", cli)
    # The header of `identify`'s table, and the start of its first row.
    assert re.search(r"name +probability +kind\nFlora rubra", printed)
    assert Path("runs/names.csv").read_text().startswith("file,species,probability,sure,")
    assert Path("runs/flora/report_suspect_labels.csv").exists()
    assert "Where each run wins" in Path("runs/paper.html").read_text()

    table = Path("runs/table.tex").read_text()
    methods = re.findall(r"(?m)^(\S+) & \$.*\\pm", table)  # The first cell of each row with a ±.
    assert sorted(methods) == [rf"image\_size={size}" for size in (24, 32, 48)]
    assert r"\mathbf" in table
    assert "published" not in table
    if shutil.which("pdflatex"):
        paper = (
            r"\documentclass{article}\usepackage{booktabs}"
            r"\begin{document}\input{runs/table}\end{document}"
        )
        finished(["pdflatex", "-halt-on-error", written(Path(), "paper.tex", paper)])


def test_the_example_of_an_own_fusion_ends_in_a_comparison(demo, trained, monkeypatch):
    script = ROOT / "examples/fusion.py"
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Seeding leaves variables behind.
    model, _ = trained("plant2014")
    words = ["fusion", "plant2014", str(demo("plant2014").train), str(model)]
    monkeypatch.setattr(sys, "argv", words)

    comparison = runpy.run_path(script)["comparison"]

    scores = {row["run"]: row["score"] for row in comparison.rows}
    assert scores.keys() == {"attention.npz", "model"}
    assert scores["attention.npz"] > 0.7
    assert len(script.read_text().splitlines()) < 50


def test_the_page_on_fusion_ends_in_a_table_by_view(demo, tmp_path, cli):
    shutil.copytree(root_of(demo("plant2014")), tmp_path / "firstrun-demo/plant2014/data")
    run_page(ROOT / "docs/fusion.md", cli)
    table = Path("runs/by_view.tex").read_text()
    assert "$p$ (Holm)" in table
    # Each of the two runs has a row for all photos, and one for the leaves.
    rows = re.findall(r"(?m)^(?:all|Leaf) & (?:mine|baseline)", table)
    assert len(rows) == 4


def test_the_example_under_lightning_cli(demo, monkeypatch):
    data = demo("plant2014")
    words = ["cli", "--data.train", str(data.train), "--data.test", str(data.test)]
    words += ["--trainer.max_epochs", "8", "--model.lr", "0.01"]
    monkeypatch.setattr(sys, "argv", words)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Seeding leaves variables behind.
    run = runpy.run_path(ROOT / "examples/lightning_cli.py")["run"]
    assert firstrun.check("plant2014", run, data.test) == []
    assert firstrun.score("plant2014", run, data.truth).score > 0.5


def test_the_page_on_a_robot_and_its_onnx_file_give_identifys_answers(cli, monkeypatch):
    run_page(ROOT / "docs/robot.md", cli)
    assert Path("runs/frames.csv").read_text().startswith("frame,file,room,probability,objects\n")
    page = Path("runs/robot/report.html").read_text()
    for title in ("Precision and recall of each object", "falsely claimed", "What depth changed"):
        assert title in page

    _, [frame, *_] = read_test(Path("firstrun-demo/robot2014/data"))
    millimetres = np.nan_to_num(1000 * read_depth(frame.cloud)).astype(np.uint16)
    Image.fromarray(millimetres).save("depth.png")
    script = ROOT / "examples/onnx_rooms.py"
    assert "import firstrun" not in script.read_text()
    for files in ([str(frame.photo), "depth.png"], [str(frame.photo)]):
        monkeypatch.setattr(sys, "argv", ["onnx_rooms", "runs/robot.onnx", *files])
        answers = firstrun.identify("runs/robot", files)
        expected = {answer["name"]: answer["probability"] for answer in answers}
        assert runpy.run_path(script)["probabilities"] == pytest.approx(expected, abs=1e-3)
