"""An event's pictures for your own DataLoader or Trainer."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from firstrun.datasets.events import runs
from firstrun.datasets.events.records import Event, picture_rows, read_event
from firstrun.datasets.events.scoring import truth_file
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    Sample,
    Transform,
    photo_transform,
)
from firstrun.io.columns import ColumnNames, takes_columns
from firstrun.media.photos import read_photo
from firstrun.media.video import KeyFrameDecoder

_KEY_FRAME_SIZE = 448  # In pixels, before the transform.
_MIN_STEPS = 8  # In an epoch of training.


@lru_cache(4)
def _key_frames(path: Path, size: int) -> np.ndarray:
    """Decode all the key frames of a video. They are cached, since each is an item."""
    return KeyFrameDecoder(size).decode(path)


class EventDataset(Dataset):
    """An event's photos, and then its videos' key frames.

    An item has `image`, `index`, `gallery` and `time`. `gallery` is a position in
    `self.event.galleries`. `time` is in seconds by the gallery's clock, and NaN if it is unknown.

    Args:
        folder: the event, with a subfolder for each gallery; or an `Event` that has been read.
        transform: makes `image` of the PIL image. By default it squeezes the picture to 224
            pixels, and normalises it as for ImageNet.
        truth: the true offsets.txt, or its folder. With it, `time` is by the reference's clock.
    """

    def __init__(
        self,
        folder: PathLike | Event,
        transform: Transform | None = None,
        truth: PathLike | None = None,
    ) -> None:
        self.event = folder if isinstance(folder, Event) else read_event(Path(folder))
        self.transform = transform or photo_transform()
        # If it is set, pictures are decoded at this size, as `predict` does.
        self.decoding_size: int | None = None
        self.media: Any = None  # What a GallerySynchronizer has found out about the event.
        self.truth: dict[str, float | None] | None = None
        if truth:
            self.truth = runs.read_offsets(truth_file(Path(truth)), self.event.galleries)
        # For each picture: its file's position in `event.items`, and its time within that file.
        self.files, self._seconds_into_file = picture_rows(self.event)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        item = self.event.items[self.files[index]]
        picture = self._read_picture(index)
        offset = 0.0 if self.truth is None else self.truth.get(item.gallery)
        if offset is None:
            time = math.nan
        else:
            time = item.capture.start + self._seconds_into_file[index] - offset
        return {
            "image": self.transform(picture),
            "index": int(index),
            "gallery": self.event.galleries.index(item.gallery),
            "time": time,
        }

    def _read_picture(self, index: int) -> Image.Image:
        file_row = self.files[index]
        item = self.event.items[file_row]
        size = self.decoding_size
        if not item.capture.video:
            return read_photo(item.path, (size, size) if size else None)
        key_frames = _key_frames(item.path, size or _KEY_FRAME_SIZE)
        first_index = self.files.index(file_row)  # A video's key frames follow each other.
        return Image.fromarray(key_frames[index - first_index])


class EventDataModule(DataModule):
    """An event's data. Each batch is a whole `EventDataset`, since clocks are solved together.

    `classes` lists the galleries of the event to predict.

    Args:
        event: a folder with a subfolder for each gallery; or an `Event` that has been read.
        truth: its true offsets.txt, or the folder with it. With it, `event` is for training and
            validation.
        test: the event to predict; by default `event` itself.
        image_size: the side of a picture in pixels, with the default transform.
        batch_size: an epoch has a step for each so many pictures, and at least eight steps.
        num_workers: is only stored, since the loaders here hand over whole events.
        transform: makes `image` of each PIL image, in training and in prediction alike. By default
            it squeezes the whole picture.
        columns: the titles of a table's columns by role, where they are not the usual ones.
    """

    @takes_columns
    def __init__(
        self,
        event: PathLike | Event,
        truth: PathLike | None = None,
        test: PathLike | None = None,
        *,
        image_size: int = USUAL_SIZE,
        batch_size: int = 32,
        num_workers: int = 0,
        transform: Transform | None = None,
        columns: ColumnNames = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, transform, columns)
        transform = transform or photo_transform(image_size)
        pictures = EventDataset(event, transform, truth)
        test_pictures = EventDataset(test, transform) if test else pictures
        self.test_set = [test_pictures]
        self.classes = test_pictures.event.galleries
        self.test_folder = test_pictures.event.folder
        if truth:
            steps = max(_MIN_STEPS, len(pictures) // batch_size)
            self.train_set = [pictures] * steps
            self.val_set = [pictures]

    def loader(
        self, dataset: Any, shuffle: bool = False, batch_size: int | None = None
    ) -> DataLoader:
        """Return a loader of whole events."""
        return DataLoader(dataset, batch_size=None)
