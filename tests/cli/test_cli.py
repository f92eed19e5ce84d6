import os
import shutil
import sys

import pytest
import torch
from helpers import ROOT, command, finished, written

from firstrun.config import read_preset
from firstrun.models.plants.settings import PlantSettings


def test_an_unknown_key_is_refused_before_torch_loads(demo, tmp_path):
    words = [
        "train",
        "plant2014",
        "--data",
        str(demo("plant2014").train),
        "--out",
        str(tmp_path),
        "epoch=3",
    ]
    done = finished(
        [
            sys.executable,
            "-c",
            f"import sys, firstrun.cli as c; assert c.main({words}) == 2 and 'torch' not in sys.modules",
        ]
    )
    assert done.stderr == "error: unknown setting 'epoch'; did you mean epochs?\n"


def test_names_that_the_terminal_cannot_show(tmp_path):
    run = written(tmp_path, "offsets.txt", "a\t0\ncafé\t3\n")
    words = command("score", "sem2015", run, "--truth", tmp_path, "--per-item")
    assert "caf\\xe9" in finished(words, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_a_preset_as_people_save_it(tmp_path):
    path = written(
        tmp_path,
        "mine.yml",
        "\ufeff# mine\r\nEpochs : 3\r\n\r\nlr: 1e-3\r\nbatch-size: '8'\r\nfinetune: Yes\r\naugment: 0,5\r\n",
    )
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
    places = {
        "train": demo("plant2014").train,
        "test": demo("plant2014").test,
        "out": tmp_path / "out",
        "model": trained("plant2014")[0],
    }
    status, out, err = cli(*(word.format(**places) for word in words.split()))
    assert (status, out) == (2, "") and cause in err and err.count("\n") == 1, err


def test_more_epochs_and_another_batch_size_resume(demo, trained, tmp_path, cli):
    model = shutil.copytree(trained("plant2014")[0], tmp_path / "model")
    status, _, err = cli(
        "train",
        "plant2014",
        "--data",
        demo("plant2014").train,
        "--out",
        model,
        "--config",
        "smoke",
        "epochs=10",
        "batch_size=5",
    )
    assert status == 0 and "Resuming from epoch 8 of 10" in err


def test_cut_and_newer_checkpoints_are_refused(demo, trained, tmp_path, cli):
    whole = trained("plant2014")[0] / "model.ckpt"
    torch.save(torch.load(whole, weights_only=True) | {"format": 99}, tmp_path / "newer.ckpt")
    written(tmp_path, "cut.ckpt", whole.read_bytes()[:5000])
    for name, cause in (("newer.ckpt", "upgrade firstrun"), ("cut.ckpt", "not a whole checkpoint")):
        err = cli(
            "predict",
            "plant2014",
            "--data",
            demo("plant2014").test,
            "--out",
            tmp_path,
            "--checkpoint",
            tmp_path / name,
        )[2]
        assert name in err and cause in err


@pytest.mark.parametrize("name", ["train", "predict"])
def test_the_root_scripts_are_the_subcommands(name):
    assert (
        f"usage: firstrun {name} robot2014"
        in finished([sys.executable, ROOT / f"{name}.py", "robot2014", "--help"]).stdout
    )


def test_the_demo_never_deletes_a_folder_of_yours(tmp_path, cli):
    mine = written(tmp_path, "robot2009/notes.txt", "keep")
    assert cli("demo", "robot2009", "--out", tmp_path)[0] == 2 and mine.exists()


@pytest.mark.parametrize(
    ("expected", "needs", "status", "verdict"),
    [(0.75, ".", 0, "ok"), (0.7, ".", 1, "MISMATCH"), (0.7, "absent", 0, "skipped")],
)
def test_reproduce(expected, needs, status, verdict, tmp_path, cli):
    written(tmp_path, "gt.txt", "1,2,10\n")
    written(tmp_path, "a.csv", "1,2,5\n")
    figure = f"{{score: 'adlt2018 {{data}}/a.csv --truth {{data}}/gt.txt', expected: {expected}, tolerance: 0.01}}"
    table = written(
        tmp_path,
        "t.yaml",
        f"row:\n  needs: {needs}\n  commands: [list]\n  figures:\n    score: {figure}\n",
    )
    found, out, _ = cli("reproduce", "--table", table, "--data", tmp_path)
    assert found == status and verdict in out.splitlines()[1]
    table.write_text(table.read_text().replace("[list]", "[list nothing]"))
    assert cli("reproduce", "--table", table, "--data", tmp_path)[0] == int(verdict != "skipped")
