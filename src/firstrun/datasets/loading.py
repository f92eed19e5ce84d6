"""What the public Datasets and DataModules share: the usual transforms, and ordinary DataLoaders."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.transforms import v2

from firstrun.datasets.splits import Split
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder
from firstrun.media.decoder import NO_DEPTH, Decoder
from firstrun.media.photos import IMAGENET, read_photo

PathLike = str | os.PathLike[str]
Transform = Callable[[Any], Any]
Sample = dict[str, Any]
USUAL_SIZE = 224


def photo_transform(size: int = USUAL_SIZE, crop: bool = False, augment: bool = False) -> Transform:
    """From a PIL image to a float tensor, normalised as for ImageNet. Without `crop`, the whole photo is squeezed."""
    bicubic = v2.InterpolationMode.BICUBIC
    if augment:
        resizing = [v2.RandomResizedCrop(size, (0.35, 1), interpolation=bicubic), v2.RandomHorizontalFlip()]
    else:
        resizing = [v2.Resize(size, bicubic), v2.CenterCrop(size)] if crop else [v2.Resize((size, size), bicubic)]
    return v2.Compose([*resizing, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)])


def read_transformed(transform: Transform, path: Path) -> Any:
    return transform(read_photo(path))


def normalised(pixels: np.ndarray) -> Tensor:
    """From (..., H, W, 3) bytes to (..., 3, H, W) floats, normalised as for ImageNet."""
    return v2.functional.normalize(torch.tensor(pixels).movedim(-1, -3) / 255, **IMAGENET)


def read_decoded(decoder: Decoder, path: Path) -> Tensor:
    """What the decoder gives, in the DataModules' form: photos normalised, and depth as (1, H, W) metres."""
    values = np.zeros(decoder.shape, decoder.dtype) if path == NO_DEPTH else decoder.decode(path)
    if values.dtype == np.uint8:
        return normalised(values)
    floats = torch.from_numpy(values.astype(np.float32))
    return floats.permute(2, 0, 1) / 1000 if decoder.dtype is DepthDecoder.dtype else floats


class FileDataset(Dataset):
    """An item has `index`, and for each key what its reader makes of that key's file."""

    def __init__(self, files: Mapping[str, tuple[Sequence[Path], Callable[[Path], Any]]]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(next(iter(self.files.values()))[0])

    def __getitem__(self, index: int) -> Sample:
        return {key: read(paths[index]) for key, (paths, read) in self.files.items()} | {"index": index}


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def fold_of(split: Split, fold: int, training: Dataset, evaluating: Dataset) -> tuple[Subset, Subset]:
    """The items that a fold learns from, and those that it holds out."""
    if not 0 <= fold < len(split.fit):
        raise InputError(f"fold must be from 0 to {len(split.fit) - 1}, not {fold}")
    train_rows, held_rows = np.flatnonzero(split.fit[fold]), np.flatnonzero(split.held == fold)
    return Subset(training, train_rows.tolist()), Subset(evaluating, held_rows.tolist())


class DataModule(LightningDataModule):
    """Plain DataLoaders over `train_set`, `val_set` and `test_set`. A subclass reads its folders in `__init__`."""

    classes: Sequence[str]
    train_set: Any = None
    val_set: Any = None
    test_set: Any = None
    # For a module's `write_run`: where the test set is, and the task's options; or else the items, already read.
    test_folder: Path | None = None
    options: Mapping[str, Any] = {}
    items: Any = None

    def __init__(
        self, batch_size: int, num_workers: int, image_size: int = USUAL_SIZE, eval_transform: Transform | None = None
    ) -> None:
        super().__init__()
        self.batch_size, self.num_workers = batch_size, num_workers
        self.image_size, self.eval_transform = image_size, eval_transform

    def loader(self, dataset: Any, shuffle: bool = False) -> DataLoader:
        """Override it for a sampler or a `collate_fn` of your own."""
        # Batch norm fails on a last batch of one item.
        lone_last = shuffle and len(dataset) > 1 and len(dataset) % self.batch_size == 1
        return DataLoader(
            dataset, batch_size=self.batch_size, shuffle=shuffle, num_workers=self.num_workers, drop_last=lone_last
        )

    def train_dataloader(self) -> DataLoader:
        """Shuffled."""
        if self.train_set is None:
            raise InputError(f"this {type(self).__name__} has no labels to train on")
        return self.loader(self.train_set, shuffle=True)

    def val_dataloader(self) -> DataLoader | list:
        """Empty if there is nothing to validate on."""
        return self.loader(self.val_set) if self.val_set is not None and len(self.val_set) else []

    def predict_dataloader(self) -> DataLoader:
        """In the order of `firstrun.items`."""
        if self.test_set is None:
            raise InputError(f"this {type(self).__name__} has nothing to predict; add test=FOLDER")
        return self.loader(self.test_set)
