"""Matches between photos, and between photos and the key frames of videos."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from firstrun.sync.matching import PICTURE, Link
from firstrun.sync.method import FAR_METRES, MIN_COSINE, NEAR_METRES, NEIGHBOURS
from firstrun.vectors import unit

_USUAL_SAMPLE = (
    30  # With fewer pictures than this, their mean is a poor stand-in for what all pictures share.
)


@dataclass(frozen=True)
class Pictures:
    """A row for each photo or key frame: its file, its time within that file, its features, and NaN or its position."""

    files: np.ndarray
    times: np.ndarray
    features: np.ndarray
    positions: np.ndarray
    token_width: int | None = (
        None  # The features start with the class token; None if they are all one.
    )

    def points(self) -> np.ndarray:
        return unit(self.features - self.features.sum(0) / (len(self.features) + _USUAL_SAMPLE))


def metres(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the distance in metres between (latitude, longitude) in degrees."""
    (lat, lon), (other_lat, other_lon) = np.radians(a).T, np.radians(b).T
    chord = (
        np.sin((lat - other_lat) / 2) ** 2
        + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    )
    return 2 * 6_371_000 * np.arcsin(np.sqrt(chord).clip(0, 1))


def picture_links(pictures: Pictures, owners: np.ndarray) -> list[Link]:
    """Link each picture with its most alike ones from other `owners`. `first` and `second` are rows of pictures."""
    points, pairs, usual = pictures.points(), [], np.zeros((len(owners), 2))
    for start in range(0, len(points), 512):
        cosines = points[start : start + 512] @ points.T
        usual[start : start + 512] = np.stack([cosines.mean(1), cosines.std(1) + 0.05], 1)
        cosines[owners[start : start + 512, None] == owners] = -1
        best = np.argsort(-cosines, 1)[:, :NEIGHBOURS]
        rows, columns = np.nonzero(np.take_along_axis(cosines, best, 1) > MIN_COSINE)
        pairs.append(np.sort(np.stack([start + rows, best[rows, columns]], 1), 1))
    first, second = np.unique(np.concatenate([np.empty((0, 2), int), *pairs]), axis=0).T
    links = []
    for start in range(0, len(first), 4096):
        a, b = first[start : start + 4096], second[start : start + 4096]
        cosines = np.einsum("ij,ij->i", points[a], points[b])
        standing = np.minimum(*((cosines - usual[rows, 0]) / usual[rows, 1] for rows in (a, b)))
        distances = metres(pictures.positions[a], pictures.positions[b])
        cues = np.column_stack(
            [cosines, standing.clip(max=6), distances < NEAR_METRES, distances > FAR_METRES]
        )
        lags = pictures.times[a] - pictures.times[b]
        for one, other, lag, own in zip(
            a.tolist(), b.tolist(), lags.tolist(), cues.tolist(), strict=True
        ):
            links.append(Link(PICTURE, one, other, lag, tuple(own)))
    return links


def scenes(links: list[Link], used: np.ndarray, count: int) -> list[int]:
    """Return a number for each picture, shared by those that the `used` links connect."""
    ends = np.array([(link.first, link.second) for link in links], int).reshape(-1, 2)[used]
    return connected_components(
        coo_array((np.ones(len(ends)), ends.T), (count, count)), directed=False
    )[1].tolist()
