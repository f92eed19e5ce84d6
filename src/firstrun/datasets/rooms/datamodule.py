"""Kinect frames for your own DataLoader or Trainer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from firstrun.cache.sources import decoded
from firstrun.config import ImageSettings, Settings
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
from firstrun.datasets.rooms.frame import Frame, Labels
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test, read_training
from firstrun.datasets.splits import read_split
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder, PointDecoder
from firstrun.media.photos import read_photo

_PHOTO_ONLY = (
    v2.AutoAugment,
    v2.RandAugment,
    v2.TrivialAugmentWide,
    v2.AugMix,
    v2.Lambda,
)  # They take no mask along.


MIN_AREA = (
    0.7  # Of a training crop. A smaller one would often cut away an object that the label names.
)


def _moves_together(transform: Transform) -> bool:
    """Return whether the transform takes the depth along, as torchvision's v2 transforms do."""
    own = isinstance(transform, v2.Transform) and not isinstance(transform, _PHOTO_ONLY)
    return own and all(map(_moves_together, getattr(transform, "transforms", ())))


def _refuse_moving(transform: Transform) -> None:
    """Refuse a transform that cannot take the depth along, if it moves what is in the photo."""
    pattern = np.kron(
        np.random.default_rng(0).integers(64, 192, (12, 12)), np.ones((40, 54))
    ).astype(np.uint8)

    def small(picture: Image.Image | Tensor) -> Tensor:
        planes = torch.as_tensor(v2.functional.to_image(picture)).float().mean(0)
        return torch.nn.functional.adaptive_avg_pool2d(planes[None], 12).flatten()

    photo = Image.fromarray(pattern).convert("RGB")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        alike = [
            float(torch.stack([small(photo), small(transform(photo))]).corrcoef()[0, 1])
            for _ in range(16)
        ]
    if min(alike) < 0.8:
        raise InputError(
            "this transform moves the photo without the depth; build it of torchvision.transforms.v2"
        )


