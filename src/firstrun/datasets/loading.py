"""What the public Datasets and DataModules share: the usual transforms, and plain DataLoaders."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Subset, default_collate
from torchvision.transforms import v2

from firstrun.cluster import has_little_shared_memory
from firstrun.datasets.splits import Split
from firstrun.errors import FileError, InputError
from firstrun.io.columns import ColumnNames
from firstrun.media.clouds import DepthDecoder
from firstrun.media.decoder import NO_DEPTH, Decoder
from firstrun.media.photos import IMAGENET, read_photo

PathLike = str | os.PathLike[str]
Transform = Callable[..., Any]
Sample = dict[str, Any]
Collate = Callable[[list[Sample]], Sample]

USUAL_SIZE = 224  # The side of a network's input, in pixels.
_KEY_BYTES = 7  # So that a key fits a signed 64-bit tensor.


def photo_transform(
    size: int = USUAL_SIZE, crop: bool = False, augment: bool = False, min_area: float = 0.35
) -> Transform:
    """Return a transform from a PIL image to (3, size, size) floats, normalised as for ImageNet.

    Args:
        size: the side of the result, in pixels.
        crop: take the central square. Without it, the whole photo is squeezed.
        augment: take a random crop instead, and mirror it half of the time.
        min_area: the smallest share of the photo that a random crop covers.
    """
    bicubic = v2.InterpolationMode.BICUBIC
    if augment:
        resizing = [
            v2.RandomResizedCrop(size, scale=(min_area, 1), interpolation=bicubic),
            v2.RandomHorizontalFlip(),
        ]
    elif crop:
        resizing = [v2.Resize(size, bicubic), v2.CenterCrop(size)]
    else:
        resizing = [v2.Resize((size, size), bicubic)]
    normalising = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)]
    return v2.Compose([*resizing, *normalising])


def read_decoded(decoder: Decoder, path: Path, skip_bad: bool = False) -> Tensor:
    """Decode a file into the DataModules' form: a photo normalised, and depth as (1, H, W) metres.

    Zeros stand for a frame without depth and, with `skip_bad`, for a file that cannot be read.
    """
    if path == NO_DEPTH:
        return _as_tensor(decoder, np.zeros(decoder.shape, decoder.dtype))
    try:
        values = decoder.decode(path)
    except FileError:
        if not skip_bad:
            raise
        # The zeros come after normalising, where a black photo would be something else.
        black = _as_tensor(decoder, np.zeros(decoder.shape, decoder.dtype))
        return torch.zeros_like(black)
    return _as_tensor(decoder, values)


def _as_tensor(decoder: Decoder, values: np.ndarray) -> Tensor:
    """Convert what a decoder gave. Photos and depth get their channels first."""
    floats = torch.from_numpy(values.astype(np.float32))
    if values.dtype == np.uint8:
        return v2.functional.normalize(floats.movedim(-1, -3) / 255, **IMAGENET)
    if decoder.dtype is DepthDecoder.dtype:
        return floats.permute(2, 0, 1) / 1000  # From millimetres to metres.
    return floats


def file_key(path: Path) -> int:
    """Return a hash of a file's real path, by which `write_run` knows whose outputs it is given."""
    real_path = os.fsencode(os.path.realpath(path))
    digest = hashlib.sha256(real_path).digest()
    return int.from_bytes(digest[:_KEY_BYTES])


class DecodedDataset(Dataset):
    """Files, decoded as the commands decode them. An item has each input, `index` and `key`.

    Args:
        named: for each item, the file that its `key` stands for.
        files: by the name of an input, each item's file and the decoder that reads it.
        skip_bad: give zeros for a file that cannot be read, in place of an error.
    """

    def __init__(
        self,
        named: Sequence[Path],
        files: Mapping[str, tuple[Sequence[Path], Decoder]],
        skip_bad: bool,
    ) -> None:
        self.named = named
        self.files = files
        self.skip_bad = skip_bad

    def __len__(self) -> int:
        return len(self.named)

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = {}
        for name, (paths, decoder) in self.files.items():
            sample[name] = read_decoded(decoder, paths[index], self.skip_bad)
        sample["index"] = index
        sample["key"] = file_key(self.named[index])
        return sample


class PhotoDataset(Dataset):
    """Photos without labels. An item has `image`, `index`, and its file's `key`.

    Args:
        photos: the files.
        transform: makes `image` of the PIL image.
    """

    def __init__(self, photos: Sequence[Path], transform: Transform) -> None:
        self.photos = photos
        self.transform = transform

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> Sample:
        photo = self.photos[index]
        return {
            "image": self.transform(read_photo(photo)),
            "index": int(index),
            "key": file_key(photo),
        }


