"""What each part of the Robot Vision 2009 method gains.

    python benchmarks/places_ablation.py WALKS

WALKS holds three walks of one route, as NAME/FRAME.jpg, and stretches.csv with each frame's
`stretch`. A stretch plays the part of a room. Every walk is trained on, and tested on both others,
with each stretch unknown in turn.
"""

import csv
import sys
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.places.records import UNKNOWN
from firstrun.engine import devices
from firstrun.io.terminal import table
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.filtering import forward_filter
from firstrun.models.common.heads import fit_logistic
from firstrun.models.common.loading import backbone_of
from firstrun.models.places import decision
from firstrun.models.places.memory import Memory
from firstrun.models.places.model import PlaceBaseline, open_set_logits
from firstrun.models.places.plain import PlainPlaces
from firstrun.models.places.settings import GRID, LEAD, PlaceSettings
from firstrun.models.places.train import leave_one_room_out

SETTINGS = PlaceSettings()
PLAIN = PlaceSettings(method="plain")
HEADINGS = ["method", "mean obligatory", "mean optional", "worst obligatory", "worst optional"]

# The (frames, rooms + 1) probabilities of the obligatory run, and of the optional one.
BothRuns = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Variant:
    """The default method, perhaps without one of its parts."""

    cells: int = GRID**2  # The number of regions.
    lead: float = LEAD  # The weight of the margin over other rooms.


VARIANTS = {
    "default": Variant(),
    "without regions": Variant(cells=1),
    "without the margin": Variant(lead=0.0),
}


@dataclass(frozen=True)
class Walk:
    """The features of one walk's frames."""

    regions: Tensor  # As the default method reads them.
    tokens: Tensor  # As the plain recipe does.


def read_walks(folder: Path, backbone: Backbone) -> list[Walk]:
    """Describe the frames of each walk in the folder."""
    region_branch = PlaceBaseline.make_branch(backbone, SETTINGS)
    token_branch = PlainPlaces.make_branch(backbone, PLAIN)
    walks = []
    with devices.running(SETTINGS) as runtime:
        for path in sorted(folder.iterdir()):
            if not path.is_dir():
                continue
            sources = check_or_raise(sorted(path.glob("*.jpg")), PhotoDecoder, SETTINGS)
            regions = region_branch.features(runtime, sources).all()
            tokens = token_branch.features(runtime, sources).all()
            walks.append(Walk(torch.from_numpy(regions), torch.from_numpy(tokens)))
    return walks


def predict_variant(variant: Variant, training: Tensor, labels: Tensor, test: Tensor) -> BothRuns:
    """Remember the training frames' regions, and predict the test frames."""
    if variant.cells == 1:
        training = training.unflatten(1, (GRID**2, -1)).mean(dim=1)
        test = test.unflatten(1, (GRID**2, -1)).mean(dim=1)

    memory = Memory(int(labels.max()) + 1)
    memory.fit(training, labels, levels=torch.zeros(2), cells=variant.cells)
    one_sequence = np.zeros(len(labels), int)
    likeness = memory(training, hidden=torch.from_numpy(decision.neighbours(one_sequence)))
    levels = leave_one_room_out(likeness, labels, variant.lead)

    logits = open_set_logits(
        memory(test), levels, SETTINGS.boundary, SETTINGS.unknown_share, variant.lead
    )
    obligatory = logits.softmax(dim=1).numpy()
    return obligatory, forward_filter(obligatory)


def predict_plain(
    backbone: Backbone, rooms: list[str], training: Tensor, labels: np.ndarray, test: Tensor
) -> BothRuns:
    """Fit the plain recipe on the training frames' class tokens, and predict the test frames."""
    model = PlainPlaces(backbone, PLAIN, rooms)
    model.head = fit_logistic(training[:, : backbone.blocks[0]].numpy(), labels, len(rooms))
    obligatory = model(features=test).softmax(dim=1).detach().numpy()
    return obligatory, model.filter_over_time(obligatory)


def score_trial(
    backbone: Backbone, training: Walk, test: Walk, stretches: np.ndarray, unknown: str
) -> dict[str, list[float]]:
    """Return each method's points in both runs, when training lacks the stretch `unknown`."""
    is_known = stretches != unknown
    names, labels = np.unique(stretches[is_known], return_inverse=True)
    rooms = names.tolist()

    runs = {"plain": predict_plain(backbone, rooms, training.tokens[is_known], labels, test.tokens)}
    for name, variant in VARIANTS.items():
        runs[name] = predict_variant(
            variant, training.regions[is_known], torch.from_numpy(labels), test.regions
        )

    truths = np.where(is_known, stretches, UNKNOWN).tolist()
    points = {}
    for name, both in runs.items():
        points[name] = [decision.score_probabilities(run, rooms, truths) for run in both]
    return points


def main(folder: Path) -> None:
    """Print each method's mean and worst points over all trials."""
    backbone = backbone_of(SETTINGS)
    with (folder / "stretches.csv").open() as file:
        stretches = np.array([row["stretch"] for row in csv.DictReader(file)])
    walks = read_walks(folder, backbone)

    trials = []
    for training, test in permutations(walks, 2):
        for unknown in np.unique(stretches):
            trials.append(score_trial(backbone, training, test, stretches, unknown))

    rows = []
    for name in ("plain", *VARIANTS):
        points = np.array([trial[name] for trial in trials])  # (trials, both runs)
        rows.append([name, *points.mean(axis=0).round(1), *points.min(axis=0)])
    print(table(HEADINGS, rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
