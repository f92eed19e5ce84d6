"""Cross-validation of the plant methods, and of the rules of fusion:

    python benchmarks/plants.py DATA [KEY=VALUE ...]

DATA holds the practice sets `clef2011` and `leaves`. No test is read. Settings apply to `default`.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import firstrun
from firstrun.datasets.plants.photo import NO_VIEW
from firstrun.io.terminal import table
from firstrun.models.plants import fusion

TASKS = {"clef2011/Train": "plant2011", "leaves/train": "plant2014"}  # By training folder.
OBSERVATION_SIZES = (1, 2, 4, 8)
DRAWS = 20  # For each plant and size.


def fusion_rows(model: Path) -> Iterator[list[object]]:
    """Yield each rule's top-1 accuracy, on observations of each size.

    They are drawn at random from the held-out plants that have enough photos for every size.
    """
    held_out = np.load(model / "held_out.npz")
    labels = held_out["labels"]
    module = firstrun.load(model)
    # The held-out probabilities already hold the view's evidence.
    no_views = np.full(len(labels), NO_VIEW)
    log_likelihoods = module.log_likelihoods(held_out["probabilities"], no_views)

    plants = []
    for name in np.unique(held_out["observation"]):
        rows = np.flatnonzero(held_out["observation"] == name)
        if len(rows) >= max(OBSERVATION_SIZES):
            plants.append(rows)
    mixed_type_count = sum(len(set(held_out["type"][rows])) > 1 for rows in plants)

    rng = np.random.default_rng(0)
    for size in OBSERVATION_SIZES:
        members = np.array([rng.choice(rows, size, replace=False) for rows in plants * DRAWS])
        true_species = labels[members[:, 0]]
        accuracies = []
        for rule in fusion.RULES:
            fused = fusion.fuse(rule, log_likelihoods, module.log_prior, members)
            accuracies.append(np.mean(fused.argmax(axis=1) == true_species))
        yield [size, len(plants), mixed_type_count, *accuracies]


def main() -> None:
    data = Path(sys.argv[1])
    settings = dict(word.split("=") for word in sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        for name, task in TASKS.items():
            default = Path(scratch, task, "default")
            plain = Path(scratch, task, "plain")
            firstrun.train(task, data / name, default, **settings)
            firstrun.train(task, data / name, plain, "plain")
            comparison = firstrun.compare(task, [default, plain], answers="photo", metrics=["top1"])
            print(name)
            print(comparison.text())

        header = ["photos", "plants", "of mixed types", *fusion.RULES]
        print(table(header, fusion_rows(Path(scratch, "plant2011/default"))))


if __name__ == "__main__":
    main()
