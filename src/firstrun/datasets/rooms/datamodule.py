"""Kinect frames for your own DataLoader or Trainer."""

from collections.abc import Sequence
from pathlib import Path

import torch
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
    read_decoded,
)
from firstrun.datasets.rooms.frame import Frame, Labels
from firstrun.datasets.rooms.labelled import read_labelled
from firstrun.datasets.rooms.records import read_test, read_training
from firstrun.datasets.splits import read_split
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder
from firstrun.media.photos import read_photo


class RoomDataset(Dataset):
    """A folder's training frames, or with `part="test"` its test frames, without their labels.

    An item has `image`, which is what `transform` makes of the PIL image; `depth`, as (1, depth_size, depth_size)
    metres with 0 for no measurement; and `index`. A training frame also has `label`, a position in `rooms`, and
    `objects`, a 0 or 1 for each of `objects`. Open3D can hang in a worker that was forked after the parent had used it.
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
    ) -> None:
        self.frames: Sequence[Frame]
        read = read_test if part == "test" else read_training
        vocabulary, self.frames = folder if isinstance(folder, tuple) else read(Path(folder), as_path(labels))
        self.rooms, self.objects = (list(vocabulary.rooms), list(vocabulary.objects)) if vocabulary else ([], [])
        self.transform, self.depth_transform = transform or photo_transform(), depth_transform
        self._decoder = DepthDecoder(depth_size, depth_unit)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Sample:
        frame = self.frames[index]
        depth = read_decoded(self._decoder, frame.cloud)
        sample = {
            "image": self.transform(read_photo(frame.photo)),
            "depth": self.depth_transform(depth) if self.depth_transform else depth,
            "index": index,
        }
        if frame.truth:
            sample["label"] = self.rooms.index(str(frame.truth.room))
            sample["objects"] = torch.tensor([float(name in frame.truth.objects) for name in self.objects])
        return sample


class RoomDataModule(DataModule):
    """Training, validation and test frames. `classes` lists the `rooms` and then the `objects`.

    `test` is the training folder unless it is named, since the organisers keep both in one. The split is chosen as in
    `PlantDataModule`. Nothing is augmented, so that photo and depth stay aligned, unless your `transform` does it.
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
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        labelled = read_labelled(Path(train), as_path(labels), as_path(validation))
        self.rooms, self.objects = list(labelled.vocabulary.rooms), list(labelled.vocabulary.objects)
        self.classes = [*self.rooms, *self.objects]

        def dataset(frames: Sequence[Frame], own: Transform | None) -> RoomDataset:
            own = own or photo_transform(image_size)
            return RoomDataset((labelled.vocabulary, frames), own, depth_size=image_size, depth_unit=depth_unit)

        if split:
            parts = read_split(Path(split), labelled.numbers, labelled.validation)
        else:
            parts = labelled.split(ImageSettings(folds=folds, split_seed=split_seed))
        both = (dataset(labelled.frames, each) for each in (transform, eval_transform))
        self.train_set, self.val_set = fold_of(parts, fold, *both)
        try:
            folder, self.options = Path(test or train), {"labels": None if test else as_path(labels)}
            self.test_set = dataset(read_test(folder, **self.options)[1], eval_transform)
            self.test_folder = folder
        except InputError:
            if test:
                raise
