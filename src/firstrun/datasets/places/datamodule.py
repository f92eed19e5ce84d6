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
    training_and_validation,
)
from firstrun.datasets.places.records import Sequence as FrameSequence
from firstrun.io.arrays import read_classes
from firstrun.io.columns import ColumnNames, takes_columns

HELD_OUT = 0.2  # The share of each room's frames, when there is no validation sequence.


class PlaceDataset(PhotoDataset):
    """The frames of one sequence, in time order. An item has `image`, `index`, `key` and `label`.

    `label` is a position in `classes`. It is `len(classes)` for any other room, and -1 for a frame
    without a room.

    Args:
        folder: the sequence.
        transform: makes `image` of the PIL image. By default it squeezes the photo to 224 pixels,
            and normalises it as for ImageNet.
        classes: the known rooms. By default they are the sequence's rooms other than UK, sorted.
    """

    def __init__(
        self,
        folder: PathLike | FrameSequence,
        transform: Transform | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        sequence = folder if isinstance(folder, FrameSequence) else read_sequence(Path(folder))
        rooms = listed_rooms(sequence)
        super().__init__(sequence.photos, transform or photo_transform())
        known_rooms = {room for room in rooms if room and room != UNKNOWN}
        self.classes = read_classes(classes) or sorted(known_rooms)

        label_of_room = {room_code(room): label for label, room in enumerate(self.classes)}
        unknown_label = len(label_of_room)
        labels = []
        for room in rooms:
            if room:
                labels.append(label_of_room.get(room, unknown_label))
            else:
                labels.append(-1)
        self.labels = np.array(labels)

    def __getitem__(self, index: int) -> Sample:
        sample = super().__getitem__(index)
        sample["label"] = int(self.labels[index])
        return sample


class PlaceDataModule(DataModule):
    """Training, validation and test frames, whose items are those of `PlaceDataset`.

    `classes` lists the rooms of the training sequences. A prediction adds UK, the unknown room.

    Args:
        train: the folder of a labelled sequence, or a list of them. Frames in UK are left out.
        test: the sequence to predict.
        validation: a labelled sequence to validate on. Without it, the last fifth of each room's
            frames in the last training sequence is held out.
        image_size: the side of `image` in pixels, with the default transforms.
        batch_size: the number of frames in a batch.
        num_workers: the number of processes that load them; 0 loads them in this one.
        transform: for training. By default it crops and mirrors at random.
        eval_transform: for validation and prediction. By default it squeezes the whole photo.
        columns: the titles of a table's columns by role, where they are not the usual ones.
    """

    @takes_columns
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
        columns: ColumnNames = None,
    ) -> None:
        super().__init__(batch_size, num_workers, image_size, eval_transform, columns)
        if isinstance(train, list | tuple):
            folders = [Path(folder) for folder in train]
        else:
            folders = [Path(str(train))]

        training, held_out = training_and_validation(
            folders, Path(validation) if validation else None
        )
        rooms = set()
        for frames in training:
            rooms.update(read_rooms(frames))
        self.classes = sorted(rooms - {UNKNOWN})

        transform = transform or photo_transform(image_size, augment=True)
        eval_transform = eval_transform or photo_transform(image_size)
        sequences = [PlaceDataset(frames, transform, self.classes) for frames in training]
        train_masks = [sequence.labels < len(self.classes) for sequence in sequences]

        if held_out:
            read_rooms(held_out)  # It refuses frames without a room.
            self.val_set = PlaceDataset(held_out, eval_transform, self.classes)
        else:
            held_rows = _last_rows_of_each_room(sequences[-1].labels, len(self.classes))
            train_masks[-1][held_rows] = False
            last_sequence = PlaceDataset(training[-1], eval_transform, self.classes)
            self.val_set = Subset(last_sequence, sorted(held_rows.tolist()))

        subsets = []
        for sequence, mask in zip(sequences, train_masks, strict=True):
            subsets.append(Subset(sequence, np.flatnonzero(mask).tolist()))
        self.train_set = ConcatDataset(subsets)

        if test:
            self.test_folder = Path(test)
            self.test_set = PlaceDataset(test, eval_transform, self.classes)


def _last_rows_of_each_room(labels: np.ndarray, room_count: int) -> np.ndarray:
    """Return the rows to hold out. Random ones would be too easy, since neighbours look alike."""
    held_rows = []
    for label in range(room_count):
        rows = np.flatnonzero(labels == label)
        held_count = int(HELD_OUT * len(rows))
        held_rows.append(rows[len(rows) - held_count :])
    return np.concatenate(held_rows)
