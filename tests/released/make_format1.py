"""Makes format1.tar.xz. It runs only with commit e6c9b57 installed.

    python make_format1.py OUT.tar.xz

The data is that commit's demo data, made smaller. It is kept in the archive, because a model folder
knows its data by its bytes.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import archives
from PIL import Image

import firstrun
from firstrun.demo import robot2014
from firstrun.tasks import all_tasks

TUNING = {"finetune": True, "epochs": 6, "head_epochs": 8, "batch_size": 16, "averaging": 0.3}
# The command line, with a pause at each file that it writes, so that it can be killed in time.
SLOWED = (
    "import os, sys, time, firstrun.cli as c; "
    "os.fsync = lambda _: time.sleep(0.5); sys.exit(c.main())"
)
# These stages are large, and only for more epochs.
DROPPED = ("robot2014/model/heads.ckpt", "tuned/model/backbone.ckpt")


def shrink(task, folder):
    """Compress the frames of robot2009, and all sound."""
    if task == "robot2009":
        for path in folder.rglob("*.png"):
            Image.open(path).save(path.with_suffix(".jpg"), quality=85)
            path.unlink()

    for path in folder.rglob("*.wav"):
        command = ["ffmpeg", "-v", "error", "-i", path, "-b:a", "24k", path.with_suffix(".m4a")]
        subprocess.run(command, check=True)
        path.unlink()
    for name in ("timestamps.csv", "clusters.txt"):
        for path in folder.rglob(name):
            path.write_text(path.read_text().replace(".wav", ".m4a"))


def train_to_the_end(name, task, demo, settings):
    """Train a model, predict and score, and return its case."""
    options = {}
    for command, paths in demo.options.items():
        options[command] = {key: str(path) for key, path in paths.items()}
    case = {
        "task": task,
        "train": str(demo.train),
        "test": str(demo.test),
        "truth": str(demo.truth),
        "options": options,
        "settings": settings,
    }

    archives.train(name, case)
    runs = archives.predict(name, case)
    scored_runs = runs[: all_tasks()[task].scored_files]
    case["scores"] = [firstrun.score(task, run, demo.truth).score for run in scored_runs]
    return case


def train_until_killed(name, demo):
    """Start to fine-tune for plant2014, and kill the process once it has saved an epoch."""
    words = ["train", "plant2014", "--data", demo.train, "--out", f"{name}/model"]
    words += ["--config", "smoke"]
    words += [f"{key}={value}" for key, value in TUNING.items()]
    with subprocess.Popen([sys.executable, "-c", SLOWED, *words]) as process:
        while not Path(f"{name}/model/backbone.ckpt").exists():
            time.sleep(0.01)
        process.kill()


def main(out):
    robot2014.SIZE = (32, 24)
    with archives.scratch_folder() as scratch:
        demos = {}
        for name, task in all_tasks().items():
            demos[name] = task.part("demo").make(Path(name, "data"))
            shrink(name, Path(name, "data"))

        index = {name: train_to_the_end(name, name, demo, {}) for name, demo in demos.items()}
        index["tuned"] = train_to_the_end("tuned", "plant2014", demos["plant2014"], TUNING)
        train_until_killed("killed", demos["plant2014"])

        archives.write_index("index.json", index)
        for name in DROPPED:
            Path(name).unlink()
        shutil.make_archive(str(out).removesuffix(".tar.xz"), "xztar", scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
