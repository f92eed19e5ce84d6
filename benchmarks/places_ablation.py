"""What each part of the Robot Vision 2009 method gains: python benchmarks/places_ablation.py WALKS

WALKS holds three walks of one route, as NAME/FRAME.jpg, and stretches.csv with each frame's `stretch`. Every walk is
trained on and tested on both others, with each stretch unknown in turn.
"""

import csv
import sys
from itertools import permutations, product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.engine import devices
from firstrun.io.terminal import table
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.loading import backbone_of
from firstrun.models.places import decision
from firstrun.models.places.memory import Memory, leave_one_room_out
from firstrun.models.places.model import PlaceBaseline
from firstrun.models.places.settings import GRID, LEAD, PlaceSettings

SETTINGS, PLAIN = PlaceSettings(), PlaceSettings(method="plain")
# Each variant's number of regions, and the weight of the margin over other rooms.
VARIANTS = {
    "default": (GRID**2, LEAD),
    "without regions": (1, LEAD),
    "without the margin": (GRID**2, 0.0),
}


def recognised(
    taught: Tensor, tested: Tensor, labels: Tensor, cells: int, lead: float
) -> list[np.ndarray]:
    """Return the probabilities of the obligatory run, and of the optional one."""
    if cells == 1:
        taught, tested = (own.unflatten(1, (GRID**2, -1)).mean(1) for own in (taught, tested))
    memory = Memory(int(labels.max()) + 1).fit(taught, labels, torch.zeros(2), cells)
    likeness = memory(taught, torch.from_numpy(decision.neighbours(0 * labels.numpy())))
    memory.fit(taught, labels, leave_one_room_out(likeness, labels, lead), cells).lead = lead
    alone = (
        memory.logits(memory(tested), SETTINGS.boundary, SETTINGS.unknown_share).softmax(1).numpy()
    )
    return [alone, decision.forward_filter(alone)]


if __name__ == "__main__":
    folder, backbone, regions, tokens = Path(sys.argv[1]), backbone_of(SETTINGS), {}, {}
    with (folder / "stretches.csv").open() as file:
        stretches = np.array([row["stretch"] for row in csv.DictReader(file)])
    with devices.running(SETTINGS) as runtime:
        for walk in filter(Path.is_dir, sorted(folder.iterdir())):
            sources = check_or_raise(sorted(walk.glob("*.jpg")), PhotoDecoder, SETTINGS)
            for kept, settings in ((regions, SETTINGS), (tokens, PLAIN)):
                features = (
                    PlaceBaseline.make_branch(backbone, settings).features(runtime, sources).all()
                )
                kept[walk] = torch.from_numpy(features)
    points: dict[str, list[list[float]]] = {name: [] for name in ("plain", *VARIANTS)}
    for (taught, tested), unknown in product(permutations(regions, 2), np.unique(stretches)):
        known = stretches != unknown
        rooms, labels = np.unique(stretches[known], return_inverse=True)
        probabilities = {
            name: recognised(
                regions[taught][known], regions[tested], torch.from_numpy(labels), *variant
            )
            for name, variant in VARIANTS.items()
        }
        plain = PlaceBaseline(backbone, PLAIN, rooms.tolist())
        plain.head = fit_logistic(
            tokens[taught][known, : backbone.blocks[0]].numpy(), labels, len(rooms)
        )
        probabilities["plain"] = [plain(features=tokens[tested]).softmax(1).detach().numpy()] * 2
        truths = np.where(known, stretches, UNKNOWN)
        for name, both in probabilities.items():
            points[name].append(
                [
                    sum(map(room_points, decision.decide(run, rooms.tolist()), truths))
                    for run in both
                ]
            )
    rows = [
        [name, *np.mean(trials, 0).round(1), *np.min(trials, 0)] for name, trials in points.items()
    ]
    print(
        table(
            ["method", "mean obligatory", "mean optional", "worst obligatory", "worst optional"],
            rows,
        )
    )
