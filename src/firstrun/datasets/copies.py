"""Finding photos that are copies of each other, though rescaled, mirrored or turned.

To compare every pair would take quadratic time, so this uses locality-sensitive hashing with random
hyperplanes (Charikar 2002), which takes time linear in the number of photos:

1. Each photo becomes a small thumbnail, and that a vector which is the same in all eight
   orientations: turned by right angles, and mirrored or not.
2. Its hash has one bit for each hyperplane, which says on which side the vector lies. Copies are
   likely to get the same hash, in at least one of several independent tables.
3. In each table the thumbnails are sorted by hash, and only near neighbours are compared, in each
   orientation.

A copy that is cropped, or turned by another angle, is not found.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firstrun.cache.sources import Sources, decoded
from firstrun.config import Settings
from firstrun.media.photos import PhotoDecoder, PhotoSource, read_photo

THUMBNAIL = 16  # The side, in pixels.
# The distance between two thumbnails, as a share of their contrast. On the practice sets, over nine
# in ten copies at half the size and a JPEG quality of 60 lie below it, and no photos of different
# plants.
COPY_DISTANCE = 0.15
_OVERSAMPLING = 6  # A thumbnail's pixel is the mean of a square with this side.
_TABLES = 12
_BITS = 16  # In each table's hash.
_NEIGHBOURS = 3  # Each thumbnail is compared with this many that follow it in a table.
_BATCH = 1 << 14  # Thumbnails or pairs at a time, which bounds the memory.


@dataclass(frozen=True)
class ThumbnailDecoder(PhotoDecoder):
    """Makes a thumbnail by averaging a larger picture down.

    JPEG's built-in coarse scaling would shift a copy's pixels by part of a block.
    """

    def decode(self, path: PhotoSource) -> np.ndarray:
        side = _OVERSAMPLING * self.size
        larger = read_photo(path, (side, side))
        return np.asarray(larger.reduce(_OVERSAMPLING))


def _squared_tolerances(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N,): the squared distance from each thumbnail within which another is its copy."""
    squared_contrasts = []
    for batch in np.array_split(thumbnails, len(thumbnails) // _BATCH + 1):
        centred = batch - batch.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
        squared_contrasts.append(np.square(centred).sum(axis=(1, 2, 3)))
    return COPY_DISTANCE**2 * np.concatenate(squared_contrasts)


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N,), for two stacks of N thumbnails or vectors."""
    differences = np.subtract(first, second, dtype=np.float32)
    return np.square(differences).sum(axis=tuple(range(1, first.ndim)))


def _orientations(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (N, side, side, 3) thumbnails in each of the eight orientations."""
    for mirrored in (thumbnails, thumbnails[:, :, ::-1]):
        for quarters in range(4):
            yield np.rot90(mirrored, quarters, axes=(1, 2))


