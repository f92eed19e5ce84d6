"""Kinect frames for your own DataLoader or Trainer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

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
from firstrun.datasets.room_labels import NO_ROOM, Frame, Labels
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.paired import moves_together, refuse_moving, transform_together
from firstrun.datasets.rooms.records import read_test, read_training
from firstrun.datasets.splits import read_split
from firstrun.errors import InputError
from firstrun.io.columns import ColumnNames, takes_columns
from firstrun.media.clouds import DepthDecoder, PointDecoder
from firstrun.media.photos import read_photo

# The smallest share of a photo that a training crop covers. A smaller crop would often cut away an
# object that the label names.
MIN_AREA = 0.7


class RoomDataset(Dataset):
    """The training frames or the test frames of a Robot Vision 2014 folder.

    An item has `image`, `index`, `key`, and `depth`, as (1, depth_size, depth_size) metres with 0
    for no measurement. A training frame also has `label`, a position in `self.rooms`, and
    `objects`, a 0 or 1 for each of `self.objects`. The clouds are parsed once, into the cache.

    Args:
        folder: the data folder; or the names of rooms and objects, and frames already read.
        transform: makes `image` of the PIL image. By default it squeezes the photo to 224 pixels,
            and normalises it as for ImageNet. A transform from torchvision's v2 moves photo, depth
            and points together, and x and y turn with the frame. Any other is refused if it moves
            the photo.
        part: "training", or "test" for the test frames without their labels.
        labels: the .mat or CSV that lists the frames, if the folder has several.
        depth_size: the side of `depth` and `points`, in pixels.
        depth_transform: is applied to `depth` alone, after `transform`.
        depth_unit: that of the depth files: "auto", "m", "mm", or the metres of one count.
        points: also give `points`, the cloud's x (right), y (down) and z in metres, as
            (3, depth_size, depth_size).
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
        vocabulary: Labels | None
        self.frames: Sequence[Frame]
        if isinstance(folder, tuple):
            vocabulary, self.frames = folder
        elif part == "test":
            vocabulary, self.frames = read_test(Path(folder), as_path(labels))
        else:
            vocabulary, self.frames = read_training(Path(folder), as_path(labels))
        self.rooms = list(vocabulary.rooms) if vocabulary else []
        self.objects = list(vocabulary.objects) if vocabulary else []
        self.classes = [*self.rooms, *self.objects]

        self.transform = transform or photo_transform()
        self.depth_transform = depth_transform
        self._moves_depth = moves_together(self.transform)
        if not self._moves_depth:
            refuse_moving(self.transform)

        # The clouds are decoded here, and not in a worker: Open3D can hang in a forked process.
        clouds = checked_sources(self.frames, ["depth"], Settings())["depth"]
        decoders = [DepthDecoder(depth_size, depth_unit)]
        if points:
            decoders.append(PointDecoder(depth_size, depth_unit))
        self._cached_planes = [decoded(clouds, decoder, Settings()) for decoder in decoders]

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Sample:
        frame = self.frames[index]
        photo = read_photo(frame.photo)
        planes = self._read_planes(index)
        if self._moves_depth:
            image, planes = transform_together(self.transform, photo, planes)
        else:
            image = self.transform(photo)

        depth = planes[:1]
        if self.depth_transform:
            depth = self.depth_transform(depth)

        sample = {
            "image": image,
            "depth": depth,
            "index": index,
            "key": loading.file_key(frame.photo),
        }
        if len(planes) > 1:
            sample["points"] = planes[1:]
        if frame.truth:
            is_present = [float(name in frame.truth.objects) for name in self.objects]
            sample["label"] = self.rooms.index(frame.truth.room or NO_ROOM)
            sample["objects"] = torch.tensor(is_present)
        return sample

    def _read_planes(self, index: int) -> Tensor:
        """Return a frame's (1, S, S) depth in metres; with points, (4, S, S) depth, x, y and z."""
        millimetres = np.dstack([cached.take([index])[0] for cached in self._cached_planes])
        return torch.from_numpy(millimetres.astype(np.float32)).permute(2, 0, 1) / 1000


class RoomDataModule(DataModule):
    """Training, validation and test frames, whose items are those of `RoomDataset`.

    `classes` lists the `rooms` and then the `objects`.

    Args:
        train: the folder with the labelled training frames.
        test: the folder with the frames to predict. By default it is `train`, since the organisers
            keep both in one.
        validation: a folder, or its .mat, on whose labelled test frames to validate. Without it,
            validation is on one fold of the split that `firstrun train` makes.
        labels: the .mat or CSV of `train`, if that folder has several.
        image_size: the side of `depth` and `points`, and of `image` with the default transforms.
        batch_size: the number of frames in a batch.
        num_workers: the number of processes that load them; 0 loads them in this one.
        transform: for training. By default it crops and mirrors photo, depth and points together.
        eval_transform: for validation and prediction. By default it squeezes the whole photo.
        depth_unit: that of the depth files: "auto", "m", "mm", or the metres of one count.
        split: a model folder, or its split.csv, whose split to use instead of making one.
        fold: the fold to validate on, from 0.
        folds: the number of folds, as in `firstrun train`.
        split_seed: the seed of the split, as in `firstrun train`.
        points: also give each pixel's x, y and z.
        columns: the titles of a table's columns by role, where they are not the usual ones.
    """

    @takes_columns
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
        columns: ColumnNames = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform, columns)
        labelled = read_labelled(Path(train), as_path(labels), as_path(validation))
        self.labelled = labelled
        self.rooms = list(labelled.vocabulary.rooms)
        self.objects = list(labelled.vocabulary.objects)
        self.classes = [*self.rooms, *self.objects]
        self.points = points
        self.fold = fold

        def make_dataset(frames: Sequence[Frame], frame_transform: Transform) -> RoomDataset:
            return RoomDataset(
                (labelled.vocabulary, frames),
                frame_transform,
                depth_size=image_size,
                depth_unit=depth_unit,
                points=points,
            )

        if split:
            frame_split = read_split(Path(split), labelled.numbers, labelled.validation)
        else:
            frame_split = labelled.split(ImageSettings(folds=folds, split_seed=split_seed))

        transform = transform or photo_transform(image_size, augment=True, min_area=MIN_AREA)
        eval_transform = eval_transform or photo_transform(image_size)
        training = make_dataset(labelled.frames, transform)
        evaluating = make_dataset(labelled.frames, eval_transform)
        self.train_set, self.val_set = loading.fold_of(frame_split, fold, training, evaluating)
        self.held_rows = np.array(self.val_set.indices, int)

        test_folder = Path(test or train)
        test_labels = None if test else as_path(labels)  # `labels` describes the training folder.
        self.options = {"labels": test_labels}
        try:
            _, test_frames = read_test(test_folder, test_labels)
            self.test_set = make_dataset(test_frames, eval_transform)
            self.test_folder = test_folder
        except InputError:
            if test:  # A training folder need not hold any test frames.
                raise
