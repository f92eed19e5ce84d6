"""Plant photos for your own DataLoader or Trainer."""

from collections.abc import Iterable, Mapping, Sequence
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
from firstrun.datasets.plants.photo import NO_VIEW, VIEW_CODES, Photo
from firstrun.datasets.plants.plots import is_test_folder, read_quadrats
from firstrun.datasets.plants.records import observations, read_all, read_folder
from firstrun.datasets.plants.single_plants import read_single_plants, tables_in
from firstrun.datasets.splits import read_split
from firstrun.errors import InputError, refuse_files
from firstrun.io.arrays import read_classes
from firstrun.io.columns import ColumnNames, takes_columns
from firstrun.io.files import folded, natural
from firstrun.media.photos import read_photo

# What an observation has for each of its photos, and what fills the places that `mask` leaves out.
PER_PHOTO = {"image": 0, "mask": False, "view": NO_VIEW, "type": -1, "index": -1, "key": -1}


def _read_any_edition(folder: Path) -> list[Photo]:
    if is_test_folder(folder):
        return [
            Photo(xml=quadrat.path, path=quadrat.path, name=quadrat.name, observation=quadrat.name)
            for quadrat in read_quadrats(folder)
        ]
    if tables_in(folder):
        photos, faults = read_single_plants(folder)
        refuse_files(faults, "Restore them.")
        return photos
    return read_all(folder, year=None)


def _positions_by_folded_name(names: Iterable[str]) -> dict[str, int]:
    return {folded(name): position for position, name in enumerate(names)}


class PlantDataset(Dataset):
    """A folder of plant photos: as PlantCLEF 2011, 2014 or 2025 has them, or a folder a species.

    An item is a dict, in which what is not known is -1 or NaN. It has:

    - `image`: what `transform` makes of the PIL image;
    - `label`, `genus` and `family`: positions in `classes`, `genera` and `families`;
    - `view`: a position in `views`;
    - `day_of_year`, `latitude` and `longitude`;
    - the numbers `index`, `key`, `observation` and `author`.

    Args:
        folder: the folder, or photos that were already read.
        transform: by default, the evaluation transform with a central crop.
        classes: the species, in the order of their labels. By default, those of the photos.
        taxonomy: the photos that give the lists of genera and families. By default, the same.
    """

    views = tuple(VIEW_CODES)  # The last is empty, for a photo without a tag.

    def __init__(
        self,
        folder: PathLike | Sequence[Photo],
        transform: Transform | None = None,
        classes: Sequence[str] | None = None,
        taxonomy: Sequence[Photo] = (),
    ) -> None:
        if isinstance(folder, list | tuple):
            self.photos = list(folder)
        else:
            self.photos = _read_any_edition(Path(folder))  # type: ignore[arg-type]
        self.transform = transform or photo_transform(crop=True)

        species = {photo.species for photo in self.photos if photo.species}
        self.classes = read_classes(classes) or sorted(species, key=natural)
        taxonomy = taxonomy or self.photos
        self.genera = sorted({photo.genus for photo in taxonomy if photo.genus})
        self.families = sorted({photo.family for photo in taxonomy if photo.family})

        self._labels = _positions_by_folded_name(self.classes)
        self._genus_codes = _positions_by_folded_name(self.genera)
        self._family_codes = _positions_by_folded_name(self.families)
        self._score_keys = score_keys(self.photos)
        self._features: np.ndarray | None = None

    def use_features(self, table: Mapping[str, np.ndarray]) -> None:
        """Give each photo's row of a table from `firstrun.features` as its `image`."""
        if table["item"].tolist() != [photo.name for photo in self.photos]:
            raise InputError(
                "these features are not those of these photos; "
                "call firstrun.features on the same folder"
            )
        self._features = table["photo"]

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Sample:
        photo = self.photos[index]
        if self._features is None:
            image = self.transform(read_photo(photo.path))
        else:
            image = torch.tensor(self._features[index])

        sample = {
            "image": image,
            "label": self._labels.get(folded(photo.species), -1),
            "genus": self._genus_codes.get(folded(photo.genus), -1),
            "family": self._family_codes.get(folded(photo.family), -1),
            "day_of_year": photo.day_of_year,
            "latitude": torch.tensor(photo.latitude),
            "longitude": torch.tensor(photo.longitude),
            "index": index,
            "key": loading.file_key(photo.path),
        }
        for name, numbers in self._score_keys.items():
            sample[name] = int(numbers[index])
        return sample


