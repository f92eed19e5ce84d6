"""From each frame's probabilities to those over time, and to answers. The last state is UK."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, abbreviated
from firstrun.models.places.settings import NEIGHBOURS, STAY

RULE = "An answer is given above a probability of 1/3."


def neighbours(sequence: np.ndarray) -> np.ndarray:
    """Return (frames, frames), true for frames so close in one sequence that they show the same view."""
    rows = np.arange(len(sequence), dtype=np.int32)
    reach = np.maximum(1, np.round(NEIGHBOURS * np.bincount(sequence)))[sequence]
    return (sequence[:, None] == sequence) & (abs(rows[:, None] - rows) <= reach)


def forward_filter(likelihoods: np.ndarray, stay: float = STAY) -> np.ndarray:
    """Run the forward pass of a hidden Markov model (Rabiner 1989). A row depends on no later frame."""
    states = likelihoods.shape[1]
    beliefs, expected = np.empty(likelihoods.shape), np.ones(states)
    for row, likelihood in enumerate(likelihoods + 1e-12):
        beliefs[row] = expected * likelihood / (expected @ likelihood)
        expected = stay * beliefs[row] + (1 - stay) * (1 - beliefs[row]) / (states - 1)
    return beliefs


def decide(probabilities: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    """Return each frame's answer. One about which nothing is known gets none, however few the rooms."""
    names = [*rooms, UNKNOWN]
    worth = (probabilities.max(1) > WORTH_ANSWERING + 1e-9) & (np.ptp(probabilities, axis=1) > 0)
    return [
        names[best] if said else None
        for best, said in zip(probabilities.argmax(1), worth, strict=True)
    ]


def run(
    data: Path,
    photos: Sequence[Path],
    rooms: Sequence[str],
    alone: np.ndarray,
    filtered: np.ndarray,
) -> Prediction:
    """Make both runs, from each frame's own probabilities and from those that were filtered in time."""
    files = {
        ".results": runs.text(decide(alone, rooms)),
        "_optional.results": runs.text(decide(filtered, rooms)),
    }
    details: dict[str, object] = {"photos": relative(photos, data), "rooms": rooms}
    details |= {"obligatory": alone.astype(np.float32), "optional": filtered.astype(np.float32)}
    return Prediction(files, details, RULE, notes={"known_rooms": list(rooms)})


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """Make the run for a row a frame. UK is one of `classes`, a further last column, or what the rooms leave of 1."""
    names = list(map(room_code, classes or IDOL2_ROOMS))
    if UNKNOWN not in names:
        if values.shape[1] == len(names):
            values = np.column_stack([values, (1 - values.sum(1)).clip(min=0)])
        names.append(UNKNOWN)
    if values.shape[1] != len(names):
        raise InputError(
            f"expected a column for each of {abbreviated(names, 40)}, not {values.shape[1]} columns"
        )
    rooms = [name for name in names if name != UNKNOWN]
    alone = values[:, [names.index(name) for name in (*rooms, UNKNOWN)]]
    alone /= alone.sum(1, keepdims=True).clip(min=1e-300)
    prediction = run(data, read_sequence(data).photos, rooms, alone, forward_filter(alone))
    prediction.method = f"The optional run filters forward in time. {prediction.method}"
    return prediction
