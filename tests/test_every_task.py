"""What holds for every registered task, so that a new one is covered without a test of its own."""

import json
import re
import shutil
import sys
from dataclasses import fields
from html.parser import HTMLParser

import pytest
import torch
from helpers import finished, flags, written

import firstrun
from firstrun.config import presets, read_preset
from firstrun.tasks import all_tasks, find

pytestmark = pytest.mark.parametrize("task", all_tasks())


def test_the_demo_run_is_valid_and_well_above_chance(task, demo, trained, tmp_path, cli):
    data, runs = demo(task), trained(task)[1]
    for run in runs[: find(task).benchmark.scored_files]:
        assert (
            cli("check", task, run, "--data", data.test, *flags(data.options.get("check", {})))[0]
            == 0
        )
    blind = [
        written(tmp_path, f"chance_run1{ending}", text) for ending, text in data.chance.items()
    ]
    printed = json.loads(
        cli("score", task, runs[0], "--truth", data.truth, "--json", "--per-item")[1]
    )
    best = printed["metrics"].get("maximum", 1)
    assert printed["task"] == task and printed["items"]
    assert printed["score"] > (firstrun.score(task, blind[0], data.truth).score + best) / 2


def test_the_points_lost_add_up_to_the_maximum(task, demo, tmp_path):
    blind = [
        written(tmp_path, f"chance_run1{ending}", text)
        for ending, text in demo(task).chance.items()
    ]
    scores = firstrun.score(task, blind[0], demo(task).truth)
    assert scores.score + sum(item["lost"] for item in scores.items) == pytest.approx(
        scores.metrics.get("maximum", 1)
    )


def test_a_run_says_how_it_was_made(task, trained):
    folder = trained(task)[1][0].parent
    record = json.loads((folder / "firstrun_run1.json").read_text())
    assert (record["task"], record["pretrained"], record["own_prompts"], record["seed"]) == (
        task,
        False,
        False,
        0,
    )
    assert (
        len(record["method"]) > 100
        and "torch" in record["versions"]
        and (folder / "firstrun_run1_details.npz").exists()
    )


def test_checkpoints_hold_only_weights_and_are_versioned(task, trained):
    paths = list(trained(task)[0].glob("*.ckpt"))
    assert {torch.load(path, weights_only=True)["format"] for path in paths} == {4}


def test_the_same_seed_gives_the_same_run_from_a_messy_copy(
    task, demo, trained, tmp_path, empty_cache
):
    """The copy has an extra level from unpacking, litter and upper-case endings, and must stay as it is."""
    data, moved = demo(task), {}
    for n, folder in enumerate({data.train, data.test}):
        copy = shutil.copytree(folder, tmp_path / str(n) / "unpacked")
        moved[folder] = copy.parent
        for path in [
            path for path in copy.rglob("*") if path.suffix in (".png", ".pcd", ".mat", ".xml")
        ]:
            path.rename(path.with_suffix(path.suffix.upper()))
        for name in (
            ".DS_Store",
            "__MACOSX/unpacked/._1.jpg",
            "unpacked/._1.xml",
            "unpacked/Thumbs.db",
        ):
            written(copy.parent, name, b"\0\5\26\7")
    before = sorted(path for folder in moved.values() for path in folder.rglob("*"))
    firstrun.train(
        task, moved[data.train], tmp_path / "model", "smoke", **data.options.get("train", {})
    )
    runs = firstrun.predict(
        task,
        moved[data.test],
        tmp_path / "runs",
        tmp_path / "model",
        **data.options.get("predict", {}),
    )
    assert [run.read_text() for run in runs] == [run.read_text() for run in trained(task)[1]]
    assert before == sorted(path for folder in moved.values() for path in folder.rglob("*"))


def test_limit_gives_a_quick_try(task, demo, tmp_path):
    data = demo(task)
    firstrun.train(
        task,
        data.train,
        tmp_path / "model",
        "smoke",
        limit=5,
        epochs=1,
        **data.options.get("train", {}),
    )
    runs = firstrun.predict(
        task, data.test, tmp_path, tmp_path / "model", limit=3, **data.options.get("predict", {})
    )
    assert firstrun.read_run(task, runs[0])


def test_inspect_passes_the_demo_and_a_wrong_folder_is_explained(task, demo, tmp_path, cli):
    status, out, _ = cli("inspect", task, "--data", demo(task).test, "--json")
    assert (status, json.loads(out)["faults"]) == (0, [])
    status, _, err = cli("inspect", task, "--data", tmp_path)
    assert status == 2 and err.startswith(f"error: {tmp_path}: ") and err.count("\n") == 1


def test_every_preset_is_valid(task):
    assert {"default", "smoke"} <= presets(task).keys()
    for name in presets(task):
        assert read_preset(find(task).settings, task, name).keys() <= {
            key.name for key in fields(find(task).settings)
        }


def test_scoring_and_checking_load_no_torch(task, demo, trained):
    run, truth = trained(task)[1][0], demo(task).truth
    commands = [
        ["score", task, str(run), "--truth", str(truth)],
        ["check", task, str(run)],
        ["list", task],
    ]
    finished(
        [
            sys.executable,
            "-c",
            f"import sys, firstrun.cli as c; assert not any(map(c.main, {commands})) and 'torch' not in sys.modules",
        ]
    )


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.seen = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.seen.append((tag, dict(attributes)))


@pytest.mark.parametrize("with_truth", [True, False])
def test_a_report_is_self_contained(task, demo, trained, tmp_path, cli, with_truth):
    truth = ["--truth", demo(task).truth] if with_truth else []
    assert (
        cli("report", task, trained(task)[1][0].parent, *truth, "--out", tmp_path / "a.html")[0]
        == 0
    )
    text = (tmp_path / "a.html").read_text()
    sources = [attributes["src"] for tag, attributes in Tags(text).seen if tag == "img"]
    assert sources and all(source.startswith("data:image/") for source in sources)
    assert (
        not re.search(r"<script|<link|https?:", text)
        and ("No truth was given" in text) != with_truth
    )


def test_another_programs_run_can_be_reported_and_compared(task, demo, trained, tmp_path, cli):
    data = demo(task)
    blind = [  # noqa: RUF015
        written(tmp_path, f"<i>chance_run1{ending}", text) for ending, text in data.chance.items()
    ][0]
    assert (
        cli(
            "report",
            task,
            blind,
            "--data",
            data.test,
            "--truth",
            data.truth,
            "--out",
            tmp_path / "a.html",
        )[0]
        == 0
    )
    assert "i" not in dict(Tags((tmp_path / "a.html").read_text()).seen)
    lines = cli("compare", task, blind, trained(task)[1][0], "--truth", data.truth)[1].splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [
        ["1", trained(task)[1][0].name],
        ["2", blind.name],
    ]
