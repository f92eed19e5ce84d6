"""Validation that resembles the test: no shared observations or bytes, small observations, and the test's views."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from firstrun.cache import digest_of
from firstrun.config import Settings
from firstrun.datasets.plants.labelled import LabelledPhotos, read_labelled
from firstrun.datasets.plants.photo import VIEWS
from firstrun.datasets.plants.records import Photo, observations, read_folder
from firstrun.datasets.plants.scoring import reciprocal, shares
from firstrun.models.plants.decision import fuse, padded, true_ranks
from firstrun.models.plants.settings import RULES

RULE_MARGIN = 0.01  # On real observations the rules lie closer together than this.
_EPISODES = 6000  # Small validation sets are drawn from several times, to about this many observations.


@dataclass(frozen=True)
class TestShape:
    """The probability of each observation size, from 1; and the count of each view."""

    sizes: np.ndarray
    views: Mapping[str, int]

    @classmethod
    def of(cls, photos: Sequence[Photo]) -> "TestShape":
        sizes = np.bincount([len(group) for group in observations(photos).values()])[1:]
        return cls(sizes / sizes.sum(), Counter(photo.view for photo in photos))


# Only the mean size of the 2014 test is known, 13,146 / 8,163 photos; this is a geometric law with that mean.
_ONE = 8163 / 13146
_VIEWS = dict(zip(VIEWS, (731, 2983, 4559, 1184, 2058, 696, 935), strict=True))


def _geometric(powers: np.ndarray) -> TestShape:
    sizes = _ONE * powers
    return TestShape(sizes / sizes.sum(), _VIEWS)


TEST_2014 = _geometric(np.array([(1 - _ONE) ** n for n in range(12)]))


def read_training(
    data: Path, settings: Settings, validation: Path | None = None, like: Path | None = None, year: int = 2014
) -> tuple[tuple[LabelledPhotos, TestShape], list[str]]:
    """Return the checked photos and the test's shape; and the fingerprints by which a folder may know them."""
    labelled = read_labelled(data, validation, settings, partial(read_folder, year=year))
    # NumPy's powers differ from Python's in their last bit on some CPUs, and folders have been stored with either.
    shapes = [TestShape.of(read_folder(like)[0])] if like else [TEST_2014, _geometric((1 - _ONE) ** np.arange(12))]
    shapes = [TestShape.of(labelled.photos)] if year == 2011 else shapes
    tags = [(p.observation, p.species, p.view, p.author, p.vote) for p in labelled.photos]
    known = labelled.sources.fingerprint, tags, len(labelled.photos) - labelled.validation
    return (labelled, shapes[0]), [digest_of(*known, shape.sizes.tolist(), dict(shape.views)) for shape in shapes]


def view_weights(photos: Sequence[Photo], shape: TestShape) -> np.ndarray:
    """Return how much commoner each photo's view is in the test than here, within limits."""
    here, total = Counter(photo.view for photo in photos), sum(shape.views.values())
    ratios = {view: shape.views.get(view, 0) / total * len(photos) / here[view] if view else 1 for view in here}
    return np.array([ratios[photo.view] for photo in photos], float).clip(0.1, 3)


def rule_scores(
    photos: Sequence[Photo], labels: np.ndarray, evidence: np.ndarray, prior: np.ndarray, shape: TestShape, seed: int
) -> dict[str, float]:
    """Return each rule's score on the held-out observations, cut at random to the test's sizes and views."""
    generator, by_view = np.random.default_rng(seed), view_weights(photos, shape)
    groups = [np.array(group) for group in observations(photos).values()]
    weights = shares([photos[group[0]] for group in groups]) * [by_view[group].mean() for group in groups]
    source = np.tile(np.arange(len(groups)), int(np.clip(_EPISODES // len(groups), 1, 16)))
    sizes = 1 + generator.choice(len(shape.sizes), len(source), p=shape.sizes)
    drawn = []
    for group, size in zip((groups[n] for n in source), sizes, strict=True):
        odds = by_view[group] / by_view[group].sum()
        drawn.append(generator.choice(group, min(size, len(group)), replace=False, p=odds).tolist())
    members = padded(drawn)
    ranks = {rule: true_ranks(fuse(rule, evidence, prior, members), labels[members[:, 0]]) for rule in RULES}
    return {rule: float(np.average(reciprocal(own), weights=weights[source])) for rule, own in ranks.items()}


def best_rule(scores: Mapping[str, float]) -> str:
    """Return the product, unless another rule is ahead by more than the noise."""
    return max(scores, key=lambda rule: scores[rule] + RULE_MARGIN * (rule == "product"))
