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
from firstrun.media.photos import read_photo
from firstrun.media.video import KeyFrameDecoder

_KEY_FRAME_SIZE, _MIN_STEPS = 448, 8


@lru_cache(4)
def _key_frames(path: Path, size: int) -> np.ndarray:
    return KeyFrameDecoder(size).decode(path)


class EventDataset(Dataset):
    """An event's photos, and then its videos' key frames. An item has `image`, `index`, `gallery` and `time`.

    `time` is in seconds: by the gallery's own clock, or with `truth` by the reference's; NaN if that is unknown.
    """

    def __init__(
        self,
        folder: PathLike | Event,
        transform: Transform | None = None,
        truth: PathLike | None = None,
    ) -> None:
        self.event = folder if isinstance(folder, Event) else read_event(Path(folder))
        self.transform = transform or photo_transform()
        self.decoding_size: int | None = (
            None  # If set, pictures are decoded at this size, as `predict` does.
        )
        self.media: Any = None  # What a GallerySynchronizer has found out about the event.
        self.truth = (
            runs.read_offsets(truth_file(Path(truth)), self.event.galleries) if truth else None
        )
        self.files, self._within = picture_rows(self.event)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        item = self.event.items[self.files[index]]
        capture, size = item.capture, self.decoding_size
        if capture.video:
            picture = Image.fromarray(
                _key_frames(item.path, size or _KEY_FRAME_SIZE)[
                    index - self.files.index(self.files[index])
                ]
            )
        else:
            picture = read_photo(item.path, (size, size) if size else None)
        offset = 0.0 if self.truth is None else self.truth.get(item.gallery)
        time = math.nan if offset is None else capture.start + self._within[index] - offset
        gallery = self.event.galleries.index(item.gallery)
        return {
            "image": self.transform(picture),
            "index": int(index),
            "gallery": gallery,
            "time": time,
        }


class EventDataModule(DataModule):
    """An event's data, with a whole EventDataset for each batch, since clocks are solved together.

    `event` with its `truth` is for training and validation. `test` is the event to predict; by default `event` itself.
    `classes` lists its galleries.
    """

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
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, transform)
        transform = transform or photo_transform(image_size)
        pictures = EventDataset(event, transform, truth)
        self.test_set = [EventDataset(test, transform) if test else pictures]
        self.classes, self.test_folder = (
            self.test_set[0].event.galleries,
            self.test_set[0].event.folder,
        )
        if truth:
            self.train_set, self.val_set = (
                [pictures] * max(_MIN_STEPS, len(pictures) // batch_size),
                [pictures],
            )

    def loader(
        self, dataset: Any, shuffle: bool = False, batch_size: int | None = None
    ) -> DataLoader:
        """Return a loader of whole events."""
        return DataLoader(dataset, batch_size=None)
