"""From each frame's probabilities to those over time, and to answers.

Probabilities are (frames, states). The states are the known rooms, and last UK, the unknown room.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.datasets.room_points import WORTH_ANSWERING, room_points
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, abbreviated
from firstrun.models.common.filtering import forward_filter
from firstrun.models.places.settings import NEIGHBOURS

RULE = "An answer is given above a probability of 1/3."
ROUNDING = 1e-9  # A probability must pass 1/3 by more than this.


def neighbours(sequence: np.ndarray) -> np.ndarray:
    """Tell which frames are so close in one sequence that they show the same view.

    Args:
        sequence: (frames,) the number of each frame's sequence. Each sequence is in order of time.

    Returns:
        (frames, frames) booleans. A frame is its own neighbour.
    """
    lengths = np.bincount(sequence)
    reach = np.maximum(1, np.round(NEIGHBOURS * lengths))[sequence]  # In frames, to each side.
    rows = np.arange(len(sequence), dtype=np.int32)
    is_near = abs(rows[:, None] - rows) <= reach
    return is_near & (sequence[:, None] == sequence)


def decide(probabilities: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    """Return each frame's likeliest state, or None where no answer is expected to gain points."""
    names = [*rooms, UNKNOWN]
    is_likely = probabilities.max(axis=1) > WORTH_ANSWERING + ROUNDING
    # With few rooms, even equal probabilities pass 1/3. They mean that nothing is known.
    has_evidence = np.ptp(probabilities, axis=1) > 0

    answers = []
    for best, is_worth in zip(probabilities.argmax(axis=1), is_likely & has_evidence, strict=True):
        answers.append(names[best] if is_worth else None)
    return answers


def score_probabilities(
    probabilities: np.ndarray, rooms: Sequence[str], truths: Sequence[str]
) -> float:
    """Decide, and return the sum of the official points against each frame's true room."""
    answers = decide(probabilities, rooms)
    return sum(room_points(answer, truth) for answer, truth in zip(answers, truths, strict=True))


def run(
    data: Path,
    photos: Sequence[Path],
    rooms: Sequence[str],
    obligatory: np.ndarray,
    optional: np.ndarray,
) -> Prediction:
    """Make both runs: from each frame's probabilities alone, and from those filtered over time."""
    files = {
        ".results": runs.text(decide(obligatory, rooms)),
        "_optional.results": runs.text(decide(optional, rooms)),
    }
    details: dict[str, object] = {
        "photos": relative(photos, data),
        "rooms": rooms,
        "obligatory": obligatory.astype(np.float32),
        "optional": optional.astype(np.float32),
    }
    return Prediction(files, details, RULE, notes={"known_rooms": list(rooms)})


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """Make both runs for a user's probabilities.

    Args:
        values: a row for each frame of the folder `data`.
        classes: the columns' names; by default, the rooms of IDOL2. If UK is not among them, it is
            a further last column, or else gets what the rooms leave of 1.
    """
    names = [room_code(name) for name in classes or IDOL2_ROOMS]
    if UNKNOWN not in names:
        if values.shape[1] == len(names):
            remainder = (1 - values.sum(axis=1)).clip(min=0)
            values = np.column_stack([values, remainder])
        names.append(UNKNOWN)
    if values.shape[1] != len(names):
        raise InputError(
            f"expected a column for each of {abbreviated(names, 40)}, not {values.shape[1]} columns"
        )

    rooms = [name for name in names if name != UNKNOWN]
    order = [names.index(name) for name in (*rooms, UNKNOWN)]
    obligatory = values[:, order]
    obligatory /= obligatory.sum(axis=1, keepdims=True).clip(min=1e-300)  # A row may be all zeros.

    photos = read_sequence(data).photos
    prediction = run(data, photos, rooms, obligatory, forward_filter(obligatory))
    prediction.method = f"The optional run filters forward in time. {prediction.method}"
    return prediction
