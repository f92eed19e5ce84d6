"""From probabilities to the answers with the highest expected score, and to the run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, VISIO_SPELLINGS, Answer, Frame, Labels, official
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, some, suggestion

RULE = "A room is named above a probability of 1/3 and an object claimed above 1/6, which maximises the expected score."


def decide(rooms: np.ndarray, objects: np.ndarray, labels: Labels) -> list[Answer]:
    return [
        Answer(
            labels.rooms[room.argmax()] if room.max() > WORTH_ANSWERING else None,
            frozenset(labels.objects[n] for n in np.flatnonzero(things > WORTH_CLAIMING).tolist()),
        )
        for room, things in zip(rooms, objects, strict=True)
    ]


def run(
    data: Path, frames: Sequence[Frame], vocabulary: Labels, probabilities: np.ndarray, visio_name: str
) -> Prediction:
    """From (frames, rooms + objects) probabilities."""
    rooms, objects = np.split(probabilities, [len(vocabulary.rooms)], 1)
    answers = dict(zip((frame.number for frame in frames), decide(rooms, objects, vocabulary), strict=True))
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


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None, labels: Path | None = None) -> Prediction:
    """A row for each frame. The columns are the rooms and then the objects, unless `classes` gives another order."""
    listed, frames = read_test(data, labels)
    vocabulary = listed or Labels(ROOMS, OBJECTS)
    names = [*vocabulary.rooms, *vocabulary.objects] if classes is None else list(map(official, classes))
    if values.shape[1] != len(names):
        raise InputError(f"expected a column for each of {some(names, 40)}, not {values.shape[1]} columns")
    if absent := [name for name in vocabulary.objects if name not in names]:
        raise InputError(f"a run needs every object, but no column is for {some(absent)}")
    if listed and (strays := [name for name in names if name not in (*listed.rooms, *listed.objects)]):
        raise InputError(f"the class {strays[0]} is no room or object of {data}; {suggestion(strays[0], listed.rooms)}")
    vocabulary = Labels([name for name in names if name not in vocabulary.objects], vocabulary.objects)
    order = [names.index(name) for name in (*vocabulary.rooms, *vocabulary.objects)]
    return run(data, frames, vocabulary, values[:, order], VISIO_SPELLINGS[0])
