"""A robot drives from a corridor into each room in turn. The test is at night, and enters a room that is new."""

from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.places import runs
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN
from firstrun.io.files import write_text

SIZE = (80, 60)
_ROUTES = {"train": "PA CR EO CR BO CR KT CR", "test": "PA CR KT CR UK CR BO CR EO"}


def make(folder: Path) -> Demo:
    generator, kinds, drives = np.random.default_rng(0), [*IDOL2_ROOMS, UNKNOWN], {}
    for name, route in _ROUTES.items():
        drives[name] = [room for room in route.split() for _ in range(7 if room == "CR" else 12)]
        for n, room in enumerate(drives[name]):
            pixels = drawing.scene(SIZE, kinds.index(room), len(kinds), generator)
            pose = f"_r{room}_x{n / 10:.2f}_y0.5_a-1.57" if name == "train" else ""
            light = (1, 1, 1) if name == "train" else (0.7, 0.6, 0.45)
            drawing.save(
                folder / name / "png" / f"t{1138915484 + n / 5:.6f}{pose}.png",
                pixels * light,
                generator,
            )
    write_text(truth := folder / "test_truth.txt", runs.text(drives["test"]))
    return Demo(
        folder / "train",
        folder / "test",
        truth,
        {".results": runs.text(["CR"] * len(drives["test"]))},
    )
