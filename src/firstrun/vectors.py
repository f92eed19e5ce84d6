"""Feature vectors in NumPy."""

from collections.abc import Sequence

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def unit_parts(features: np.ndarray, blocks: Sequence[int]) -> np.ndarray:
    """Bring each of a backbone's blocks to length 1, so that all weigh the same."""
    return np.concatenate(
        [unit(block) for block in np.split(features, np.cumsum(blocks)[:-1], axis=-1)], -1
    )
