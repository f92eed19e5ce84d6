"""Validation that resembles the test: no shared observations or bytes, small observations, and the test's views."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.cache import digest_of
from firstrun.config import Settings
from firstrun.datasets.plants.labelled import LabelledPhotos, read_labelled
from firstrun.datasets.plants.photo import VIEWS
from firstrun.datasets.plants.records import Photo, observations, read_folder
from firstrun.datasets.plants.scoring import shares
from firstrun.models.plants.decision import padded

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
    data: Path, settings: Settings, validation: Path | None = None, like: Path | None = None
) -> tuple[tuple[LabelledPhotos, TestShape], list[str]]:
    """The checked photos and the shape of the test; and the fingerprints by which a model folder may know them."""
    labelled = read_labelled(data, validation, settings)
    # NumPy's powers differ from Python's in their last bit on some CPUs, and folders have been stored with either.
    shapes = [TestShape.of(read_folder(like)[0])] if like else [TEST_2014, _geometric((1 - _ONE) ** np.arange(12))]
    tags = [(p.observation, p.species, p.view, p.author, p.vote) for p in labelled.photos]
    known = labelled.sources.fingerprint, tags, len(labelled.photos) - labelled.validation
    return (labelled, shapes[0]), [digest_of(*known, shape.sizes.tolist(), dict(shape.views)) for shape in shapes]


def view_weights(photos: Sequence[Photo], shape: TestShape) -> np.ndarray:
    """How much commoner each photo's view is in the test than here, within limits that keep a few from deciding all."""
    here, total = Counter(photo.view for photo in photos), sum(shape.views.values())
    ratios = {
        view: shape.views.get(view, 0) / total * len(photos) / count if view else 1 for view, count in here.items()
    }
    return np.array([ratios[photo.view] for photo in photos], float).clip(0.1, 3)


@dataclass(frozen=True)
class Episodes:
    """Observations cut to the test's sizes. `weights` sum to 1; `source` tells which observation each came from."""

    members: np.ndarray
    weights: np.ndarray
    source: np.ndarray


def episodes(photos: Sequence[Photo], shape: TestShape, seed: int) -> Episodes:
    generator, by_view = np.random.default_rng(seed), view_weights(photos, shape)
    groups = [np.array(group) for group in observations(photos).values()]
    weights = shares([photos[group[0]] for group in groups]) * [by_view[group].mean() for group in groups]
    source = np.tile(np.arange(len(groups)), int(np.clip(_EPISODES // len(groups), 1, 16)))
    sizes = 1 + generator.choice(len(shape.sizes), len(source), p=shape.sizes)
    drawn = []
    for group, size in zip((groups[n] for n in source), sizes, strict=True):
        odds = by_view[group] / by_view[group].sum()
        drawn.append(generator.choice(group, min(size, len(group)), replace=False, p=odds).tolist())
    return Episodes(padded(drawn), weights[source] / weights[source].sum(), source)