class RoomDataset(Dataset):
    """A folder's training frames, or with `part="test"` its test frames, without their labels.

    An item has `image`, which is what `transform` makes of the PIL image; `depth`, as (1, depth_size, depth_size)
    metres with 0 for no measurement; `index` and `key`. With `points`, it also has the cloud's x (right), y (down) and
    z in metres, as (3, depth_size, depth_size). A training frame also has `label`, a position in `rooms`, and
    `objects`, a 0 or 1 for each of `objects`.

    A transform from torchvision's v2 moves photo, depth and points together; a mirrored frame's x changes its sign. Any
    other is refused if it moves the photo. The clouds are parsed once, into the cache.
    """

    def __init__(
        self,
        folder: PathLike | tuple[Labels, Sequence[Frame]],
        transform: Transform | None = None,
        *,
        part: str = "training",
        labels: PathLike | None = None,
        depth_size: int = USUAL_SIZE,
        depth_transform: Transform | None = None,
        depth_unit: str = "auto",
        points: bool = False,
    ) -> None:
        self.frames: Sequence[Frame]
        read = read_test if part == "test" else read_training
        vocabulary, self.frames = (
            folder if isinstance(folder, tuple) else read(Path(folder), as_path(labels))
        )
        self.rooms, self.objects = (
            (list(vocabulary.rooms), list(vocabulary.objects)) if vocabulary else ([], [])
        )
        self.transform, self.depth_transform = transform or photo_transform(), depth_transform
        self._together, self._size = _moves_together(self.transform), depth_size
        if not self._together:
            _refuse_moving(self.transform)
        # Here, and not in a worker: Open3D can hang in one that was forked.
        clouds, decoders = (
            checked_sources(self.frames, ["depth"], Settings())["depth"],
            [DepthDecoder, PointDecoder],
        )
        self._planes = [
            decoded(clouds, kind(depth_size, depth_unit), Settings())
            for kind in decoders[: 1 + points]
        ]

    def __len__(self) -> int:
        return len(self.frames)

    def _moved(self, photo: Image.Image, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the photo and the planes after the same transform."""
        # The transform moves a map of the planes' cells, from 1. So no value is blended, scaled or recoloured.
        size, cells = self._size, torch.arange(1, self._size**2 + 1, dtype=torch.int32)
        rows, columns = (
            ((torch.arange(side) + 0.5) * size / side).long() for side in photo.size[::-1]
        )
        image, moved = self.transform(
            photo, tv_tensors.Mask(cells.view(size, size)[rows][:, columns])
        )
        moved = torch.nn.functional.interpolate(
            moved[None, None].float(), (size, size), mode="nearest-exact"
        )
        moved = moved[0, 0].round().long()
        planes = torch.nn.functional.pad(planes.flatten(1), (1, 0))[:, moved]
        across = ((moved - 1) % size).diff(dim=1)[(moved[:, 1:] > 0) & (moved[:, :-1] > 0)]
        if len(planes) > 1 and across.sum() < 0:
            planes[1] *= -1
        return image, planes

    def __getitem__(self, index: int) -> Sample:
        frame = self.frames[index]
        photo, millimetres = (
            read_photo(frame.photo),
            np.dstack([own.take([index])[0] for own in self._planes]),
        )
        planes = torch.from_numpy(millimetres.astype(np.float32)).permute(2, 0, 1) / 1000
        image, planes = (
            self._moved(photo, planes) if self._together else (self.transform(photo), planes)
        )
        depth = self.depth_transform(planes[:1]) if self.depth_transform else planes[:1]
        sample = {
            "image": image,
            "depth": depth,
            "index": index,
            "key": loading.file_key(frame.photo),
        }
        if len(planes) > 1:
            sample["points"] = planes[1:]
        if frame.truth:
            sample["label"] = self.rooms.index(str(frame.truth.room))
            sample["objects"] = torch.tensor(
                [float(name in frame.truth.objects) for name in self.objects]
            )
        return sample


class RoomDataModule(DataModule):
    """Training, validation and test frames. `classes` lists the `rooms` and then the `objects`.

    `test` is the training folder unless it is named, since the organisers keep both in one. The split is chosen as in
    `PlantDataModule`. The usual training transform crops and mirrors photo, depth and `points` together.
    """

    def __init__(
        self,
        train: PathLike,
        test: PathLike | None = None,
        validation: PathLike | None = None,
        *,
        labels: PathLike | None = None,
        image_size: int = USUAL_SIZE,
        batch_size: int = 32,
        num_workers: int = 0,
        transform: Transform | None = None,
        eval_transform: Transform | None = None,
        depth_unit: str = "auto",
        split: PathLike | None = None,
        fold: int = 0,
        folds: int = 5,
        split_seed: int = 0,
        points: bool = False,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        labelled = read_labelled(Path(train), as_path(labels), as_path(validation))
        self.rooms, self.objects = (
            list(labelled.vocabulary.rooms),
            list(labelled.vocabulary.objects),
        )
        self.classes = [*self.rooms, *self.objects]

        def dataset(frames: Sequence[Frame], own: Transform | None) -> RoomDataset:
            labelled_frames = labelled.vocabulary, frames
            own = own or photo_transform(image_size)
            return RoomDataset(
                labelled_frames, own, depth_size=image_size, depth_unit=depth_unit, points=points
            )

        if split:
            parts = read_split(Path(split), labelled.numbers, labelled.validation)
        else:
            parts = labelled.split(ImageSettings(folds=folds, split_seed=split_seed))
        transform = transform or photo_transform(image_size, augment=True, least_area=MIN_AREA)
        both = (dataset(labelled.frames, each) for each in (transform, eval_transform))
        self.train_set, self.val_set = loading.fold_of(parts, fold, *both)
        self.points = points
        self.labelled, self.fold, self.held_rows = (
            labelled,
            fold,
            np.array(self.val_set.indices, int),
        )
        try:
            folder, self.options = (
                Path(test or train),
                {"labels": None if test else as_path(labels)},
            )
            self.test_set = dataset(read_test(folder, **self.options)[1], eval_transform)
            self.test_folder = folder
        except InputError:
            if test:
                raise
