"""From likenesses to probabilities, frame by frame or over time, and to answers. The last state is UK."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import InputError, some
from firstrun.models.places.settings import NEIGHBOURS, USUAL_FRAMES, USUAL_LEVEL, USUAL_UNKNOWN_SHARE, Method


class Levels(NamedTuple):
    """The median margin of frames from unknown rooms, and how much higher that of frames from known rooms is."""

    unknown: float
    gap: float


def neighbours(sequence: np.ndarray) -> np.ndarray:
    """(frames, frames): true for frames so close in one sequence that they show the same view."""
    rows = np.arange(len(sequence), dtype=np.int32)
    reach = np.maximum(1, np.round(NEIGHBOURS * np.bincount(sequence)))[sequence]
    return (sequence[:, None] == sequence) & (abs(rows[:, None] - rows) <= reach)


def margins(likeness: np.ndarray, method: Method) -> np.ndarray:
    """The best room's likeness against the others'. Bad light lowers them all, but only a known room stands out."""
    best, rooms = np.fmax.reduce(likeness, 1), np.isfinite(likeness).sum(1)
    others = np.where(rooms > 1, (np.nansum(likeness, 1) - best) / np.maximum(rooms - 1, 1), best)
    return best - method.lead * others


def leave_one_room_out(likeness: np.ndarray, rooms: np.ndarray, method: Method) -> Levels:
    """From the likenesses of labelled frames to a memory that lacks them and their neighbours."""
    own = rooms[:, None] == np.arange(likeness.shape[1])
    known, unknown = (margins(values, method) for values in (likeness, np.where(own, np.nan, likeness)))
    known, unknown = known[np.isfinite(known)], unknown[np.isfinite(unknown)]
    high = float(np.median(known)) if len(known) else 1.0
    low = float(np.median(unknown)) if len(unknown) else high / 2  # With one room, this is a guess.
    return Levels(low, max(high - low, 1e-3))


def logits(likeness: np.ndarray, levels: Levels, method: Method, unknown_share: float) -> np.ndarray:
    """(frames, rooms + 1), from (frames, rooms) likenesses. All are 0 for a frame that has none."""
    familiarity = (margins(likeness, method) - levels.unknown) / levels.gap
    rooms = (likeness - np.fmax.reduce(likeness, 1)[:, None]) / levels.gap
    odds = method.sharpness * np.column_stack([rooms, method.boundary - familiarity])
    odds[:, -1] += _prior_shift(unknown_share)
    return np.where(np.isfinite(familiarity)[:, None], np.nan_to_num(odds, nan=-1e4), 0)


def _prior_shift(unknown_share: float) -> float:
    return logit(unknown_share) - logit(USUAL_UNKNOWN_SHARE)


def adapted_to_light(probabilities: np.ndarray, method: Method, unknown_share: float) -> np.ndarray:
    """The same probabilities, with a boundary that follows the familiarity of the earlier frames."""
    logs, seen = np.log(probabilities.astype(float).clip(min=1e-300)), np.ptp(probabilities, axis=1) > 0
    # UK's log-odds against the best room tell a frame's familiarity; see `logits`.
    familiarity = method.boundary - (logs[:, -1] - logs[:, :-1].max(1) - _prior_shift(unknown_share)) / method.sharpness
    # An unknown room counts as no lower than the boundary, or a long stay in one would drag the boundary down.
    excess = np.where(seen, np.maximum(familiarity, method.boundary) - USUAL_LEVEL, 0)
    earlier = (np.cumsum(excess) - excess) / (np.cumsum(seen) - seen + USUAL_FRAMES)
    logs[:, -1] += seen * method.sharpness * method.adaptation * earlier
    return softmax(logs, 1)


def forward_filter(likelihoods: np.ndarray, stay: float) -> np.ndarray:
    """The forward pass of a hidden Markov model (Rabiner 1989): a row depends on no later frame."""
    states = likelihoods.shape[1]
    beliefs, expected = np.empty(likelihoods.shape), np.ones(states)
    for row, likelihood in enumerate(likelihoods + 1e-12):
        beliefs[row] = expected * likelihood / (expected @ likelihood)
        expected = stay * beliefs[row] + (1 - stay) * (1 - beliefs[row]) / (states - 1)
    return beliefs


def over_time(alone: np.ndarray, method: Method, unknown_share: float) -> np.ndarray:
    """The probabilities of the optional run, from those of the obligatory one."""
    return forward_filter(adapted_to_light(alone, method, unknown_share), method.stay)


def decide(probabilities: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    """A frame about which nothing is known gets no answer, however few the rooms."""
    names = [*rooms, UNKNOWN]
    return [
        names[row.argmax()] if row.max() > WORTH_ANSWERING + 1e-9 and np.ptp(row) else None for row in probabilities
    ]


def run(
    data: Path, photos: Sequence[Path], rooms: Sequence[str], alone: np.ndarray, filtered: np.ndarray
) -> Prediction:
    return Prediction(
        files={
            ".results": runs.text(decide(alone, rooms)),
            "_optional.results": runs.text(decide(filtered, rooms)),
        },
        details={
            "photos": relative(photos, data),
            "rooms": rooms,
            "obligatory": alone.astype(np.float32),
            "optional": filtered.astype(np.float32),
        },
        method="An answer is given above a probability of 1/3.",
        notes={"known_rooms": list(rooms)},
    )


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """A row for each frame. UK is one of `classes`, or a further last column, or else what the rooms leave of 1."""
    names = list(map(room_code, classes or IDOL2_ROOMS))
    if UNKNOWN not in names:
        if values.shape[1] == len(names):
            values = np.column_stack([values, (1 - values.sum(1)).clip(min=0)])
        names.append(UNKNOWN)
    if values.shape[1] != len(names):
        raise InputError(f"expected a column for each of {some(names, 40)}, not {values.shape[1]} columns")
    rooms = [name for name in names if name != UNKNOWN]
    alone = values[:, [names.index(name) for name in (*rooms, UNKNOWN)]]
    alone /= alone.sum(1, keepdims=True).clip(min=1e-300)
    prediction = run(data, read_sequence(data).photos, rooms, alone, forward_filter(alone, Method().stay))
    prediction.method = f"The optional run filters forward in time. {prediction.method}"
    return prediction
