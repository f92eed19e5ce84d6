"""Makes format4.tar.xz. It runs only with commit de8c162 installed.

    python make_format4.py OUT.tar.xz

The data is that of the three earlier archives, so unpack all four into one folder. `NAME/runs`
holds what de8c162 answered. `tuned-bf16` has that commit's fault in half precision.
"""

import sys
from pathlib import Path

import archives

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
# These keep their stages.
RESUMED = ("dinov2-tuned", "plant2014", "robot2014", "lmrt2018", "sem2015")


def main(out):
    with archives.scratch_folder(earlier_formats=[1, 2, 3]):
        usual = archives.usual_cases(archives.read_index("format3/index.json"))
        events = usual["sem2015"]
        events["options"] = {"train": {"truth": events["truth"]}}

        index = archives.new_cases("format4", usual, VARIANTS)
        for name, case in index.items():
            archives.train(name, case, logger="none")
            archives.predict(name, case)

        archives.write_index("format4/index.json", index)
        archives.remove_stages("format4", RESUMED)
        archives.pack(out, ["format4"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
