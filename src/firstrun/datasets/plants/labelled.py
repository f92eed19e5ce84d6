"""Labelled photos for training, and their split. `train` and the DataModule both read them here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, hash_and_check, refuse_bad
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.plants.photo import VIEW_CODES
from firstrun.datasets.plants.records import Photo, read_folder
from firstrun.datasets.plants.single_plants import read_single_plants
from firstrun.datasets.splits import Split, stratified_group_folds
from firstrun.errors import Fault, FileError
from firstrun.io.files import natural
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder

Reader = Callable[[Path, bool, int | None], tuple[list[Photo], list[Fault]]]  # An edition's, like `read_folder`.


def read_checked(
    folder: Path, settings: Settings, labelled: bool, read: Reader = read_folder
) -> tuple[list[Photo], Sources]:
    """The photos and their digests. Bad files are refused, unless the settings skip them."""
    photos, faults = read(folder, labelled, settings.limit)
    sources = hash_and_check([photo.path for photo in photos], PhotoDecoder, settings.workers)
    refuse_bad(faults + sources.faults, settings)
    if not any(sources.digests):
        raise FileError(folder, "holds no photo that can be read; name the folder that the photos were unpacked to")
    return photos, sources


def inseparable(photos: Sequence[Photo], digests: Sequence[str | None]) -> list[int]:
    """A group for each photo. Photos of one observation share a group, and so do photos with the same bytes."""
    first: dict[tuple[str, str], int] = {}
    links = []
    for row, (photo, digest) in enumerate(zip(photos, digests, strict=True)):
        for key in (("observation", photo.observation), ("bytes", digest or photo.name)):
            links.append((row, first.setdefault(key, row)))
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), (len(photos), len(photos)))
    return connected_components(graph, directed=False)[1].tolist()


def score_keys(photos: Sequence[Photo]) -> dict[str, np.ndarray]:
    """Numbers for each photo's observation and author, by which the official score groups them; and for its view."""
    keys = {"observation": [photo.observation for photo in photos], "author": [photo.author for photo in photos]}
    numbers = {key: np.unique(names, return_inverse=True)[1] for key, names in keys.items()}
    return numbers | {"view": np.array([VIEW_CODES[photo.view] for photo in photos])}


@dataclass(frozen=True)
class LabelledPhotos:
    """The training photos, and after them `validation` photos of a validation set that the user named."""

    photos: list[Photo]
    sources: Sources
    species: list[str]
    labels: np.ndarray
    validation: int

    @property
    def names(self) -> list[str]:
        return [photo.name for photo in self.photos]

    def split(self, settings: ImageSettings) -> Split:
        """It keeps observations whole, and depends only on `split_seed` and `folds`."""
        if self.validation:
            return Split.named(len(self.photos) - self.validation, self.validation, settings)
        groups = inseparable(self.photos, self.sources.digests)
        return Split.of_folds(
            stratified_group_folds(groups, self.labels, settings.folds, settings.split_seed), settings
        )


def read_labelled(
    data: Path, validation: Path | None, settings: Settings, read: Reader = read_folder
) -> LabelledPhotos:
    """Validation photos that are also in training, or of other species, are passed over."""
    photos, sources = read_checked(data, settings, labelled=True, read=read)
    species, count = sorted({photo.species for photo in photos}, key=natural), len(photos)
    codes = {name: code for code, name in enumerate(species)}
    if validation:
        named, more = read_checked(validation, settings, labelled=True, read=read)
        # Without XML, names such as 1.jpg repeat from set to set, and say nothing.
        seen = {*sources.digests, *(photo.observation for photo in photos if photo.xml != photo.path)}
        pairs = zip(named, more.digests, strict=True)
        kept = [(p, digest) for p, digest in pairs if p.species in codes and not {digest, p.observation} & seen]
        if len(kept) < len(named):
            warn(f"{validation}: passed over {len(named) - len(kept)} photo(s) also in training, or of other species")
        photos += [photo for photo, _ in kept]
        sources = Sources([photo.path for photo in photos], sources.digests + [digest for _, digest in kept])
    labels = np.array([codes[photo.species] for photo in photos])
    return LabelledPhotos(photos, sources, species, labels, len(photos) - count)


def fold_column(photos: Sequence[Photo], sources: Sources, settings: ImageSettings) -> np.ndarray:
    """The fold in which `train` holds out each photo, or -1."""
    species = sorted({photo.species for photo in photos}, key=natural)
    codes = {name: code for code, name in enumerate(species)}
    labels = np.array([codes[photo.species] for photo in photos])
    return LabelledPhotos(list(photos), sources, species, labels, 0).split(settings).held


def read_single_training(data: Path, settings: Settings, table: Path | None = None) -> tuple[LabelledPhotos, list[str]]:
    """The training set of PlantCLEF 2025, and its fingerprint."""
    labelled = read_labelled(data, None, settings, partial(read_single_plants, table=table))
    observations = [photo.observation for photo in labelled.photos]
    return labelled, [digest_of(labelled.sources.fingerprint, labelled.species, labelled.labels.tolist(), observations)]
