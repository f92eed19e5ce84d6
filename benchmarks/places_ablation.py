"""What each part of the Robot Vision 2009 method gains: python benchmarks/places_ablation.py WALKS

WALKS holds three walks of one route, as NAME/FRAME.jpg, and stretches.csv with each frame's `stretch`. Every walk is
trained on and tested on both others, with each stretch unknown in turn.
"""

import csv
import sys
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from firstrun.cache.sources import check_or_raise
from firstrun.config import Settings
from firstrun.datasets.places.labelled import Frames
from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import room_points
from firstrun.engine import devices
from firstrun.io.terminal import table
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.loading import load_backbone
from firstrun.models.places import decision
from firstrun.models.places.memory import likeness
from firstrun.models.places.model import PlainPlaces
from firstrun.models.places.settings import CHANGES, USUAL_UNKNOWN_SHARE, Method, PlaceSettings
from firstrun.models.places.train import fit_memory, regions_of

# Each variant's method, its number of changed copies, and whether a frame's regions are pooled into one.
VARIANTS = {
    "default": (Method(), 1, False),
    "without regions": (Method(), 1, True),
    "without the margin over other rooms": (replace(Method(), lead=0), 1, False),
    "without the changed copy": (Method(), 0, False),
    "without adapting to the light": (replace(Method(), adaptation=0), 1, False),
}


def recognised(taught: np.ndarray, tested: np.ndarray, frames: Frames, variant: str) -> np.ndarray:
    method, copies, pooled = VARIANTS[variant]
    if pooled:
        taught, tested = taught.mean(-2, keepdims=True), tested.mean(-2, keepdims=True)
    memory, levels, _ = fit_memory(taught[: 1 + copies], frames, method, False, USUAL_UNKNOWN_SHARE)
    cosines = likeness(memory, tested, len(frames.rooms))
    alone = softmax(decision.logits(cosines, levels, method, USUAL_UNKNOWN_SHARE), 1)
    return np.stack([alone, decision.over_time(alone, method, USUAL_UNKNOWN_SHARE)])


if __name__ == "__main__":
    folder, settings = Path(sys.argv[1]), Settings()
    with (folder / "stretches.csv").open() as file:
        stretches = np.array([row["stretch"] for row in csv.DictReader(file)])
    backbone = load_backbone(settings.backbone, settings.image_size, True)
    regions, tokens = {}, {}
    with devices.running(settings) as runtime:
        for walk in filter(Path.is_dir, sorted(folder.iterdir())):
            sources = check_or_raise(sorted(walk.glob("*.jpg")), PhotoDecoder, settings)
            regions[walk] = np.stack([regions_of(runtime, backbone, sources, change) for change in (None, CHANGES[0])])
            tokens[walk] = PlainPlaces.branch_of(backbone).features(runtime, sources).all()[:, : backbone.blocks[0]]
    points: dict[str, list[list[float]]] = {name: [] for name in ("plain", *VARIANTS)}
    for (taught, tested), unknown in product(permutations(regions, 2), np.unique(stretches)):
        known = stretches != unknown
        rooms, labels = np.unique(stretches[known], return_inverse=True)
        frames = Frames([], rooms.tolist(), labels, 0 * labels, labels >= 0)
        probabilities = {
            name: recognised(regions[taught][:, known], regions[tested][0], frames, name) for name in VARIANTS
        }
        stored = {"rooms": frames.rooms, "logistic": fit_logistic(tokens[taught][known], labels, len(rooms))}
        logits = PlainPlaces(backbone, stored, PlaceSettings())(features=torch.from_numpy(tokens[tested]))
        probabilities["plain"] = np.stack([logits.softmax(1).detach().numpy()] * 2)
        truths = np.where(known, stretches, UNKNOWN)
        for name, both in probabilities.items():
            points[name].append([sum(map(room_points, decision.decide(run, frames.rooms), truths)) for run in both])
    rows = [[name, *np.mean(trials, 0).round(1), *np.min(trials, 0)] for name, trials in points.items()]
    print(table(["method", "mean obligatory", "mean optional", "worst obligatory", "worst optional"], rows))
