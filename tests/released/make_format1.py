"""Makes format1.tar.xz. It runs only with commit e6c9b57 installed: python make_format1.py OUT.tar.xz

The data is that commit's demo data, made smaller. It is kept, because a model folder knows its data by its bytes.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import firstrun
from firstrun.demo import robot2014
from firstrun.tasks import all_tasks

TUNING = {"finetune": True, "epochs": 6, "head_epochs": 8, "batch_size": 16, "averaging": 0.3}
SLOWED = "import os, sys, time, firstrun.cli as c; os.fsync = lambda _: time.sleep(0.5); sys.exit(c.main())"


def shrink(task, folder):
    for path in folder.rglob("*.png") if task == "robot2009" else ():
        Image.open(path).save(path.with_suffix(".jpg"), quality=85)
        path.unlink()
    for path in folder.rglob("*.wav"):
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", path, "-b:a", "24k", path.with_suffix(".m4a")],
            check=True,
        )
        path.unlink()
    for path in (
        path for name in ("timestamps.csv", "clusters.txt") for path in folder.rglob(name)
    ):
        path.write_text(path.read_text().replace(".wav", ".m4a"))


def finished(name, task, demo, settings):
    options = {
        command: {key: str(path) for key, path in given.items()}
        for command, given in demo.options.items()
    }
    firstrun.train(
        task, demo.train, f"{name}/model", "smoke", **options.get("train", {}), **settings
    )
    runs = firstrun.predict(
        task, demo.test, f"{name}/runs", f"{name}/model", **options.get("predict", {})
    )
    record = Path(f"{name}/runs/firstrun_run1.json")
    record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    scores = [
        firstrun.score(task, run, demo.truth).score
        for run in runs[: all_tasks()[task].scored_files]
    ]
    places = {"train": str(demo.train), "test": str(demo.test), "truth": str(demo.truth)}
    return {"task": task, **places, "options": options, "settings": settings, "scores": scores}


def killed(name, demo):
    words = [
        "train",
        "plant2014",
        "--data",
        demo.train,
        "--out",
        f"{name}/model",
        "--config",
        "smoke",
    ]
    words += [f"{key}={value}" for key, value in TUNING.items()]
    with subprocess.Popen([sys.executable, "-c", SLOWED, *words]) as process:
        while not Path(f"{name}/model/backbone.ckpt").exists():
            time.sleep(0.01)
        process.kill()


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    robot2014.SIZE = (32, 24)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        demos = {
            name: task.part("demo").make(Path(name, "data")) for name, task in all_tasks().items()
        }
        for name in demos:
            shrink(name, Path(name, "data"))
        index = {name: finished(name, name, demo, {}) for name, demo in demos.items()}
        index["tuned"] = finished("tuned", "plant2014", demos["plant2014"], TUNING)
        killed("killed", demos["plant2014"])
        Path("index.json").write_text(json.dumps(index, indent=1))
        for name in (
            "robot2014/model/heads.ckpt",
            "tuned/model/backbone.ckpt",
        ):  # Large, and only for more epochs.
            Path(name).unlink()
        shutil.make_archive(str(out).removesuffix(".tar.xz"), "xztar", scratch)
