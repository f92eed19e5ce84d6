"""L2 normalisation of feature vectors, in NumPy."""

from collections.abc import Sequence

import numpy as np

_MIN_LENGTH = 1e-12  # It keeps a vector of zeros from being divided by zero.


def unit(vectors: np.ndarray) -> np.ndarray:
    """Bring each vector along the last axis to length 1. A vector of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(lengths, _MIN_LENGTH)


def unit_parts(features: np.ndarray, blocks: Sequence[int]) -> np.ndarray:
    """Bring each of a backbone's blocks to length 1, so that all weigh the same.

    Args:
        features: (..., D), with the blocks side by side.
        blocks: the width of each block. They add up to D.

    Returns:
        (..., D) features.
    """
    boundaries = np.cumsum(blocks)[:-1]
    parts = np.split(features, boundaries, axis=-1)
    return np.concatenate([unit(part) for part in parts], axis=-1)