class _PipedBatch:
    """A worker's samples, which travel to the main process through a pipe.

    Tensors would travel through /dev/shm, so they are pickled as NumPy arrays. Unpickling calls
    `_collate_arrays`, so what arrives is the collated batch.
    """

    def __init__(self, collate: Collate, samples: list[Sample]) -> None:
        self.collate = collate
        self.samples = samples

    def __reduce__(self) -> tuple[object, ...]:
        samples = [_convert_values(sample, Tensor, Tensor.numpy) for sample in self.samples]
        return _collate_arrays, (self.collate, samples)


def _collate_arrays(collate: Collate, samples: list[Sample]) -> Sample:
    return collate([_convert_values(sample, np.ndarray, torch.from_numpy) for sample in samples])


def _convert_values(sample: Sample, kind: type, convert: Callable[[Any], Any]) -> Sample:
    """Return a copy of the sample, in which each value of this type is converted."""
    converted = dict(sample)
    for name, value in sample.items():
        if isinstance(value, kind):
            converted[name] = convert(value)
    return converted


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def fold_of(
    split: Split, fold: int, training: Dataset, evaluating: Dataset
) -> tuple[Subset, Subset]:
    """Return the items that a fold learns from, and those that it holds out.

    `training` and `evaluating` have the same items, and differ in their transforms.
    """
    if not 0 <= fold < len(split.fit):
        raise InputError(f"fold must be from 0 to {len(split.fit) - 1}, not {fold}")
    train_rows = np.flatnonzero(split.fit[fold])
    held_rows = np.flatnonzero(split.held == fold)
    return Subset(training, train_rows.tolist()), Subset(evaluating, held_rows.tolist())


class DataModule(LightningDataModule):
    """Plain DataLoaders over `train_set`, `val_set` and `test_set`.

    A subclass reads its folders in `__init__`, so that `classes` is known before a network is made.

    Args:
        batch_size: the number of items in a batch.
        num_workers: the number of processes that load them; 0 loads them in this one.
        image_size: the side of `image`, in pixels.
        eval_transform: the user's transform for validation and prediction, if there is one.
        columns: the user's titles for the roles in tables, which `write_run` reads again.
    """

    classes: Sequence[str]
    train_set: Any = None
    val_set: Any = None
    test_set: Any = None
    # A module's `write_run` reads the test items from `test_folder`, with the task's `options`;
    # unless `items` holds them already.
    test_folder: Path | None = None
    options: Mapping[str, Any] = {}
    items: Any = None

    collate: Collate = staticmethod(default_collate)

    def __init__(
        self,
        batch_size: int,
        num_workers: int,
        image_size: int = USUAL_SIZE,
        eval_transform: Transform | None = None,
        columns: ColumnNames = None,
    ) -> None:
        super().__init__()
        self.columns = columns
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.image_size = image_size
        self.eval_transform = eval_transform

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of one photo's `image` in validation; empty if it is the usual transform's."""
        if not self.eval_transform:
            return ()
        with torch.random.fork_rng([]):
            return tuple(self.eval_transform(Image.new("RGB", (640, 480))).shape)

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
        batch_size = batch_size or self.batch_size
        count = len(dataset)  # type: ignore[arg-type]
        collate: Callable[[list[Sample]], Any] = self.collate
        if self.num_workers and has_little_shared_memory():
            collate = partial(_PipedBatch, self.collate)
        # In training, batch norm fails on a last batch of one item.
        drop_last = shuffle and count > 1 and count % batch_size == 1
        return DataLoader(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            num_workers=self.num_workers,
            collate_fn=collate,
            drop_last=drop_last,
        )

    def train_dataloader(self) -> DataLoader:
        """Return the training items, shuffled."""
        if self.train_set is None:
            raise InputError(f"this {type(self).__name__} has no labels to train on")
        return self.loader(self.train_set, shuffle=True)

    def val_dataloader(self) -> DataLoader | list:
        """Return the validation items, or an empty list if there are none."""
        if self.val_set is None or len(self.val_set) == 0:
            return []
        return self.loader(self.val_set)

    def predict_dataloader(self) -> DataLoader:
        """Return the test items, in the order of `firstrun.items`."""
        if self.test_set is None:
            raise InputError(f"this {type(self).__name__} has nothing to predict; add test=FOLDER")
        return self.loader(self.test_set)