class ObservationDataset(Dataset):
    """The observations among some photos of a `PlantDataset`.

    An item stacks its photos' values under the keys of `PER_PHOTO`. Under each other key, it has
    its first photo's value.

    Args:
        rows: the positions in `photos` to take.
        most_photos: with it, an item is a random draw of at most so many photos.
    """

    def __init__(
        self, photos: PlantDataset, rows: Sequence[int], most_photos: int | None = None
    ) -> None:
        self.dataset = photos
        self.most_photos = most_photos
        chosen = [photos.photos[row] for row in rows]
        self.groups = [np.take(rows, members) for members in observations(chosen).values()]

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Sample:
        rows = self.groups[index].tolist()
        if self.most_photos:
            drawn = torch.randperm(len(rows))[: self.most_photos].tolist()
            rows = [rows[position] for position in drawn]
        stacked = default_collate([{**self.dataset[row], "mask": True} for row in rows])
        return {
            name: values if name in PER_PHOTO else values[0] for name, values in stacked.items()
        }


def pad_observations(samples: list[Sample]) -> Sample:
    """Stack observations into a batch, padded to the most photos that any of them has."""
    batch = {}
    for name in samples[0]:
        values = [sample[name] for sample in samples]
        if name in PER_PHOTO:
            batch[name] = pad_sequence(values, batch_first=True, padding_value=PER_PHOTO[name])
        else:
            batch[name] = torch.stack(values)
    return batch


class PlantDataModule(DataModule):
    """Training, validation and test photos. `classes` lists the species.

    Args:
        train: the labelled folder.
        test: the folder to predict.
        validation: a labelled folder to validate on. Without it, validation is on one fold.
        transform: for training. By default it augments.
        eval_transform: for validation and prediction.
        split: a model folder, or its split.csv, whose folds are to be used.
        fold: the fold to validate on, from 0.
        folds, split_seed: without `split`, they give the folds that `firstrun train` makes.
        observations: whether an item is an observation, and not a photo. A batch then has `image`
            (B, K, 3, H, W), `mask` and `view` (B, K), and (B,) of `label` and the rest.
        most_photos: training draws at most so many from an observation. Validation and prediction
            see them all, in batches that hold no more photos than training's, unless one
            observation does.
        features, test_features: what `firstrun.features` gives for `train` and `test`. With them,
            `image` holds a photo's frozen features in place of its pixels.
        columns: the titles of a table's columns by role, where they are not the usual ones.
    """

    @takes_columns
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
        columns: ColumnNames = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform, columns)
        settings = ImageSettings(folds=folds, split_seed=split_seed)
        read = read_single_plants if tables_in(Path(train)) else partial(read_folder, year=None)
        labelled = read_labelled(Path(train), as_path(validation), settings, read)
        self.labelled = labelled
        self.classes = labelled.species
        self.fold = fold
        self.most_photos = most_photos
        self.features = features

        transform = transform or photo_transform(image_size, augment=True)
        eval_transform = eval_transform or photo_transform(image_size, crop=True)
        if split:
            all_folds = read_split(Path(split), labelled.names, labelled.validation)
        else:
            all_folds = labelled.split(settings)

        # Both hold every labelled photo. The fold takes its rows from each.
        train_photos = PlantDataset(labelled.photos, transform, self.classes)
        val_photos = PlantDataset(labelled.photos, eval_transform, self.classes)
        self.train_set, self.val_set = loading.fold_of(all_folds, fold, train_photos, val_photos)
        self.held_rows = np.array(self.val_set.indices, int)
        self.genera = train_photos.genera
        self.families = train_photos.families

        self.test_folder = as_path(test)
        test_photos = None
        if test:
            test_photos = PlantDataset(test, eval_transform, self.classes, taxonomy=labelled.photos)
            if (features is None) != (test_features is None):
                raise InputError(
                    "with a test folder, give both features and test_features, or neither"
                )
        self.test_set = test_photos

        if features is not None:
            train_photos.use_features(features)
            val_photos.use_features(features)
        if test_photos and test_features is not None:
            test_photos.use_features(test_features)

        if observations:
            if most_photos < 1:
                raise InputError(f"most_photos must be at least 1, not {most_photos}")
            self.collate = pad_observations
            self.train_set = ObservationDataset(train_photos, self.train_set.indices, most_photos)
            self.val_set = ObservationDataset(val_photos, self.val_set.indices)
            if test_photos:
                self.test_set = ObservationDataset(test_photos, range(len(test_photos)))

    @property
    def image_shape(self) -> tuple[int, ...]:
        if self.features is None:
            return super().image_shape
        return self.features["photo"].shape[1:]

    def loader(
        self, dataset: Dataset, shuffle: bool = False, batch_size: int | None = None
    ) -> DataLoader:
        """Return a DataLoader, with smaller batches if its observations come with all photos."""
        if isinstance(dataset, ObservationDataset) and not dataset.most_photos and not batch_size:
            photos_per_batch = self.batch_size * self.most_photos  # At most, in training.
            largest = max(len(rows) for rows in dataset.groups)
            batch_size = int(np.clip(photos_per_batch // largest, 1, self.batch_size))
        return super().loader(dataset, shuffle, batch_size)
