"""What the public Datasets and DataModules share: the usual transforms, and ordinary DataLoaders."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate
from torchvision.transforms import v2

from firstrun.cluster import has_little_shared_memory
from firstrun.datasets.splits import Split
from firstrun.errors import FileError, InputError
from firstrun.media.clouds import DepthDecoder
from firstrun.media.decoder import NO_DEPTH, Decoder
from firstrun.media.photos import IMAGENET, read_photo

PathLike = str | os.PathLike[str]
Transform = Callable[..., Any]
Sample = dict[str, Any]
USUAL_SIZE = 224


def photo_transform(
    size: int = USUAL_SIZE, crop: bool = False, augment: bool = False, least_area: float = 0.35
) -> Transform:
    """Map a PIL image to a float tensor, normalised as for ImageNet. Without `crop`, the whole photo is squeezed."""
    bicubic = v2.InterpolationMode.BICUBIC
    if augment:
        resizing = [
            v2.RandomResizedCrop(size, (least_area, 1), interpolation=bicubic),
            v2.RandomHorizontalFlip(),
        ]
    else:
        resizing = (
            [v2.Resize(size, bicubic), v2.CenterCrop(size)]
            if crop
            else [v2.Resize((size, size), bicubic)]
        )
    return v2.Compose(
        [*resizing, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)]
    )


def read_decoded(decoder: Decoder, path: Path, skip_bad: bool = False) -> Tensor:
    """Decode a file into the DataModules' form: a photo normalised, and depth as (1, H, W) metres.

    Zeros stand for a frame without depth and, with `skip_bad`, for a file that cannot be read.
    """
    try:
        return _as_tensor(
            decoder,
            np.zeros(decoder.shape, decoder.dtype) if path == NO_DEPTH else decoder.decode(path),
        )
    except FileError:
        if not skip_bad:
            raise
        return torch.zeros_like(_as_tensor(decoder, np.zeros(decoder.shape, decoder.dtype)))


def _as_tensor(decoder: Decoder, values: np.ndarray) -> Tensor:
    floats = torch.from_numpy(values.astype(np.float32))
    if values.dtype == np.uint8:
        return v2.functional.normalize(floats.movedim(-1, -3) / 255, **IMAGENET)
    return floats.permute(2, 0, 1) / 1000 if decoder.dtype is DepthDecoder.dtype else floats


def file_key(path: Path) -> int:
    """Return a number that stands for a file's place, by which `write_run` knows whose outputs it is given."""
    return int.from_bytes(hashlib.sha256(os.fsencode(os.path.realpath(path))).digest()[:7])


class DecodedDataset(Dataset):
    """An item has `index`, the `key` of its file among `named`, and what each decoder makes of its own file."""

    def __init__(
        self,
        named: Sequence[Path],
        files: Mapping[str, tuple[Sequence[Path], Decoder]],
        skip_bad: bool,
    ) -> None:
        self.named, self.files, self.skip_bad = named, files, skip_bad

    def __len__(self) -> int:
        return len(self.named)

    def __getitem__(self, index: int) -> Sample:
        read = {
            name: read_decoded(own, paths[index], self.skip_bad)
            for name, (paths, own) in self.files.items()
        }
        return {**read, "index": index, "key": file_key(self.named[index])}


class PhotoDataset(Dataset):
    """An item has `image`, which is what `transform` makes of the PIL image, `index`, and its file's `key`."""

    def __init__(self, photos: Sequence[Path], transform: Transform) -> None:
        self.photos, self.transform = photos, transform

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Sample:
        photo = self.photos[index]
        return {
            "image": self.transform(read_photo(photo)),
            "index": int(index),
            "key": file_key(photo),
        }


class _Piped:
    """A worker's samples, which travel through a pipe and are collated on arrival. Tensors would use /dev/shm."""

    def __init__(self, collate: Callable[[list[Sample]], Sample], samples: list[Sample]) -> None:

        self.collate, self.samples = collate, samples

    def __reduce__(self) -> tuple[object, ...]:
        arrays = [
            {k: v.numpy() if isinstance(v, Tensor) else v for k, v in own.items()}
            for own in self.samples
        ]
        return _collated, (self.collate, arrays)


def _collated(collate: Callable[[list[Sample]], Sample], samples: list[Sample]) -> Sample:
    tensors = [
        {k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in own.items()}
        for own in samples
    ]
    return collate(tensors)


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def fold_of(
    split: Split, fold: int, training: Dataset, evaluating: Dataset
) -> tuple[Subset, Subset]:
    """Return the items that a fold learns from, and those that it holds out."""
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
        self,
        batch_size: int,
        num_workers: int,
        image_size: int = USUAL_SIZE,
        eval_transform: Transform | None = None,
    ) -> None:
        super().__init__()
        self.batch_size, self.num_workers = batch_size, num_workers
        self.image_size, self.eval_transform = image_size, eval_transform

    collate: Callable[[list[Sample]], Sample] = staticmethod(default_collate)

    @staticmethod
    def of_test(dataset: Dataset, batch_size: int) -> "DataModule":
        """Return a DataModule that can only predict."""
        module = DataModule(batch_size, num_workers=0)
        module.test_set = dataset
        return module

    def loader(
        self, dataset: Dataset, shuffle: bool = False, batch_size: int | None = None
    ) -> DataLoader:
        """Return a DataLoader. Override it for a sampler or a `collate_fn` of your own."""
        size, count = batch_size or self.batch_size, len(dataset)  # type: ignore[arg-type]
        piped = self.num_workers and has_little_shared_memory()
        return DataLoader(
            dataset,
            batch_size=size,
            shuffle=shuffle,
            num_workers=self.num_workers,
            collate_fn=partial(_Piped, self.collate) if piped else self.collate,
            drop_last=shuffle
            and count > 1
            and count % size == 1,  # Batch norm fails on a last batch of one item.
        )

    def train_dataloader(self) -> DataLoader:
        """Return the training items, shuffled."""
        if self.train_set is None:
            raise InputError(f"this {type(self).__name__} has no labels to train on")
        return self.loader(self.train_set, shuffle=True)

    def val_dataloader(self) -> DataLoader | list:
        """Return the validation items, or an empty list if there are none."""
        return self.loader(self.val_set) if self.val_set is not None and len(self.val_set) else []

    def predict_dataloader(self) -> DataLoader:
        """Return the test items, in the order of `firstrun.items`."""
        if self.test_set is None:
            raise InputError(f"this {type(self).__name__} has nothing to predict; add test=FOLDER")
        return self.loader(self.test_set)
