"""The command line: settings, the messages for mistakes, and the commands that run others."""

import os
import shutil
import sys

import pytest
import torch
from helpers import ROOT, command, finished, written

from firstrun.config import read_preset
from firstrun.models.plants.settings import PlantSettings


def test_an_unknown_key_is_refused_before_torch_loads(demo, tmp_path):
    data = demo("plant2014").train
    words = ["train", "plant2014", "--data", str(data), "--out", str(tmp_path), "epoch=3"]
    script = (
        "import sys\n"
        "from firstrun.cli import main\n"
        f"assert main({words}) == 2\n"
        "assert 'torch' not in sys.modules\n"
    )
    process = finished([sys.executable, "-c", script])
    assert process.stderr == "error: unknown setting 'epoch'; did you mean epochs?\n"


def test_names_that_the_terminal_cannot_show(tmp_path):
    run = written(tmp_path, "offsets.txt", "a\t0\ncafé\t3\n")
    words = command("score", "sem2015", run, "--truth", tmp_path, "--per-item")
    process = finished(words, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in process.stdout


def test_a_preset_as_people_save_it(tmp_path):
    text = (
        "\ufeff# mine\r\n"
        "Epochs : 3\r\n"
        "\r\n"
        "lr: 1e-3\r\n"
        "batch-size: '8'\r\n"
        "finetune: Yes\r\n"
        "augment: 0,5\r\n"
    )
    path = written(tmp_path, "mine.yml", text)
    assert read_preset(PlantSettings, "plant2014", path) == {
        "epochs": 3,
        "lr": 0.001,
        "batch_size": 8,
        "finetune": True,
        "augment": 0.5,
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train plants2014 --data {train} --out {out}", "did you mean plant2014"),
        ("train plant2014 --data {train} --out {out} --config smok", "did you mean smoke"),
        ("train plant2014 --data {train} --out {out} epochs=0", "at least 1"),
        ("train plant2014 --data {train} --out {train}/model", "inside the data folder"),
        ("train plant2014 --data {test} --out {out}", "no XML file here has a ClassId"),
        ("train plant2014 --data {train} --out {model} --config smoke seed=1", "seed=0 (now 1)"),
        (
            "train plant2014 --data {train} --out {model} --config smoke epochs=2",
            "epochs=8 (now 2)",
        ),
        (
            "train plant2014 --data {train} --out {out} --config smoke backbone=no_such_net",
            "backbone=FOLDER",
        ),
        ("predict plant2014 --data {test} --out {out}", "--checkpoint"),
        ("predict robot2009 --data {test} --out {out} --checkpoint {model}", "is for plant2014"),
        ("predict plant2014 --data {test} --out {out} --checkpoint {model} --run 0", "from 1"),
        (
            "predict plant2014 --data {test} --out {out} --checkpoint {model} --team ../x",
            "file names",
        ),
        (
            "predict plant2014 --data {test} --out {out} --checkpoint {model} image_size=99",
            "cannot change",
        ),
        ("score plant2014 {out} --truth {test}", "no such file"),
        ("align {out}", "at least two"),
    ],
)
def test_a_mistake_gets_one_message(words, cause, demo, trained, tmp_path, cli):
    paths = {
        "train": demo("plant2014").train,
        "test": demo("plant2014").test,
        "out": tmp_path / "out",
        "model": trained("plant2014")[0],
    }
    filled_words = [word.format(**paths) for word in words.split()]
    status, out, err = cli(*filled_words)
    assert status == 2, err
    assert out == ""
    assert cause in err
    assert err.count("\n") == 1, err


def test_more_epochs_and_another_batch_size_resume(demo, trained, tmp_path, cli):
    data = demo("plant2014").train
    model = shutil.copytree(trained("plant2014")[0], tmp_path / "model")
    settings = ["--config", "smoke", "epochs=10", "batch_size=5"]
    status, _, err = cli("train", "plant2014", "--data", data, "--out", model, *settings)
    assert status == 0
    assert "Resuming from epoch 8 of 10" in err  # The preset `smoke` has 8 epochs.


def test_cut_and_newer_checkpoints_are_refused(demo, trained, tmp_path, cli):
    whole = trained("plant2014")[0] / "model.ckpt"
    checkpoint = torch.load(whole, weights_only=True)
    checkpoint["format"] = 99
    torch.save(checkpoint, tmp_path / "newer.ckpt")
    written(tmp_path, "cut.ckpt", whole.read_bytes()[:5000])

    predict = ["predict", "plant2014", "--data", demo("plant2014").test, "--out", tmp_path]
    causes = {"newer.ckpt": "upgrade firstrun", "cut.ckpt": "not a whole checkpoint"}
    for name, cause in causes.items():
        _, _, err = cli(*predict, "--checkpoint", tmp_path / name)
        assert name in err
        assert cause in err


@pytest.mark.parametrize("name", ["train", "predict"])
def test_the_root_scripts_are_the_subcommands(name):
    process = finished([sys.executable, ROOT / f"{name}.py", "robot2014", "--help"])
    assert f"usage: firstrun {name} robot2014" in process.stdout


def test_the_demo_never_deletes_a_folder_of_yours(tmp_path, cli):
    notes = written(tmp_path, "robot2009/notes.txt", "keep")
    status, _, _ = cli("demo", "robot2009", "--out", tmp_path)
    assert status == 2
    assert notes.exists()


@pytest.mark.parametrize(
    ("figure", "needs", "expected_status", "verdict"),
    [(0.75, ".", 0, "ok"), (0.7, ".", 1, "MISMATCH"), (0.7, "absent", 0, "skipped")],
)
def test_reproduce(figure, needs, expected_status, verdict, tmp_path, cli):
    # The run has the right number of times and half the minutes, so it scores (1 + 0.5) / 2.
    written(tmp_path, "gt.txt", "1,2,10\n")
    written(tmp_path, "a.csv", "1,2,5\n")
    score_arguments = "adlt2018 {data}/a.csv --truth {data}/gt.txt"
    text = (
        "row:\n"
        f"  needs: {needs}\n"
        "  commands: [list]\n"
        "  figures:\n"
        f"    score: {{score: '{score_arguments}', expected: {figure}, tolerance: 0.01}}\n"
    )
    table = written(tmp_path, "t.yaml", text)
    status, out, _ = cli("reproduce", "--table", table, "--data", tmp_path)
    assert status == expected_status
    assert verdict in out.splitlines()[1]

    # A command that fails makes its row fail, unless that is skipped.
    table.write_text(text.replace("[list]", "[list nothing]"))
    status, _, _ = cli("reproduce", "--table", table, "--data", tmp_path)
    assert status == (0 if verdict == "skipped" else 1)
