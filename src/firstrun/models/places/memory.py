"""How much a frame looks like each training room.

Each region of a frame finds its best match anywhere in the room (image-to-class matching, as in naive Bayes nearest
neighbour). So a view that training never had is still recognised if its furniture was seen from elsewhere.
"""

from typing import TypedDict

import numpy as np

from firstrun.vectors import unit

_PRODUCTS_AT_ONCE = 1 << 25


class Memory(TypedDict):
    """`regions` is (frames, regions, values), centred and of length 1. `rooms` has each frame's room."""

    centre: np.ndarray
    regions: np.ndarray
    rooms: np.ndarray


def remember(regions: np.ndarray, rooms: np.ndarray) -> Memory:
    centre = regions.mean((0, 1))
    return {"centre": centre, "regions": unit(regions - centre).astype(np.float16), "rooms": rooms}


def likeness(memory: Memory, regions: np.ndarray, count: int, hidden: np.ndarray | None = None) -> np.ndarray:
    """(frames, rooms) mean cosines; NaN for a room with nothing to match. `hidden` is (frames, remembered frames)."""
    points = unit(regions - memory["centre"])
    cells, width = points.shape[1:]
    cosines = np.full((len(points), count), np.nan, np.float32)
    for room in np.unique(memory["rooms"]):
        own = np.flatnonzero(memory["rooms"] == room)
        known = memory["regions"][own].astype(np.float32).reshape(-1, width)
        step = _PRODUCTS_AT_ONCE // (len(known) * cells) + 1
        for rows in np.split(np.arange(len(points)), range(step, len(points), step)):
            by_frame = (points[rows].reshape(-1, width) @ known.T).reshape(len(rows), cells, len(own), cells).max(3)
            if hidden is not None:
                by_frame = np.where(hidden[np.ix_(rows, own)][:, None], np.nan, by_frame)
            cosines[rows, room] = np.fmax.reduce(by_frame, 2).mean(1)
    return cosines
