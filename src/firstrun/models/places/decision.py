"""From likenesses to probabilities, frame by frame or over time, and to answers. The last state is UK."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit, softmax

from firstrun.datasets.places.records import UNKNOWN
from firstrun.datasets.room_points import WORTH_ANSWERING
from firstrun.models.places.method import NEIGHBOURS, USUAL_FRAMES, USUAL_LEVEL, USUAL_UNKNOWN_SHARE, Method


class Levels(NamedTuple):
    """The median lead of a frame whose room the memory lacks, and how much higher it is if the memory has the room."""

    unknown: float
    gap: float


def neighbours(sequence: np.ndarray) -> np.ndarray:
    """(frames, frames): true for frames so close in one sequence that they show the same view."""
    rows = np.arange(len(sequence), dtype=np.int32)
    reach = np.maximum(1, np.round(NEIGHBOURS * np.bincount(sequence)))[sequence]
    return (sequence[:, None] == sequence) & (abs(rows[:, None] - rows) <= reach)


def leads(likeness: np.ndarray, method: Method) -> np.ndarray:
    """The best room's likeness against the others'. Bad light lowers them all, but only a known room stands out."""
    best, rooms = np.fmax.reduce(likeness, 1), np.isfinite(likeness).sum(1)
    others = np.where(rooms > 1, (np.nansum(likeness, 1) - best) / np.maximum(rooms - 1, 1), best)
    return best - method.lead * others


def leave_one_room_out(likeness: np.ndarray, rooms: np.ndarray, method: Method) -> Levels:
    """From the likenesses of labelled frames to a memory that lacks them and their neighbours."""
    own = rooms[:, None] == np.arange(likeness.shape[1])
    known, unknown = (leads(values, method) for values in (likeness, np.where(own, np.nan, likeness)))
    known, unknown = known[np.isfinite(known)], unknown[np.isfinite(unknown)]
    high = float(np.median(known)) if len(known) else 1.0
    low = float(np.median(unknown)) if len(unknown) else high / 2  # With one room, this is a guess.
    return Levels(low, max(high - low, 1e-3))


def logits(likeness: np.ndarray, levels: Levels, method: Method, unknown_share: float, adapting: bool) -> np.ndarray:
    """All 0 for a frame without likenesses. With `adapting`, the boundary follows the light of the earlier frames."""
    familiarity = (leads(likeness, method) - levels.unknown) / levels.gap
    seen = np.isfinite(familiarity)
    boundary = np.full(len(likeness), method.boundary)
    if adapting:
        # An unknown room counts as no lower than the boundary, or a long stay in one would drag the boundary down.
        excess = np.where(seen, np.maximum(familiarity, method.boundary) - USUAL_LEVEL, 0)
        boundary += method.adaptation * (np.cumsum(excess) - excess) / (np.cumsum(seen) - seen + USUAL_FRAMES)
    rooms = (likeness - np.fmax.reduce(likeness, 1)[:, None]) / levels.gap
    odds = method.sharpness * np.column_stack([rooms, boundary - familiarity])
    odds[:, -1] += logit(unknown_share) - logit(USUAL_UNKNOWN_SHARE)
    return np.where(seen[:, None], np.nan_to_num(odds, nan=-1e4), 0)


def forward_filter(likelihoods: np.ndarray, stay: float) -> np.ndarray:
    """The forward pass of a hidden Markov model: each row depends on that frame and earlier ones only."""
    states = likelihoods.shape[1]
    beliefs, expected = np.empty(likelihoods.shape), np.ones(states)
    for row, likelihood in enumerate(likelihoods + 1e-12):
        beliefs[row] = expected * likelihood / (expected @ likelihood)
        expected = stay * beliefs[row] + (1 - stay) * (1 - beliefs[row]) / (states - 1)
    return beliefs


def probabilities(likeness: np.ndarray, levels: Levels, method: Method, unknown_share: float) -> np.ndarray:
    """(2, frames, states): for the obligatory run, and for the optional one."""
    alone, adapted = (softmax(logits(likeness, levels, method, unknown_share, on), 1) for on in (False, True))
    return np.stack([alone, forward_filter(adapted, method.stay)])


def decide(chances: np.ndarray, rooms: Sequence[str]) -> list[str | None]:
    """A frame about which nothing is known gets no answer, however few the rooms."""
    names = [*rooms, UNKNOWN]
    return [names[row.argmax()] if row.max() > WORTH_ANSWERING + 1e-9 and np.ptp(row) else None for row in chances]
