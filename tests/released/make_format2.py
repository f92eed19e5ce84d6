"""Makes format2.tar.xz. It runs only with commit fa20ac3 installed.

    python make_format2.py OUT.tar.xz

The data is that of format1.tar.xz, so unpack both into one folder. `NAME/runs2` holds what fa20ac3
answered with each model of either format.
"""

import sys
from pathlib import Path

import archives

from firstrun.tasks import find

TUNED = {"finetune": True, "epochs": 2, "head_epochs": 8, "batch_size": 16, "tta": 2}
VARIANTS = {
    "plants-plain": ("plant2014", {"method": "plain"}),
    "plants-lda": ("plant2014", {"lda": True, "tta": 4, "rule": "attention"}),
    "plants-tuned": ("plant2014", TUNED),
    "rooms-plain": ("robot2014", {"method": "plain", "inputs": "photo"}),
    "rooms-svm": ("robot2014", {"method": "svm"}),
    "places-plain": ("robot2009", {"method": "plain"}),
}
RESUMED = ("plant2014", "plants-lda", "lmrt2018", "sem2015")  # These keep their stages.


def plots_case():
    """Make the data of plant2025, which format 1 did not have."""
    demo = find("plant2025").benchmark.make_demo(Path("format2/plots-data"))
    return {
        "task": "plant2025",
        "train": str(demo.train),
        "test": str(demo.test),
        "truth": str(demo.truth),
        "options": {},
    }


def main(out):
    with archives.scratch_folder(earlier_formats=[1]):
        first_index = archives.read_index("index.json")
        usual = archives.usual_cases(first_index)
        usual["plant2025"] = plots_case()

        index = archives.new_cases("format2", usual, VARIANTS)
        for name, case in index.items():
            case["scores"] = None
            archives.train(name, case, logger="none")
        for name, case in (first_index | index).items():
            archives.predict(name, case, folder="runs2")

        archives.write_index("format2/index.json", index)
        archives.remove_stages("format2", RESUMED)
        first_runs = [f"{name}/runs2" for name in first_index]
        archives.pack(out, ["format2", *first_runs])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
