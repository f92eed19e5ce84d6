"""Makes format3.tar.xz. It runs only with commit f3be1f5 and transformers 5.0.0: python make_format3.py OUT.tar.xz

The data is that of format1.tar.xz and format2.tar.xz, so unpack all three into one folder. `NAME/runs` holds what
f3be1f5 answered. `dinov2-tuned` has the tensor names of the oldest transformers that is allowed.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import transformers

import firstrun

TUNED = {"finetune": True, "epochs": 2, "head_epochs": 8, "batch_size": 16}
DINOV2 = {"backbone": "format3/dinov2", "pretrained": True, "image_size": 28}
VARIANTS = {
    "plants-plain": ("plant2014", {"method": "plain"}),
    "plants-lda": ("plant2014", {"lda": True, "tta": 4, "rule": "attention"}),
    "dinov2-frozen": ("plant2014", DINOV2),
    "dinov2-tuned": ("plant2014", DINOV2 | TUNED),
    "dinov2-paired": ("plant2014", DINOV2 | TUNED | {"keep_frozen": True}),
    "rooms-plain": ("robot2014", {"method": "plain", "inputs": "photo"}),
    "rooms-svm": ("robot2014", {"method": "svm"}),
    "places-plain": ("robot2009", {"method": "plain"}),
}

if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("format1.tar.xz", "format2.tar.xz"):
            shutil.unpack_archive(Path(__file__).resolve().with_name(name), scratch, filter="data")
        os.chdir(scratch)
        sizes = {
            "hidden_size": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "mlp_ratio": 2,
            "image_size": 28,
        }
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(
            "format3/dinov2"
        )
        transformers.BitImageProcessor().save_pretrained("format3/dinov2")
        second = json.loads(Path("format2/index.json").read_text())
        data = {case["task"]: case for case in second.values() if not case["settings"]}
        index = {}
        for name, (task, settings) in ({task: (task, {}) for task in data} | VARIANTS).items():
            case = index[f"format3/{name}"] = data[task] | {"settings": settings}
            model, runs, options = f"format3/{name}/model", f"format3/{name}/runs", case["options"]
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
        Path("format3/index.json").write_text(json.dumps(index, indent=1))
        for path in Path("format3").glob(
            "*/model/*.ckpt"
        ):  # The larger stages are only for more epochs.
            if path.name != "model.ckpt" and path.parts[1] != "dinov2-tuned":
                path.unlink()
        with tarfile.open(out, "w:xz") as archive:
            archive.add("format3")
