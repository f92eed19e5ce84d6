"""From probabilities to the answers with the highest expected score, and to the run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.frame import (
    OBJECTS,
    ROOMS,
    VISIO_SPELLINGS,
    Answer,
    Frame,
    Labels,
    official,
)
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING, score
from firstrun.datasets.scores import Scores
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, abbreviated, suggestion

RULE = "A room is named above a probability of 1/3 and an object claimed above 1/6, which maximises the expected score."


def decide(rooms: np.ndarray, objects: np.ndarray, labels: Labels) -> list[Answer]:
    """Return each frame's answer with the highest expected score."""
    named = [room.argmax() if room.max() > WORTH_ANSWERING else None for room in rooms]
    return list(map(labels.answer, named, objects > WORTH_CLAIMING))


def locate(
    heat: np.ndarray, size: tuple[int, int], points: np.ndarray | None
) -> tuple[list[int], list[float] | None]:
    """Return the pixel, as x and y, at the middle of a heat map's hottest cell; and that cell's median point."""
    (row, column), side = np.unravel_index(heat.argmax(), heat.shape), len(heat)
    pixel = [int((column + 0.5) * size[0] / side), int((row + 0.5) * size[1] / side)]
    if points is None:
        return pixel, None
    cell = np.array_split(np.array_split(points, side)[row], side, 1)[column].reshape(-1, 3)
    measured = cell[np.isfinite(cell).all(1)]
    return pixel, np.median(measured, 0).astype(float).round(3).tolist() if len(measured) else None


def score_probabilities(
    probabilities: np.ndarray,
    rooms: np.ndarray,
    objects: np.ndarray,
    labels: Labels,
    frames: Sequence[int] = (),
) -> Scores:
    """Score the answers to (frames, rooms + objects) probabilities, against each frame's room and 0 or 1 objects."""
    said = decide(
        probabilities[:, : len(labels.rooms)], probabilities[:, len(labels.rooms) :], labels
    )
    true = list(map(labels.answer, rooms, objects))
    run, truth = (dict(zip(frames or range(len(true)), own, strict=True)) for own in (said, true))
    return score(run, truth, labels.rooms, labels.objects)


def score_held_out(held: Mapping[str, np.ndarray]) -> Scores:
    """Score the columns of a held_out.npz."""
    if "objects" not in held:
        raise InputError(
            "none of these has the frames' true `objects`; run the model's `train` command again"
        )
    classes, cut = held["classes"].tolist(), len(held["classes"]) - held["objects"].shape[1]
    labels, frames = Labels(classes[:cut], classes[cut:]), held["items"].astype(int).tolist()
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
    """Make the run for (frames, rooms + objects) probabilities."""
    rooms, objects = np.split(probabilities, [len(vocabulary.rooms)], 1)
    answers = dict(
        zip((frame.number for frame in frames), decide(rooms, objects, vocabulary), strict=True)
    )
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
    """Make the run for a row a frame. The columns are the rooms and then the objects, or else `classes`."""
    listed, frames = read_test(data, labels)
    vocabulary = listed or Labels(ROOMS, OBJECTS)
    names = (
        [*vocabulary.rooms, *vocabulary.objects]
        if classes is None
        else list(map(official, classes))
    )
    if values.shape[1] != len(names):
        raise InputError(
            f"expected a column for each of {abbreviated(names, 40)}, not {values.shape[1]} columns"
        )
    if absent := [name for name in vocabulary.objects if name not in names]:
        raise InputError(f"a run needs every object, but no column is for {abbreviated(absent)}")
    if listed and (
        strays := [name for name in names if name not in (*listed.rooms, *listed.objects)]
    ):
        raise InputError(
            f"the class {strays[0]} is no room or object of {data}; {suggestion(strays[0], listed.rooms)}"
        )
    vocabulary = Labels(
        [name for name in names if name not in vocabulary.objects], vocabulary.objects
    )
    order = [names.index(name) for name in (*vocabulary.rooms, *vocabulary.objects)]
    return run(data, frames, vocabulary, values[:, order], VISIO_SPELLINGS[0])
