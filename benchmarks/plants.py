"""Cross-validation of the plant methods, and of the rules of fusion: python benchmarks/plants.py DATA [KEY=VALUE ...]

DATA holds the practice sets `clef2011` and `leaves`. No test is read. Settings apply to `default`.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import firstrun
from firstrun.datasets.plants.photo import VIEW_CODES
from firstrun.io.terminal import table
from firstrun.models.plants import fusion

SETS = {"clef2011/Train": "plant2011", "leaves/train": "plant2014"}
SIZES, DRAWS = (1, 2, 4, 8), 20


def fusion_rows(model: Path) -> Iterator[list[object]]:
    """Yield each rule's top-1 accuracy on random draws from the held-out plants that have at least 8 photos."""
    held, generator = np.load(model / "held_out.npz"), np.random.default_rng(0)
    # The held-out probabilities already hold the view's evidence.
    module = firstrun.load(model)
    no_views = np.full(len(held["labels"]), VIEW_CODES[""])
    evidence, prior = module.log_likelihoods(held["probabilities"], no_views), module.log_prior
    groups = [
        np.flatnonzero(held["observation"] == name) for name in np.unique(held["observation"])
    ]
    groups = [rows for rows in groups if len(rows) >= max(SIZES)]
    mixed = sum(len(set(held["type"][rows])) > 1 for rows in groups)
    for size in SIZES:
        members = np.array([generator.choice(rows, size, replace=False) for rows in groups * DRAWS])
        answers = [fusion.fuse(rule, evidence, prior, members).argmax(1) for rule in fusion.RULES]
        yield [
            size,
            len(groups),
            mixed,
            *(np.mean(own == held["labels"][members[:, 0]]) for own in answers),
        ]


if __name__ == "__main__":
    data, settings = Path(sys.argv[1]), dict(word.split("=") for word in sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        for name, task in SETS.items():
            models = [Path(scratch, task, preset) for preset in ("default", "plain")]
            firstrun.train(task, data / name, models[0], **settings)
            firstrun.train(task, data / name, models[1], "plain")
            print(
                name,
                firstrun.compare(task, models, answers="photo", metrics=["top1"]).text(),
                sep="\n",
            )
        print(
            table(
                ["photos", "plants", "of mixed types", *fusion.RULES],
                fusion_rows(Path(scratch, "plant2011/default")),
            )
        )
