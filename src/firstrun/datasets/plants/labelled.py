"""Labelled photos for training, and their split. `train` and the DataModule both read them here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, hash_and_check, refuse_bad
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.copies import copies_among
from firstrun.datasets.plants.photo import TYPES, VIEW_CODES
from firstrun.datasets.plants.records import Photo, observations, read_folder
from firstrun.datasets.plants.single_plants import read_single_plants
from firstrun.datasets.splits import Split, stratified_group_folds, write_held_out
from firstrun.errors import Fault, FileError, abbreviated
from firstrun.io.files import folded, natural
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder

Reader = Callable[
    [Path, bool, int | None], tuple[list[Photo], list[Fault]]
]  # An edition's, like `read_folder`.


def read_checked(
    folder: Path, settings: Settings, labelled: bool, read: Reader = read_folder
) -> tuple[list[Photo], Sources]:
    """Return the photos and their digests. Bad files are refused, unless the settings skip them."""
    photos, faults = read(folder, labelled, settings.limit)
    sources = hash_and_check([photo.path for photo in photos], PhotoDecoder, settings.workers)
    refuse_bad(faults + sources.faults, settings)
    if not any(sources.digests):
        raise FileError(
            folder,
            "holds no photo that can be read; name the folder that the photos were unpacked to",
        )
    return photos, sources


def inseparable(photos: Sequence[Photo], copies: np.ndarray) -> list[int]:
    """Return a group for each photo, shared by the photos of one observation and by the pairs of `copies`."""
    fellows = [(rows[0], row) for rows in observations(photos).values() for row in rows]
    links = np.vstack([np.array(fellows, int).reshape(-1, 2), copies])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), (len(photos), len(photos)))
    return connected_components(graph, directed=False)[1].tolist()


def score_keys(photos: Sequence[Photo]) -> dict[str, np.ndarray]:
    """Return the numbers by which the official score groups photos: observation, author, view and, in 2011, type."""
    keys = {
        "observation": [photo.observation for photo in photos],
        "author": [photo.author for photo in photos],
    }
    numbers = {key: np.unique(names, return_inverse=True)[1] for key, names in keys.items()}
    numbers["view"] = np.array([VIEW_CODES[photo.view] for photo in photos])
    if all(photo.type for photo in photos):
        numbers["type"] = np.array([TYPES.index(photo.type) for photo in photos])
    return numbers


def columns_of(photos: Sequence[Photo], *names: str) -> dict[str, np.ndarray]:
    """Return some of the photos' fields, as arrays."""
    return {name: np.array([getattr(photo, name) for photo in photos]) for name in names}


@dataclass(frozen=True)
class LabelledPhotos:
    """The training photos, and after them `validation` photos of a validation set that the user named."""

    photos: list[Photo]
    sources: Sources
    validation: int = 0

    @cached_property
    def species(self) -> list[str]:
        return sorted({photo.species for photo in self.photos}, key=natural)

    @cached_property
    def labels(self) -> np.ndarray:
        codes = {name: code for code, name in enumerate(self.species)}
        return np.array([codes[photo.species] for photo in self.photos])

    @property
    def names(self) -> list[str]:
        return [photo.name for photo in self.photos]

    def write_held_out(
        self,
        path: Path,
        rows: np.ndarray,
        folds: np.ndarray,
        by_photo: np.ndarray,
        fused: np.ndarray | None,
    ) -> None:
        """Write some photos' probabilities, and those of each one's observation, with what scoring them needs."""
        photos = [self.photos[row] for row in rows]
        columns = columns_of(photos, "observation", "author", "view", "type")
        columns |= {
            "labels": self.labels[rows],
            "names": np.array(self.species_names),
            "fold": folds,
        }
        columns |= {"probabilities": by_photo} | ({} if fused is None else {"fused": fused})
        names, paths = [photo.name for photo in photos], [photo.path for photo in photos]
        write_held_out(path, names, paths, classes=self.species, **columns)

    @property
    def species_names(self) -> list[str]:
        names = {photo.species: photo.species_name for photo in self.photos}
        return [names[species] or species for species in self.species]

    def split(self, settings: ImageSettings) -> Split:
        """Return folds that keep observations and copies whole, and depend only on `split_seed` and `folds`."""
        if self.validation:
            return Split.named(len(self.photos) - self.validation, self.validation, settings)
        copies = copies_among(self.sources, settings)
        if clashes := [
            [self.photos[row] for row in pair] for pair in copies if np.ptp(self.labels[pair])
        ]:
            named = (
                f"{one.path} ({one.species}) and {other.path} ({other.species})"
                for one, other in clashes
            )
            warn(f"the same photo stands under two species: {abbreviated(named, 5)}")
        groups = inseparable(self.photos, copies)
        folds = stratified_group_folds(groups, self.labels, settings.folds, settings.split_seed)
        return Split.of_folds(folds, settings)


def read_labelled(
    data: Path, validation: Path | None, settings: Settings, read: Reader = read_folder
) -> LabelledPhotos:
    """Read the training photos. Validation photos that are also in training, or of other species, are passed over."""
    photos, sources = read_checked(data, settings, labelled=True, read=read)
    count, spellings = len(photos), {folded(photo.species): photo.species for photo in photos}
    if validation:
        named, more = read_checked(validation, settings, labelled=True, read=read)
        both = Sources([*sources.paths, *more.paths], sources.digests + more.digests)
        # Without XML, names such as 1.jpg repeat from set to set, and say nothing.
        seen = {photo.observation for photo in photos if photo.xml != photo.path}
        groups = inseparable(
            [replace(photo, observation="") for photo in photos + named],
            copies_among(both, settings),
        )
        trained = {*groups[:count]}
        kept = [
            (replace(photo, species=spellings[folded(photo.species)]), digest)
            for photo, digest, group in zip(named, more.digests, groups[count:], strict=True)
            if folded(photo.species) in spellings
            and photo.observation not in seen
            and group not in trained
        ]
        if len(kept) < len(named):
            warn(
                f"{validation}: passed over {len(named) - len(kept)} photo(s) also in training, or of other species"
            )
        photos += [photo for photo, _ in kept]
        sources = Sources(
            [photo.path for photo in photos], sources.digests + [digest for _, digest in kept]
        )
    return LabelledPhotos(photos, sources, len(photos) - count)


def read_single_training(
    data: Path, settings: Settings, table: Path | None = None
) -> tuple[LabelledPhotos, list[str]]:
    """Return the training set of PlantCLEF 2025, and its fingerprint."""
    labelled = read_labelled(data, None, settings, partial(read_single_plants, table=table))
    observations = [photo.observation for photo in labelled.photos]
    return labelled, [
        digest_of(
            labelled.sources.fingerprint, labelled.species, labelled.labels.tolist(), observations
        )
    ]
