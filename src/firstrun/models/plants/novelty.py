"""Whether a photo is like the training photos: the cosine with its nearest one (Sun et al. 2022)."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from firstrun.cache.arrays import CachedArray
from firstrun.datasets.splits import ENOUGH_HELD_OUT, Split
from firstrun.vectors import unit

PASSING = 0.95  # The share of held-out photos that count as sure.
MOST_KEPT = 20_000  # Training photos, drawn evenly. With DINOv2-S they add 15 MB to a model.


class Known(TypedDict):
    """The training photos' class tokens at length 1, and the least likeness of a photo that is sure."""

    tokens: np.ndarray
    threshold: float


def likeness(features: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Each photo's cosine with the nearest of `tokens`."""
    points, tokens = unit(features[:, : tokens.shape[1]]), tokens.astype(np.float32)
    return np.concatenate([(part @ tokens.T).max(1) for part in np.array_split(points, len(points) // 1024 + 1)])


def _some(mask: np.ndarray, most: int) -> np.ndarray:
    rows = np.flatnonzero(mask)
    return rows[:: len(rows) // (most + 1) + 1]


def known_photos(features: CachedArray, final: CachedArray, blocks: Sequence[int], split: Split) -> Known | None:
    """`final` are the features of the backbone that is kept. None if no photo was held out."""
    likenesses = []
    for fold in split.folds:
        held, seen = features.present & (split.held == fold), features.present & split.fit[fold]
        if held.any() and seen.any():
            tokens = unit(features.take(_some(seen, MOST_KEPT))[:, : blocks[0]])
            likenesses += likeness(features.take(_some(held, ENOUGH_HELD_OUT // len(split.folds))), tokens).tolist()
    if not likenesses:
        return None
    tokens = unit(final.take(_some(final.present & split.final, MOST_KEPT))[:, : blocks[0]])
    return Known(tokens=tokens.astype(np.float16), threshold=float(np.quantile(likenesses, 1 - PASSING)))
