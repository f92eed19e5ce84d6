"""Makes format4.tar.xz. It runs only with commit de8c162: python make_format4.py OUT.tar.xz

The data is that of the three earlier archives, so unpack all four into one folder. `NAME/runs` holds what de8c162
answered. `tuned-bf16` has that commit's fault in half precision.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import firstrun

TUNED = {"finetune": True, "epochs": 2, "head_epochs": 8, "batch_size": 16}
DINOV2 = {"backbone": "format3/dinov2", "pretrained": True, "image_size": 28}
VARIANTS = {
    "plants-plain": ("plant2014", {"method": "plain"}),
    "plants-lda": ("plant2014", {"lda": True, "tta": 4, "rule": "mean"}),
    "dinov2-frozen": ("plant2014", DINOV2),
    "dinov2-tuned": ("plant2014", DINOV2 | TUNED),
    "tuned-bf16": ("plant2014", DINOV2 | TUNED | {"precision": "bf16"}),
    "rooms-plain": ("robot2014", {"method": "plain", "inputs": "photo"}),
    "rooms-svm": ("robot2014", {"method": "svm"}),
    "places-plain": ("robot2009", {"method": "plain"}),
}
RESUMED = (
    "dinov2-tuned",
    "plant2014",
    "robot2014",
    "lmrt2018",
    "sem2015",
)  # These keep their stages.

if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for number in (1, 2, 3):
            shutil.unpack_archive(
                Path(__file__).resolve().with_name(f"format{number}.tar.xz"), scratch, filter="data"
            )
        os.chdir(scratch)
        third = json.loads(Path("format3/index.json").read_text())
        data = {case["task"]: case for case in third.values() if not case["settings"]}
        data["sem2015"]["options"] = {"train": {"truth": data["sem2015"]["truth"]}}
        index = {}
        for name, (task, settings) in ({task: (task, {}) for task in data} | VARIANTS).items():
            case = index[f"format4/{name}"] = data[task] | {"settings": settings}
            model, runs, options = f"format4/{name}/model", f"format4/{name}/runs", case["options"]
            firstrun.train(
                task,
                case["train"],
                model,
                "smoke",
                logger="none",
                **options.get("train", {}),
                **settings,
            )
            firstrun.predict(task, case["test"], runs, model, **options.get("predict", {}))
            record = Path(runs, "firstrun_run1.json")
            record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
        Path("format4/index.json").write_text(json.dumps(index, indent=1))
        for path in Path("format4").glob("*/model/*.ckpt"):
            if path.name != "model.ckpt" and path.parts[1] not in RESUMED:
                path.unlink()
        with tarfile.open(out, "w:xz") as archive:
            archive.add("format4")
