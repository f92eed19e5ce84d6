"""Linear discriminant analysis (LDA) with shrinkage, as a projection in front of a head.

It whitens the variation within classes, such as pose and background, which few examples cannot teach a head to ignore.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import scipy.linalg

from firstrun.vectors import unit_parts

SHRINKAGE = 0.5  # Added to every direction, in units of the mean variance. On `leaves`, 0.3 to 1 score alike.
MOST_DIRECTIONS = 1024
WIDEST = 16_384  # Of the features. Time grows with the cube of their width, and memory with its square.
_AT_ONCE = 4096


class Projection(TypedDict):
    """Each of the `blocks` is brought to length 1, the `centre` taken off, and the rest multiplied by `matrix`."""

    blocks: list[int]
    centre: np.ndarray
    matrix: np.ndarray


def fit_lda(features: np.ndarray, blocks: Sequence[int], labels: np.ndarray, train_mask: np.ndarray) -> Projection:
    """Onto the directions in which the whitened class means differ."""
    rows, width = np.flatnonzero(train_mask & features.any(1)), features.shape[1]
    classes, codes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    centre = unit_parts(features[rows[:: len(rows) // _AT_ONCE + 1]], blocks).mean(0)
    sums, scatter = np.zeros((len(classes), width), np.float32), np.zeros((width, width), np.float32)
    for some in np.array_split(np.arange(len(rows)), len(rows) // _AT_ONCE + 1):
        points = unit_parts(features[rows[some]], blocks) - centre
        sums += (np.arange(len(classes))[:, None] == codes[some]).astype(np.float32) @ points
        scatter += points.T @ points
    means = sums / counts[:, None].astype(np.float32)
    # Blocks of early layers vary less, so each is scaled to the same total variance.
    variances = [block.sum() for block in np.split(scatter.diagonal(), np.cumsum(blocks)[:-1])]
    scale = np.repeat(np.maximum(variances, 1e-12) ** -0.5, blocks).astype(np.float32)
    within = (scatter - sums.T @ means) * scale * scale[:, None]
    within[np.diag_indices(width)] += SHRINKAGE * max(np.trace(within), 0.01) / width
    lower = scipy.linalg.cholesky(within, lower=True)
    whitened_means = scipy.linalg.solve_triangular(lower, ((means - means.mean(0)) * scale).T, lower=True)
    directions = np.linalg.svd(whitened_means, full_matrices=False)[0][:, :MOST_DIRECTIONS]
    matrix = scale[:, None] * scipy.linalg.solve_triangular(lower.T, directions)
    return {"blocks": list(blocks), "centre": centre, "matrix": matrix.astype(np.float32)}


def project(projection: Projection, features: np.ndarray) -> np.ndarray:
    """A row of zeros, which stands for a file that could not be read, stays one."""
    parts = np.array_split(features, len(features) // _AT_ONCE + 1)
    projected = [
        (unit_parts(part, projection["blocks"]) - projection["centre"]) @ projection["matrix"] for part in parts
    ]
    return np.concatenate(projected) * features.any(1, keepdims=True)
