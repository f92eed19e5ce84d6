"""A few of the features that the heads were fitted on, by which the saved model is checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from firstrun.cache.arrays import CachedArray, Rows
from firstrun.cache.sources import Sources

# A fault in the weights or the preprocessing shows in every file, and each costs a pass on a CPU.
SAMPLE_SIZE = 3


def sample_rows(is_readable: np.ndarray) -> np.ndarray:
    """Return up to SAMPLE_SIZE of the readable rows, at even steps."""
    rows = np.flatnonzero(is_readable)
    positions = np.linspace(0, len(rows) - 1, min(SAMPLE_SIZE, len(rows)))
    return rows[positions.astype(int)]


@dataclass(frozen=True)
class FeatureSample:
    """Some files of one input, and their (files, width) features."""

    paths: list[Path]
    features: np.ndarray

    @classmethod
    def of(cls, sources: Sources, features: Rows) -> Self:
        """Draw the sample from all the training files, and their features."""
        is_readable = (
            features.present if isinstance(features, CachedArray) else features.any(axis=1)
        )
        rows = sample_rows(np.asarray(is_readable))
        return cls([sources.paths[row] for row in rows], features[rows])
