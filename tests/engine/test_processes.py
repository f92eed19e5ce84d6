"""Real commands: killed and run again, on two processes, and on two torchrun nodes."""

import csv
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import command, finished

import firstrun

TUNING = {"finetune": True, "epochs": 6, "head_epochs": 60, "batch_size": 16, "averaging": 0.3}
WORDS = [f"{key}={value}" for key, value in TUNING.items()]
# Each fsync waits, so that the test has time to kill the command at the stage it wants.
SLOWED = "import os, sys, time, firstrun.cli as c; os.fsync = lambda _: time.sleep(0.15); sys.exit(c.main())"


def kill_when(words, reached):
    with subprocess.Popen(
        [sys.executable, "-c", SLOWED, *map(str, words)], stderr=subprocess.PIPE, text=True
    ) as process:
        while not reached():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.kill()


def test_training_killed_at_each_stage_ends_as_an_unbroken_one(demo, tmp_path, monkeypatch, cli):
    data, model, cache = demo("plant2014"), tmp_path / "model", tmp_path / "cache"
    firstrun.train("plant2014", data.train, tmp_path / "unbroken", "smoke", **TUNING)
    expected = firstrun.predict(
        "plant2014", data.test, tmp_path / "expected", tmp_path / "unbroken"
    )[0].read_text()
    monkeypatch.setenv("FIRSTRUN_CACHE", str(cache))
    words, kept = (
        ["train", "plant2014", "--data", data.train, "--out", model, "--config", "smoke", *WORDS],
        {},
    )
    for pattern in (
        "cache/shelves/pixels*/*.shard",
        "model/backbone.ckpt",
        "cache/shelves/features*/*.shard",
        "model/heads.ckpt",
    ):
        kill_when(words, lambda pattern=pattern: any(tmp_path.glob(pattern)))
        kept = {path: path.stat().st_mtime_ns for path in cache.glob("shelves/*/*.shard")} | kept
        assert not (model / "model.ckpt").exists()
    assert (
        "did not finish"
        in cli(
            "predict", "plant2014", "--data", data.test, "--checkpoint", model, "--out", tmp_path
        )[2]
    )
    status, _, err = cli(*words)
    assert status == 0 and "Resuming from epoch 6 of 6 (backbone)" in err and "of 60 (heads)" in err
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert (
        firstrun.predict("plant2014", data.test, tmp_path / "runs", model)[0].read_text()
        == expected
    )


def probabilities(folder):
    with np.load(folder / "firstrun_run1_details.npz") as details:
        return (
            details["observations"].tolist(),
            details["best"][:, 0].tolist(),
            pytest.approx(details["probabilities"], abs=1e-4),
        )


def same_answers(folder, other):
    ours, theirs = probabilities(folder), probabilities(other)
    return ours[:2] == theirs[:2] and ours[2].expected == theirs[2]


def test_two_processes_train_together_and_predict_as_one(demo, tmp_path, empty_cache):
    data, model = demo("plant2014"), tmp_path / "model"
    done = finished(
        command(
            "train",
            "plant2014",
            "--data",
            data.train,
            "--out",
            model,
            "--config",
            "smoke",
            *WORDS,
            "devices=2",
            "device=cpu",
            "limit=107",
        )
    )
    with (model / "logs/backbone/version_0/metrics.csv").open() as file:
        counted = {row["held_out_items"].removesuffix(".0") for row in csv.DictReader(file)}
    assert done.stdout.count("held_out_photos") == 1 and counted == {
        done.stdout.split("held_out_photos")[1].split()[0]
    }
    finished(
        command(
            "predict",
            "plant2014",
            "--data",
            data.train,
            "--checkpoint",
            model,
            "--out",
            tmp_path / "two",
            "devices=2",
            "device=cpu",
            "batch_size=7",
        )
    )
    assert firstrun.check("plant2014", tmp_path / "two/firstrun_run1_image.run", data.train) == []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRSTRUN_CACHE", str(tmp_path / "other"))
        firstrun.predict("plant2014", data.train, tmp_path / "one", model)
    assert same_answers(tmp_path / "two", tmp_path / "one")


def test_two_torchrun_nodes_predict_as_one_process(demo, trained, tmp_path):
    model, runs = trained("plant2014")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    words = command(
        "predict",
        "plant2014",
        "--data",
        demo("plant2014").test,
        "--checkpoint",
        model,
        "--out",
        tmp_path / "runs",
        "device=cpu",
    )[1:]
    environment = os.environ | {"FIRSTRUN_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen([*launch, "--node-rank=1", *words], env=environment) as second:
        try:
            finished([*launch, "--node-rank=0", *words], env=environment)
            assert second.wait(120) == 0
        finally:
            second.terminate()
    assert same_answers(tmp_path / "runs", runs[0].parent)
