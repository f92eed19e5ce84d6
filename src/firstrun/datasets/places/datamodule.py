"""A robot's frames for your own DataLoader or Trainer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    PhotoDataset,
    Sample,
    Transform,
    photo_transform,
)
from firstrun.datasets.places.records import (
    UNKNOWN,
    listed_rooms,
    read_rooms,
    read_sequence,
    room_code,
)
from firstrun.io.arrays import read_classes

HELD_OUT = 0.2  # Of each room's frames, without a validation sequence. They are its last, since neighbours look alike.


class PlaceDataset(PhotoDataset):
    """One sequence, in time order. An item has `image`, `index` and `label`.

    `label` is a position in `classes`; `len(classes)` for any other room; and -1 for a frame without one.
    """

    def __init__(
        self,
        folder: PathLike,
        transform: Transform | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        sequence = read_sequence(Path(folder))
        rooms = listed_rooms(sequence)
        super().__init__(sequence.photos, transform or photo_transform())
        self.classes = read_classes(classes) or sorted({*filter(None, rooms)} - {UNKNOWN})
        codes = {room_code(room): code for code, room in enumerate(self.classes)}
        self.labels = np.array([codes.get(room, len(codes)) if room else -1 for room in rooms])

    def __getitem__(self, index: int) -> Sample:
        return super().__getitem__(index) | {"label": int(self.labels[index])}


class PlaceDataModule(DataModule):
    """The frames of one `train` sequence or several. `classes` lists their rooms; a prediction adds UK.

    Validation is on the sequence `validation`, or else on the last fifth of each room in the last training sequence.
    """

    def __init__(
        self,
        train: PathLike | Sequence[PathLike],
        test: PathLike | None = None,
        validation: PathLike | None = None,
        *,
        image_size: int = USUAL_SIZE,
        batch_size: int = 32,
        num_workers: int = 0,
        transform: Transform | None = None,
        eval_transform: Transform | None = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform)
        folders = (
            [Path(each) for each in train]
            if isinstance(train, list | tuple)
            else [Path(str(train))]
        )
        self.classes = sorted(
            {room for folder in folders for room in read_rooms(read_sequence(folder))} - {UNKNOWN}
        )
        transform = transform or photo_transform(image_size, augment=True)
        eval_transform = eval_transform or photo_transform(image_size)
        drives = [PlaceDataset(folder, transform, self.classes) for folder in folders]
        masks = [drive.labels < len(self.classes) for drive in drives]
        if validation:
            read_rooms(read_sequence(Path(validation)))
            self.val_set = PlaceDataset(validation, eval_transform, self.classes)
        else:
            by_room = [
                np.flatnonzero(drives[-1].labels == label) for label in range(len(self.classes))
            ]
            held = np.concatenate(
                [rows[len(rows) - int(HELD_OUT * len(rows)) :] for rows in by_room]
            )
            masks[-1][held] = False
            self.val_set = Subset(
                PlaceDataset(folders[-1], eval_transform, self.classes), sorted(held.tolist())
            )
        parts = [
            Subset(drive, np.flatnonzero(mask).tolist())
            for drive, mask in zip(drives, masks, strict=True)
        ]
        self.train_set = ConcatDataset(parts)
        self.test_folder = Path(test) if test else None
        self.test_set = PlaceDataset(test, eval_transform, self.classes) if test else None
