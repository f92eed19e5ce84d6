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
SLOWED = """import os, sys, time, firstrun.cli
os.fsync = lambda _: time.sleep(0.15)
sys.exit(firstrun.cli.main())
"""


# A file that shows that training has reached each stage, in the order of the stages.
STAGE_FILES = [
    "cache/shelves/pixels*/*.shard",
    "model/backbone.ckpt",
    "cache/shelves/features*/*.shard",
    "model/heads.ckpt",
]


def train_words(data, model):
    return ["train", "plant2014", "--data", data, "--out", model, "--config", "smoke", *WORDS]


def predict_words(data, model, out):
    return ["predict", "plant2014", "--data", data, "--checkpoint", model, "--out", out]


def kill_when(words, folder, pattern):
    """Start a command, and kill it as soon as a file in `folder` matches the pattern."""
    slowed = [sys.executable, "-c", SLOWED, *map(str, words)]
    with subprocess.Popen(slowed, stderr=subprocess.PIPE, text=True) as process:
        while not any(folder.glob(pattern)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.kill()


def test_training_killed_at_each_stage_ends_as_an_unbroken_one(demo, tmp_path, monkeypatch, cli):
    data = demo("plant2014")
    unbroken = tmp_path / "unbroken"
    firstrun.train("plant2014", data.train, unbroken, "smoke", **TUNING)
    expected = firstrun.predict("plant2014", data.test, tmp_path / "expected", unbroken)

    model = tmp_path / "model"
    cache = tmp_path / "cache"
    monkeypatch.setenv("FIRSTRUN_CACHE", str(cache))
    words = train_words(data.train, model)
    first_written = {}
    for pattern in STAGE_FILES:
        kill_when(words, tmp_path, pattern)
        for shard in cache.glob("shelves/*/*.shard"):
            first_written.setdefault(shard, shard.stat().st_mtime_ns)
        assert not (model / "model.ckpt").exists()
    _, _, err = cli(*predict_words(data.test, model, tmp_path))
    assert "did not finish" in err

    status, _, err = cli(*words)
    assert status == 0
    assert "Resuming from epoch 6 of 6 (backbone)" in err
    assert "of 60 (heads)" in err
    # Nothing in the cache was computed twice.
    assert first_written == {shard: shard.stat().st_mtime_ns for shard in first_written}
    runs = firstrun.predict("plant2014", data.test, tmp_path / "runs", model)
    assert runs[0].read_text() == expected[0].read_text()


def assert_same_details(folder, other):
    name = "firstrun_run1_details.npz"
    with np.load(folder / name) as ours, np.load(other / name) as theirs:
        assert ours["observations"].tolist() == theirs["observations"].tolist()
        assert ours["best"][:, 0].tolist() == theirs["best"][:, 0].tolist()
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-4)


def test_two_processes_train_together_and_predict_as_one(demo, tmp_path, empty_cache):
    data = demo("plant2014")
    model = tmp_path / "model"
    two_processes = ["devices=2", "device=cpu"]
    done = finished(command(*train_words(data.train, model), *two_processes, "limit=107"))

    # Only one process prints the figures, and validation counts each held-out photo once.
    assert done.stdout.count("held_out_photos") == 1
    held_out = done.stdout.split("held_out_photos")[1].split()[0]
    with (model / "logs/backbone/version_0/metrics.csv").open() as file:
        counted = {row["held_out_items"].removesuffix(".0") for row in csv.DictReader(file)}
    assert counted == {held_out}

    words = predict_words(data.train, model, tmp_path / "two")
    finished(command(*words, *two_processes, "batch_size=7"))
    assert firstrun.check("plant2014", tmp_path / "two/firstrun_run1_image.run", data.train) == []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRSTRUN_CACHE", str(tmp_path / "other"))
        firstrun.predict("plant2014", data.train, tmp_path / "one", model)
    assert_same_details(tmp_path / "two", tmp_path / "one")


def test_two_torchrun_nodes_predict_as_one_process(demo, trained, tmp_path):
    model, runs = trained("plant2014")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port}"]
    predict = predict_words(demo("plant2014").test, model, tmp_path / "runs")
    words = command(*predict, "device=cpu")[1:]  # torchrun names the interpreter itself.
    environment = os.environ | {"FIRSTRUN_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen([*launch, "--node-rank=1", *words], env=environment) as second:
        try:
            finished([*launch, "--node-rank=0", *words], env=environment)
            assert second.wait(timeout=120) == 0
        finally:
            second.terminate()
    assert_same_details(tmp_path / "runs", runs[0].parent)
