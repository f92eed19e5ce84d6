"""What the scripts that make the archives share. It uses only names that every release has.

A *case* is an entry of an archive's index.json: a model's task, the paths of its data, its options
and its settings. Paths are relative to the folder in which the archives are unpacked.
"""

import json
import os
import shutil
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import firstrun

HERE = Path(__file__).resolve().parent


@contextmanager
def scratch_folder(earlier_formats=()):
    """Work in a temporary folder, in which the archives of these formats are unpacked."""
    with tempfile.TemporaryDirectory() as scratch:
        for number in earlier_formats:
            shutil.unpack_archive(HERE / f"format{number}.tar.xz", scratch, filter="data")
        os.chdir(scratch)
        yield scratch


def read_index(path):
    return json.loads(Path(path).read_text())


def write_index(path, index):
    Path(path).write_text(json.dumps(index, indent=1))


def usual_cases(index):
    """Return each task's case that has no settings of its own."""
    return {case["task"]: case for case in index.values() if not case["settings"]}


def new_cases(folder, usual, variants):
    """Return the cases FOLDER/NAME: one for each task, and for each (task, settings) variant."""
    cases = {}
    for task, case in usual.items():
        cases[f"{folder}/{task}"] = case | {"settings": {}}
    for name, (task, settings) in variants.items():
        cases[f"{folder}/{name}"] = usual[task] | {"settings": settings}
    return cases


def train(name, case, **settings):
    """Train NAME/model, with the case's settings and these."""
    options = case["options"].get("train", {})
    firstrun.train(
        case["task"],
        case["train"],
        f"{name}/model",
        "smoke",
        **settings,
        **options,
        **case["settings"],
    )


def predict(name, case, folder="runs"):
    """Write the runs of NAME/model into NAME/FOLDER, and return their paths."""
    options = case["options"].get("predict", {})
    out = f"{name}/{folder}"
    runs = firstrun.predict(case["task"], case["test"], out, f"{name}/model", **options)
    # The record's paths must hold wherever the archive is unpacked.
    record = Path(out, "firstrun_run1.json")
    record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    return runs


def remove_stages(folder, resumed):
    """Delete the stages of all models but those named. They are large, and only for more epochs."""
    for path in Path(folder).glob("*/model/*.ckpt"):
        if path.name != "model.ckpt" and path.parts[1] not in resumed:
            path.unlink()


def pack(out, folders):
    with tarfile.open(out, "w:xz") as archive:
        for folder in folders:
            archive.add(folder)
