"""Plant photos for your own DataLoader or Trainer."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, default_collate

from firstrun.config import ImageSettings
from firstrun.datasets import loading
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    Sample,
    Transform,
    as_path,
    photo_transform,
)
from firstrun.datasets.plants.labelled import read_labelled, score_keys
from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES
from firstrun.datasets.plants.plots import is_test_folder, read_quadrats
from firstrun.datasets.plants.records import Photo, observations, read_all, read_folder
from firstrun.datasets.plants.single_plants import read_single_plants, tables_in
from firstrun.datasets.splits import read_split
from firstrun.errors import InputError, refuse_files
from firstrun.io.arrays import read_classes
from firstrun.io.files import folded, natural
from firstrun.media.photos import read_photo


def _read_any(folder: Path) -> list[Photo]:
    if is_test_folder(folder):
        return [Photo(q.path, q.path, q.name, q.name) for q in read_quadrats(folder)]
    if not tables_in(folder):
        return read_all(folder, year=None)
    photos, faults = read_single_plants(folder)
    refuse_files(faults, "Restore them.")
    return photos


class PlantDataset(Dataset):
    """A folder of plant photos, as PlantCLEF 2011, 2014 or 2025 has them, or with a folder for each species.

    An item has `image`, which is what `transform` makes of the PIL image; `label`, `genus` and `family`, which are
    positions in `classes`, `genera` and `families`; `view`, a position in `views`; `day_of_year`, `latitude` and
    `longitude`; and the numbers `index`, `key`, `observation` and `author`. What is not known is -1 or NaN.
    """

    views = tuple(VIEW_CODES)  # The last is empty, for a photo without a tag.

    def __init__(
        self,
        folder: PathLike | Sequence[Photo],
        transform: Transform | None = None,
        classes: Sequence[str] | None = None,
        taxonomy: Sequence[Photo] = (),
    ) -> None:
        """Read the folder. The photos of `taxonomy` give the lists of genera and families; by default, its own."""
        self.photos = list(folder) if isinstance(folder, list | tuple) else _read_any(Path(folder))  # type: ignore[arg-type]
        self.transform = transform or photo_transform(crop=True)
        self.classes = read_classes(classes) or sorted(
            {photo.species for photo in self.photos} - {""}, key=natural
        )
        self.genera = sorted({photo.genus for photo in taxonomy or self.photos} - {""})
        self.families = sorted({photo.family for photo in taxonomy or self.photos} - {""})
        lists = {"species": self.classes, "genus": self.genera, "family": self.families}
        self._codes = {
            rank: {folded(name): n for n, name in enumerate(names)} for rank, names in lists.items()
        }
        self._keys = score_keys(self.photos)
        self._features: np.ndarray | None = None

    def use_features(self, table: Mapping[str, np.ndarray]) -> None:
        """Give each photo's row of a table from `firstrun.features` as its `image`."""
        if table["item"].tolist() != [photo.name for photo in self.photos]:
            raise InputError(
                "these features are not those of these photos; call firstrun.features on the same folder"
            )
        self._features = table["photo"]

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Sample:
        photo = self.photos[index]
        label, genus, family = (
            codes.get(folded(getattr(photo, rank)), -1) for rank, codes in self._codes.items()
        )
        frozen = self._features
        return {
            "image": self.transform(read_photo(photo.path))
            if frozen is None
            else torch.tensor(frozen[index]),
            "label": label,
            "genus": genus,
            "family": family,
            "day_of_year": photo.day_of_year,
            "latitude": torch.tensor(photo.latitude),
            "longitude": torch.tensor(photo.longitude),
            "index": index,
            "key": loading.file_key(photo.path),
            **{name: int(numbers[index]) for name, numbers in self._keys.items()},
        }


# What an observation has for each of its photos, and what fills the places that `mask` leaves out.
PER_PHOTO = {"image": 0, "mask": False, "view": NO_VIEW, "type": -1, "index": -1, "key": -1}


