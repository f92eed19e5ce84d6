"""How much a frame looks like each training room.

Features are whitened by their spread within rooms. That plays down what changes as the robot turns or the light
shifts, and so widens the gap between a room that was seen and one that was not.
"""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import solve_triangular

from firstrun.models.vectors import unit

SHRINKAGE = 10.0  # Added to every direction, in units of the mean variance.
NEAREST = 2


def remember(features: np.ndarray, rooms: np.ndarray) -> dict[str, np.ndarray]:
    centre, residuals = features.mean(0), features.copy()
    for room in np.unique(rooms):
        residuals[rooms == room] -= features[rooms == room].mean(0)
    scatter = residuals.T @ residuals
    scatter[np.diag_indices_from(scatter)] += SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-9
    memory = {"centre": centre, "factor": np.linalg.cholesky(scatter), "rooms": rooms}
    return memory | {"frames": _whitened(memory, features)}


def _whitened(memory: Mapping[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    return unit(solve_triangular(memory["factor"], (features - memory["centre"]).T, lower=True).T)


def likeness(memory: Mapping[str, np.ndarray], features: np.ndarray, count: int) -> np.ndarray:
    """(frames, rooms, 2): the cosine with the room's nearest frames, and with its mean. NaN for a room not there."""
    points, found = _whitened(memory, features), np.full((len(features), count, 2), np.nan, np.float32)
    for room in np.unique(memory["rooms"]):
        frames = memory["frames"][memory["rooms"] == room]
        for start in range(0, len(points), 1024):
            some = slice(start, start + 1024)
            found[some, room, 0] = np.sort(points[some] @ frames.T)[:, -NEAREST:].mean(1)
        found[:, room, 1] = points @ unit(frames.mean(0))
    return found
