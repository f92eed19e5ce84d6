"""How much a frame looks like each training room.

A frame is a grid of regions, and each region finds its best match anywhere in the room. So a view that training
never had is still recognised if its furniture was seen from elsewhere. Regions are whitened first, which plays down
what every room has and widens the gap between a room that was seen and one that was not.
"""

from collections.abc import Mapping

import numpy as np

from firstrun.models.vectors import unit

SHRINKAGE = 0.2  # Added to every direction, in units of the mean variance.
NEAREST = 2
_PRODUCTS_AT_ONCE = 1 << 25


def remember(regions: np.ndarray, rooms: np.ndarray) -> dict[str, np.ndarray]:
    """`regions` is (frames, regions, values)."""
    flat = regions.reshape(-1, regions.shape[2])
    centre = flat.mean(0)
    scatter = ((flat - centre).T @ (flat - centre)).astype(np.float64) / len(flat)
    scatter[np.diag_indices_from(scatter)] += SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-9
    memory = {
        "centre": centre,
        "whitening": np.linalg.inv(np.linalg.cholesky(scatter)).T.astype(np.float32),
        "rooms": rooms,
    }
    return memory | {"regions": _whitened(memory, regions).astype(np.float16)}


def _whitened(memory: Mapping[str, np.ndarray], regions: np.ndarray) -> np.ndarray:
    return unit((regions - memory["centre"]).reshape(-1, regions.shape[2]) @ memory["whitening"]).reshape(regions.shape)


def likeness(memory: Mapping[str, np.ndarray], regions: np.ndarray, count: int) -> np.ndarray:
    """(frames, rooms, 2): cosines region by region, and with the nearest whole frames. NaN for a room not there."""
    points, found = _whitened(memory, regions), np.full((len(regions), count, 2), np.nan, np.float32)
    cells, width = regions.shape[1:]
    for room in np.unique(memory["rooms"]):
        known = memory["regions"][memory["rooms"] == room].astype(np.float32)
        wholes, step = unit(known.mean(1)), _PRODUCTS_AT_ONCE // (len(known) * cells**2) + 1
        for start in range(0, len(points), step):
            some = points[start : start + step]
            by_region = (some.reshape(-1, width) @ known.reshape(-1, width).T).max(1).reshape(-1, cells).mean(1)
            by_frame = np.sort(unit(some.mean(1)) @ wholes.T)[:, -NEAREST:].mean(1)
            found[start : start + step, room] = np.stack([by_region, by_frame], 1)
    return found


def novelty(memory: Mapping[str, np.ndarray], regions: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """How much of each frame the one before it did not show, from 0 to 1. A missing frame shows nothing new."""
    points, found = _whitened(memory, regions[usable]), usable.astype(np.float64)
    found[np.flatnonzero(usable)[1:]] = 1 - (points[1:] @ points[:-1].swapaxes(1, 2)).max(2).mean(1)
    return found.clip(0, 1)
