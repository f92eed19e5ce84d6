"""Finding photos that are copies of each other, though rescaled or compressed again, in time linear in their number.

Thumbnails are hashed by random hyperplanes (Charikar 2002), and only neighbours in a hash's order are compared.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.cache.sources import Sources, decoded
from firstrun.config import Settings
from firstrun.media.photos import PhotoDecoder, read_photo

THUMBNAIL = 16
# The distance between two thumbnails, as a share of their contrast. On the practice sets, over nine in ten copies at
# half the size and a JPEG quality of 60 lie below it, and no photos of different plants.
COPY_DISTANCE = 0.15
_TABLES, _BITS, _NEIGHBOURS, _AT_ONCE = 12, 16, 3, 1 << 14


@dataclass(frozen=True)
class ThumbnailDecoder(PhotoDecoder):
    """Averages a larger picture down. JPEG's own coarse scaling would shift a copy's pixels by part of a block."""

    def decode(self, path: Path) -> np.ndarray:
        return np.asarray(read_photo(path, (6 * self.size,) * 2).reduce(6))


def are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare (N, side, side, 3) thumbnails, pair by pair."""
    one, other = first.astype(np.float32), second.astype(np.float32)
    contrast = np.square(one - one.mean((1, 2), keepdims=True)).sum((1, 2, 3))
    return np.square(one - other).sum((1, 2, 3)) < COPY_DISTANCE**2 * contrast


def copy_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """Return (pairs, 2) rows of thumbnails that are copies, enough to connect each set of them."""
    flat, count = thumbnails.reshape(len(thumbnails), -1), len(thumbnails)
    planes = (
        np.random.default_rng(0)
        .normal(size=(flat.shape[1], _TABLES * (_BITS + 1)))
        .astype(np.float32)
    )
    centre, keys = flat[:: count // _AT_ONCE + 1].mean(0, dtype=np.float32), []
    for start in range(0, count, _AT_ONCE):
        sides = ((flat[start : start + _AT_ONCE] - centre) @ planes).reshape(-1, _TABLES, _BITS + 1)
        # The last plane orders the thumbnails that share a hash.
        keys.append(
            (sides[..., 1:] > 0) @ 2.0 ** np.arange(_BITS)
            + 0.5
            + np.arctan(sides[..., 0] / 1e3) / 4
        )
    pairs = [np.empty((0, 2), int)]
    for own in np.concatenate(keys).T:
        order = np.argsort(own, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            near = np.column_stack([order[:-step], order[step:]])
            near = near[np.floor(own[near[:, 0]]) == np.floor(own[near[:, 1]])]
            for some in np.array_split(near, len(near) // _AT_ONCE + 1):
                pairs.append(some[are_copies(thumbnails[some[:, 0]], thumbnails[some[:, 1]])])
    return np.unique(np.sort(np.concatenate(pairs), 1), axis=0)


def copies_among(sources: Sources, settings: Settings) -> np.ndarray:
    """Return (pairs, 2) rows of files that have the same bytes, or show the same picture."""
    first: dict[str, int] = {}
    same = [
        (first[own], row)
        for row, own in enumerate(sources.digests)
        if own and first.setdefault(own, row) != row
    ]
    pairs = copy_pairs(decoded(sources, ThumbnailDecoder(THUMBNAIL), settings).all())
    return np.unique(np.vstack([np.array(same, int).reshape(-1, 2), pairs]), axis=0)
