"""Matches between photos, and between photos and the key frames of videos."""

from dataclasses import dataclass

import numpy as np

from firstrun.models.sem2015.consensus import Groups
from firstrun.models.sem2015.matching import PICTURE, Link
from firstrun.models.vectors import unit

NEIGHBOURS, LEAST_COSINE = 24, 0.4
NEAR_METRES, FAR_METRES = 150, 3000
_USUAL_SAMPLE = 30  # With fewer pictures than this, their mean is a poor stand-in for what all pictures share.


@dataclass(frozen=True)
class Pictures:
    """A row for each photo or key frame: its file, its time within that file, its features, and NaN or its position."""

    files: np.ndarray
    times: np.ndarray
    features: np.ndarray
    positions: np.ndarray

    def points(self) -> np.ndarray:
        return unit(self.features - self.features.sum(0) / (len(self.features) + _USUAL_SAMPLE))


def metres(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between (latitude, longitude) in degrees."""
    (lat, lon), (other_lat, other_lon) = np.radians(a).T, np.radians(b).T
    chord = np.sin((lat - other_lat) / 2) ** 2 + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6_371_000 * np.arcsin(np.sqrt(chord).clip(0, 1))


def picture_links(pictures: Pictures, owners: np.ndarray) -> list[Link]:
    """Each picture with its most alike ones from other `owners`. A link's `first` and `second` are rows of pictures."""
    points, pairs, usual = pictures.points(), [], np.zeros((len(owners), 2))
    for start in range(0, len(points), 512):
        cosines = points[start : start + 512] @ points.T
        usual[start : start + 512] = np.stack([cosines.mean(1), cosines.std(1) + 0.05], 1)
        cosines[owners[start : start + 512, None] == owners] = -1
        best = np.argsort(-cosines, 1)[:, :NEIGHBOURS]
        rows, columns = np.nonzero(np.take_along_axis(cosines, best, 1) > LEAST_COSINE)
        pairs.append(np.sort(np.stack([start + rows, best[rows, columns]], 1), 1))
    links = []
    for a, b in np.unique(np.concatenate([np.empty((0, 2), int), *pairs]), axis=0).tolist():
        cosine, distance = float(points[a] @ points[b]), metres(pictures.positions[a], pictures.positions[b])
        standing = min((cosine - usual[n, 0]) / usual[n, 1] for n in (a, b))
        cues = cosine, min(standing, 6.0), float(distance < NEAR_METRES), float(distance > FAR_METRES)
        links.append(Link(PICTURE, a, b, float(pictures.times[a] - pictures.times[b]), cues))
    return links


def scenes(links: list[Link], count: int, weights: np.ndarray, least: float) -> list[int]:
    """A number for each picture, shared by those that links of at least these log-odds connect."""
    groups = Groups(count)
    for link in links:
        if link.odds(weights) >= least:
            groups.join(link.first, link.second)
    return [groups.root(n) for n in range(count)]