def _without_orientation(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, D) vectors: the sorted values that the orientations bring to each place."""
    # The places of one eighth of the square are enough, since the others get the same values.
    rows, columns = np.triu_indices(thumbnails.shape[1] // 2)
    values = [turned[:, rows, columns] for turned in _orientations(thumbnails)]
    return np.sort(np.stack(values, axis=-1), axis=-1).reshape(len(thumbnails), -1)


def _sort_keys(vectors: np.ndarray) -> np.ndarray:
    """Return (thumbnails, tables) numbers whose whole part is the hash.

    The fraction is the projection on one more hyperplane, which orders the thumbnails that share a
    hash, so that copies stay neighbours even when many do.
    """
    count = len(vectors)
    rng = np.random.default_rng(0)
    planes = rng.normal(size=(vectors.shape[1], _TABLES * (_BITS + 1))).astype(np.float32)
    sample = vectors[:: count // _BATCH + 1]
    centre = sample.mean(axis=0, dtype=np.float32)

    keys = []
    for start in range(0, count, _BATCH):
        projections = (vectors[start : start + _BATCH] - centre) @ planes
        projections = projections.reshape(-1, _TABLES, _BITS + 1)
        bits = projections[..., 1:] > 0
        hashes = bits @ 2.0 ** np.arange(_BITS)
        # A quarter of an arctangent lies within 0.4 of zero, so the hash stays the whole part.
        tie_breakers = np.arctan(projections[..., 0] / 1e3) / 4
        keys.append(hashes + 0.5 + tie_breakers)
    return np.concatenate(keys)


def copy_pairs(thumbnails: np.ndarray) -> np.ndarray:
    """Find the copies among (N, side, side, 3) thumbnails.

    Returns:
        (pairs, 2) rows of `thumbnails`: not every pair, but enough to connect each set of copies.
    """
    vectors = _without_orientation(thumbnails)
    candidates = [np.empty((0, 2), int)]
    for keys in _sort_keys(vectors).T:
        order = np.argsort(keys, kind="stable")
        hashes = np.floor(keys)
        for step in range(1, _NEIGHBOURS + 1):
            neighbours = np.column_stack([order[:-step], order[step:]])
            candidates.append(neighbours[hashes[neighbours[:, 0]] == hashes[neighbours[:, 1]]])
    lower_row_first = np.sort(np.concatenate(candidates), axis=1)
    pairs = np.unique(lower_row_first, axis=0)

    tolerances = _squared_tolerances(thumbnails)
    copies = []
    for batch in np.array_split(pairs, len(pairs) // _BATCH + 1):
        # Sorting brings values no further apart, and the vectors count the diagonals twice. So this
        # bound loses no copy, and spares most pairs their eight comparisons.
        bound = _squared_distances(vectors[batch[:, 0]], vectors[batch[:, 1]]) / 2
        close = batch[bound < tolerances[batch[:, 0]]]
        firsts = thumbnails[close[:, 0]]
        seconds = thumbnails[close[:, 1]]
        distances = [_squared_distances(firsts, turned) for turned in _orientations(seconds)]
        copies.append(close[np.min(distances, axis=0) < tolerances[close[:, 0]]])
    return np.concatenate(copies)


def _are_turned(thumbnails: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return (pairs,): whether two copies differ in their orientation.

    Such a pair counts only within a class. Plain pictures, such as stripes, may be alike when
    turned, and an augmented copy keeps its label anyway.
    """
    originals = thumbnails[pairs[:, 0]]
    distances = _squared_distances(originals, thumbnails[pairs[:, 1]])
    return distances >= _squared_tolerances(originals)


def with_copies_upright(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the thumbnails, with each mirrored or turned copy replaced by its first original."""
    pairs = copy_pairs(thumbnails)
    is_turned = _are_turned(thumbnails, pairs) & (labels[pairs[:, 0]] == labels[pairs[:, 1]])
    upright = thumbnails.copy()
    for original, copy in pairs[is_turned]:  # In order, so that a copy of a copy follows too.
        upright[copy] = upright[original]
    return upright


def _identical_pairs(sources: Sources) -> np.ndarray:
    """Return (pairs, 2) rows that tie each file to the first one with the same bytes."""
    first_rows: dict[str, int] = {}
    pairs = []
    for row, digest in enumerate(sources.digests):
        if not digest:  # The file could not be read.
            continue
        first_row = first_rows.setdefault(digest, row)
        if first_row != row:
            pairs.append((first_row, row))
    return np.array(pairs, int).reshape(-1, 2)


def copies_among(sources: Sources, labels: np.ndarray, settings: Settings) -> np.ndarray:
    """Return (pairs, 2) rows of files that have the same bytes, or show the same picture."""
    same_bytes = _identical_pairs(sources)
    thumbnails = decoded(sources, ThumbnailDecoder(THUMBNAIL), settings).all()
    pairs = copy_pairs(thumbnails)
    same_label = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    same_picture = pairs[same_label | ~_are_turned(thumbnails, pairs)]
    return np.unique(np.vstack([same_bytes, same_picture]), axis=0)
