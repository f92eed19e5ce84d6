"""From probabilities to the answers with the highest expected score, and to the run.

In shapes, R is the number of rooms and O that of objects. The rooms' columns come first.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.room_labels import (
    OBJECTS,
    ROOMS,
    VISIO_SPELLINGS,
    Answer,
    Frame,
    Labels,
    official,
)
from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING, score
from firstrun.datasets.scores import Scores
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, abbreviated, suggestion

RULE = (
    "A room is named above a probability of 1/3 and an object claimed above 1/6, "
    "which maximises the expected score."
)


def decide(rooms: np.ndarray, objects: np.ndarray, labels: Labels) -> list[Answer]:
    """Return each frame's answer with the highest expected score.

    Args:
        rooms: (frames, R) probabilities.
        objects: (frames, O) probabilities.
    """
    answers = []
    for probabilities, is_claimed in zip(rooms, objects > WORTH_CLAIMING, strict=True):
        room = probabilities.argmax() if probabilities.max() > WORTH_ANSWERING else None
        answers.append(labels.answer(room, is_claimed))
    return answers


def locate(
    heat: np.ndarray, size: tuple[int, int], points: np.ndarray | None
) -> tuple[list[int], list[float] | None]:
    """Return where an object is, by the hottest cell of its heat map.

    Args:
        heat: (side, side), over the whole photo.
        size: the photo's width and height, in pixels.
        points: (H, W, 3) in metres, with NaN for a hole; or None for a frame without depth.

    Returns:
        The x and y of the cell's middle pixel; and its median point, or None if it has no points.
    """
    side = len(heat)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    width, height = size
    pixel = [int((column + 0.5) * width / side), int((row + 0.5) * height / side)]
    if points is None:
        return pixel, None

    band = np.array_split(points, side, axis=0)[row]
    cell = np.array_split(band, side, axis=1)[column].reshape(-1, 3)
    measured = cell[np.isfinite(cell).all(axis=1)]
    if not len(measured):
        return pixel, None
    median = np.median(measured, axis=0).astype(float)
    return pixel, median.round(3).tolist()


def score_probabilities(
    probabilities: np.ndarray,
    rooms: np.ndarray,
    objects: np.ndarray,
    labels: Labels,
    frames: Sequence[int] = (),
) -> Scores:
    """Decide, and score the answers by the official points.

    Args:
        probabilities: (frames, R + O).
        rooms: (frames,) numbers of the true rooms.
        objects: (frames, O), 1 for each object that is truly there.
        frames: the frames' numbers; by default, their rows.
    """
    room_count = len(labels.rooms)
    answers = decide(probabilities[:, :room_count], probabilities[:, room_count:], labels)
    truths = [labels.answer(room, seen) for room, seen in zip(rooms, objects, strict=True)]

    numbers = frames or range(len(truths))
    answer_of = dict(zip(numbers, answers, strict=True))
    truth_of = dict(zip(numbers, truths, strict=True))
    return score(answer_of, truth_of, labels.rooms, labels.objects)


def score_held_out(held: Mapping[str, np.ndarray]) -> Scores:
    """Score the columns of a held_out.npz."""
    if "objects" not in held:
        raise InputError(
            "none of these has the frames' true `objects`; run the model's `train` command again"
        )
    classes = held["classes"].tolist()
    room_count = len(classes) - held["objects"].shape[1]
    labels = Labels(classes[:room_count], classes[room_count:])
    frames = held["items"].astype(int).tolist()
    return score_probabilities(
        held["probabilities"], held["labels"], held["objects"], labels, frames
    )


def run(
    data: Path,
    frames: Sequence[Frame],
    vocabulary: Labels,
    probabilities: np.ndarray,
    visio_name: str,
) -> Prediction:
    """Make the run for (frames, R + O) probabilities. `visio_name` is that room's spelling."""
    rooms, objects = np.split(probabilities, [len(vocabulary.rooms)], axis=1)
    numbers = [frame.number for frame in frames]
    answers = dict(zip(numbers, decide(rooms, objects, vocabulary), strict=True))
    return Prediction(
        files={".results": runs.text(answers, vocabulary.objects, visio_name)},
        details={
            "frames": list(answers),
            "photos": relative((frame.photo for frame in frames), data),
            "clouds": relative((frame.cloud for frame in frames), data),
            "rooms": vocabulary.rooms,
            "objects": vocabulary.objects,
            "room_probabilities": rooms.astype(np.float32),
            "object_probabilities": objects.astype(np.float32),
        },
        method=RULE,
        notes={"rooms": list(vocabulary.rooms), "objects": list(vocabulary.objects)},
    )


def write_run(
    values: np.ndarray, data: Path, classes: Sequence[str] | None, labels: Path | None = None
) -> Prediction:
    """Make the run for a user's probabilities.

    Args:
        values: a row for each test frame of the folder `data`.
        classes: the columns' names. Without them, the columns are the rooms and then the objects.
        labels: the file of --labels.
    """
    listed, frames = read_test(data, labels)
    expected = listed or Labels(ROOMS, OBJECTS)
    if classes is None:
        names = [*expected.rooms, *expected.objects]
    else:
        names = [official(name) for name in classes]
    _check_columns(values, names, expected.objects)
    if listed:
        _check_listed(names, listed, data)

    rooms = [name for name in names if name not in expected.objects]
    vocabulary = Labels(rooms, expected.objects)
    order = [names.index(name) for name in (*vocabulary.rooms, *vocabulary.objects)]
    return run(data, frames, vocabulary, values[:, order], VISIO_SPELLINGS[0])


def _check_columns(values: np.ndarray, names: Sequence[str], objects: Sequence[str]) -> None:
    """Refuse a table whose columns are not those named, or which lacks an object."""
    if values.shape[1] != len(names):
        raise InputError(
            f"expected a column for each of {abbreviated(names, 40)}, not {values.shape[1]} columns"
        )
    absent = [name for name in objects if name not in names]
    if absent:
        raise InputError(f"a run needs every object, but no column is for {abbreviated(absent)}")


def _check_listed(names: Sequence[str], listed: Labels, data: Path) -> None:
    """Refuse a class that the data folder does not list."""
    for name in names:
        if name not in listed.rooms and name not in listed.objects:
            hint = suggestion(name, listed.rooms)
            raise InputError(f"the class {name} is no room or object of {data}; {hint}")
