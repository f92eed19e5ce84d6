"""The training photos, checked before torch is imported; and their tags as arrays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from firstrun.cache import digest_of
from firstrun.config import Settings
from firstrun.datasets.plants.labelled import LabelledPhotos, read_labelled
from firstrun.datasets.plants.photo import VIEW_CODES, Photo
from firstrun.datasets.plants.records import read_folder
from firstrun.models.plants.validation import TEST_2014, TestShape


@dataclass(frozen=True)
class PlantTraining:
    """The labelled photos, and the shape of the test that validation should resemble."""

    labelled: LabelledPhotos
    test_shape: TestShape

    @property
    def fingerprint(self) -> str:
        """A digest of all that training reads, by which a model folder refuses other data."""
        photos = self.labelled.photos
        tags: list[tuple[object, ...]] = []
        for photo in photos:
            tags.append((photo.observation, photo.species, photo.view, photo.author, photo.vote))
            if photo.placement.group or photo.placement.fold is not None:
                tags.append((photo.placement.group, photo.placement.fold))
        return digest_of(
            self.labelled.sources.fingerprint,
            tags,
            len(photos) - self.labelled.validation,
            self.test_shape.sizes.tolist(),
            dict(self.test_shape.views),
        )


def read_training(
    data: Path,
    settings: Settings,
    validation: Path | None = None,
    like: Path | None = None,
    year: int = 2014,
) -> tuple[PlantTraining, list[str]]:
    """Read and check the training photos.

    Args:
        validation: labelled photos that take the place of cross-validation.
        like: an unlabelled test folder, whose observation sizes and views validation copies.

    Returns:
        The data, and its fingerprint.
    """
    labelled = read_labelled(data, validation, settings, partial(read_folder, year=year))
    if year == 2011:
        test_shape = TestShape.of(labelled.photos)
    elif like:
        test_photos, _ = read_folder(like)
        test_shape = TestShape.of(test_photos)
    else:
        test_shape = TEST_2014
    training = PlantTraining(labelled, test_shape)
    return training, [training.fingerprint]


def view_codes(photos: Sequence[Photo]) -> np.ndarray:
    """Return each photo's view as a number, from `VIEW_CODES`."""
    return np.array([VIEW_CODES[photo.view] for photo in photos])


def observation_sizes(photos: Sequence[Photo]) -> np.ndarray:
    """Return, for each photo, how many of these photos its observation has."""
    sizes = Counter(photo.observation for photo in photos)
    return np.array([sizes[photo.observation] for photo in photos], float)