class ObservationDataset(Dataset):
    """The observations among some `rows` of a PlantDataset. With `most_photos`, each item is a random draw."""

    def __init__(
        self, photos: PlantDataset, rows: Sequence[int], most_photos: int | None = None
    ) -> None:
        self.dataset, self.most_photos = photos, most_photos
        self.groups = [
            np.take(rows, own)
            for own in observations([photos.photos[row] for row in rows]).values()
        ]

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Sample:
        rows = self.groups[index].tolist()
        if self.most_photos:
            rows = [rows[n] for n in torch.randperm(len(rows))[: self.most_photos].tolist()]
        photos = default_collate([self.dataset[row] | {"mask": True} for row in rows])
        return {name: values if name in PER_PHOTO else values[0] for name, values in photos.items()}


def pad_observations(samples: list[Sample]) -> Sample:
    """Stack observations into a batch, padded to the most photos that any of them has."""
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    return {
        name: pad_sequence(own, True, PER_PHOTO[name]) if name in PER_PHOTO else torch.stack(own)
        for name, own in columns.items()
    }


class PlantDataModule(DataModule):
    """Training, validation and test photos. `classes` lists the species.

    Validation is on the folder `validation`, or on one `fold` of the split that `firstrun train` makes with the same
    `folds` and `split_seed`. `split` may name a model folder, or its split.csv, instead. `transform` is for training.

    With `observations`, a batch has `image` (B, K, 3, H, W), `mask` and `view` (B, K), and (B,) of `label` and the
    rest. Training draws at most `most_photos` from an observation. Validation and prediction see them all, in batches
    that hold no more photos than training's unless one observation does.

    `features` and `test_features` are what `firstrun.features` gives for `train` and `test`. With them, `image` holds
    a photo's frozen features in place of its pixels.
    """

    def __init__(
        self,
        train: PathLike,
        test: PathLike | None = None,
        validation: PathLike | None = None,
        *,
        image_size: int = USUAL_SIZE,
        batch_size: int = 32,
        num_workers: int = 0,
        transform: Transform | None = None,
        eval_transform: Transform | None = None,
        split: PathLike | None = None,
        fold: int = 0,
        folds: int = 5,
        split_seed: int = 0,
        observations: bool = False,
        most_photos: int = 8,
        features: Mapping[str, np.ndarray] | None = None,
        test_features: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        settings = ImageSettings(folds=folds, split_seed=split_seed)
        read = read_single_plants if tables_in(Path(train)) else partial(read_folder, year=None)
        labelled = read_labelled(Path(train), as_path(validation), settings, read)
        self.classes = labelled.species
        transform = transform or photo_transform(image_size, augment=True)
        eval_transform = eval_transform or photo_transform(image_size, crop=True)
        both = (
            PlantDataset(labelled.photos, each, self.classes)
            for each in (transform, eval_transform)
        )
        parts = (
            read_split(Path(split), labelled.names, labelled.validation)
            if split
            else labelled.split(settings)
        )
        self.train_set, self.val_set = loading.fold_of(parts, fold, *both)
        self.labelled, self.fold, self.most_photos = labelled, fold, most_photos
        self.held_rows = np.array(self.val_set.indices, int)
        self.genera, self.families = self.train_set.dataset.genera, self.train_set.dataset.families
        self.test_folder = as_path(test)
        self.test_set = (
            PlantDataset(test, eval_transform, self.classes, labelled.photos) if test else None
        )
        if test and (features is None) != (test_features is None):
            raise InputError("with a test folder, give both features and test_features, or neither")
        tables = [
            (self.train_set.dataset, features),
            (self.val_set.dataset, features),
            (self.test_set, test_features),
        ]
        for dataset, table in tables:
            if dataset and table is not None:
                dataset.use_features(table)
        if observations:
            if most_photos < 1:
                raise InputError(f"most_photos must be at least 1, not {most_photos}")
            self.collate = pad_observations
            self.train_set = ObservationDataset(
                self.train_set.dataset, self.train_set.indices, most_photos
            )
            self.val_set = ObservationDataset(self.val_set.dataset, self.val_set.indices)
            self.test_set = self.test_set and ObservationDataset(
                self.test_set, range(len(self.test_set))
            )

    def loader(
        self, dataset: Dataset, shuffle: bool = False, batch_size: int | None = None
    ) -> DataLoader:
        if isinstance(dataset, ObservationDataset) and not (dataset.most_photos or batch_size):
            largest = max(map(len, dataset.groups))
            batch_size = int(
                np.clip(self.batch_size * self.most_photos // largest, 1, self.batch_size)
            )
        return super().loader(dataset, shuffle, batch_size)
