"""Plant photos for your own DataLoader or Trainer."""

from collections.abc import Sequence
from pathlib import Path

from torch.utils.data import Dataset

from firstrun.config import ImageSettings
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    Sample,
    Transform,
    as_path,
    fold_of,
    photo_transform,
)
from firstrun.datasets.plants.labelled import read_labelled, score_keys
from firstrun.datasets.plants.photo import VIEW_CODES
from firstrun.datasets.plants.plots import is_test_folder, read_quadrats
from firstrun.datasets.plants.records import Photo, read_all, read_folder
from firstrun.datasets.plants.single_plants import read_single_plants, tables_in
from firstrun.datasets.splits import read_split
from firstrun.errors import refuse_files
from firstrun.io.arrays import read_classes
from firstrun.io.files import natural
from firstrun.media.photos import read_photo


def _read_any(folder: Path) -> list[Photo]:
    if is_test_folder(folder):
        return [Photo(q.path, q.path, q.name, q.name, "", "", "", "", None) for q in read_quadrats(folder)]
    if not tables_in(folder):
        return read_all(folder)
    photos, faults = read_single_plants(folder)
    refuse_files(faults, "Restore them.")
    return photos


class PlantDataset(Dataset):
    """A folder of plant photos, as PlantCLEF 2014 or 2025 has them, or with a folder for each species.

    An item has `image`, which is what `transform` makes of the PIL image; `label`, a position in `classes`, or -1;
    the numbers `index`, `observation` and `author`; and `view`, a position in `views`.
    """

    views = tuple(VIEW_CODES)  # The last is empty, for a photo without a tag.

    def __init__(
        self,
        folder: PathLike | Sequence[Photo],
        transform: Transform | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.photos = list(folder) if isinstance(folder, list | tuple) else _read_any(Path(folder))  # type: ignore[arg-type]
        self.transform = transform or photo_transform(crop=True)
        self.classes = read_classes(classes) or sorted({photo.species for photo in self.photos} - {""}, key=natural)
        self._codes, self._keys = {name: code for code, name in enumerate(self.classes)}, score_keys(self.photos)

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Sample:
        photo = self.photos[index]
        sample = {"image": self.transform(read_photo(photo.path)), "label": self._codes.get(photo.species, -1)}
        return sample | {"index": index} | {key: int(numbers[index]) for key, numbers in self._keys.items()}


class PlantDataModule(DataModule):
    """Training, validation and test photos. `classes` lists the species.

    Validation is on the folder `validation`, or on one `fold` of the split that `firstrun train` makes with the same
    `folds` and `split_seed`. `split` may name a model folder, or its split.csv, instead. `transform` is for training.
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
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        settings = ImageSettings(folds=folds, split_seed=split_seed)
        read = read_single_plants if tables_in(Path(train)) else read_folder
        labelled = read_labelled(Path(train), as_path(validation), settings, read)
        self.classes = labelled.species
        transform = transform or photo_transform(image_size, augment=True)
        eval_transform = eval_transform or photo_transform(image_size, crop=True)
        both = (PlantDataset(labelled.photos, each, self.classes) for each in (transform, eval_transform))
        parts = read_split(Path(split), labelled.names, labelled.validation) if split else labelled.split(settings)
        self.train_set, self.val_set = fold_of(parts, fold, *both)
        self.test_folder = as_path(test)
        self.test_set = PlantDataset(test, eval_transform, self.classes) if test else None
