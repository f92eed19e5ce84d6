"""Makes format2.tar.xz. It runs only with commit fa20ac3 installed: python make_format2.py OUT.tar.xz

The data is that of format1.tar.xz, so unpack both into one folder. `NAME/runs2` holds what fa20ac3 answered with each
model of either format.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import firstrun
from firstrun.tasks import find

VARIANTS = {
    "plants-plain": ("plant2014", {"method": "plain"}),
    "plants-lda": ("plant2014", {"lda": True, "tta": 4, "rule": "attention"}),
    "plants-tuned": (
        "plant2014",
        {"finetune": True, "epochs": 2, "head_epochs": 8, "batch_size": 16, "tta": 2},
    ),
    "rooms-plain": ("robot2014", {"method": "plain", "inputs": "photo"}),
    "rooms-svm": ("robot2014", {"method": "svm"}),
    "places-plain": ("robot2009", {"method": "plain"}),
}


def answer(name, case):
    firstrun.predict(
        case["task"],
        case["test"],
        f"{name}/runs2",
        f"{name}/model",
        **case["options"].get("predict", {}),
    )
    record = Path(f"{name}/runs2/firstrun_run1.json")
    record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(Path(__file__).with_name("format1.tar.xz"), scratch, filter="data")
        os.chdir(scratch)
        first = json.loads(Path("index.json").read_text())
        plots = find("plant2025").benchmark.make_demo(Path("format2/plots-data"))
        places = {"train": str(plots.train), "test": str(plots.test), "truth": str(plots.truth)}
        data = {task: case for task, case in first.items() if task != "tuned"}
        data["plant2025"] = {"task": "plant2025", **places, "options": {}}
        index = {}
        for name, (task, settings) in ({task: (task, {}) for task in data} | VARIANTS).items():
            case = index[f"format2/{name}"] = data[task] | {"settings": settings, "scores": None}
            options = case["options"].get("train", {})
            firstrun.train(
                task,
                case["train"],
                f"format2/{name}/model",
                "smoke",
                logger="none",
                **options,
                **settings,
            )
        for name, case in (first | index).items():
            answer(name, case)
        Path("format2/index.json").write_text(json.dumps(index, indent=1))
        for path in Path("format2").glob(
            "*/model/*.ckpt"
        ):  # The larger stages are only for more epochs.
            if path.name != "model.ckpt" and path.parts[1] not in (
                "plant2014",
                "plants-lda",
                "lmrt2018",
                "sem2015",
            ):
                path.unlink()
        with tarfile.open(out, "w:xz") as archive:
            for folder in ("format2", *(f"{name}/runs2" for name in first)):
                archive.add(folder)
