"""From each tile's likeliest species to each photo's list. `presence` is a species' chance to be in a photo."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tiles:
    """Each tile's likeliest `species` and their `chances`, as (photos, tiles, kept), in the decoder's order."""

    species: np.ndarray
    chances: np.ndarray
    grids: Sequence[int]

    def presence(self, count: int, pool: str) -> np.ndarray:
        """The maximum or the mean over each grid's tiles, and then the mean over the grids, as (photos, count)."""
        presence = np.zeros((len(self.species), count), np.float32)
        photos, start = np.arange(len(presence))[:, None, None], 0
        for grid in self.grids:
            own, pooled = slice(start, start + grid**2), np.zeros_like(presence)
            if pool == "max":
                np.maximum.at(pooled, (photos, self.species[:, own]), self.chances[:, own])
            else:
                np.add.at(pooled, (photos, self.species[:, own]), self.chances[:, own] / grid**2)
            presence += pooled / len(self.grids)
            start = own.stop
        return presence

    def of(self, chosen: np.ndarray) -> np.ndarray:
        """Each tile's chance for some species of each photo, as (photos, chosen, tiles)."""
        return np.stack([(self.chances * (self.species == one[:, None, None])).sum(2) for one in chosen.T], 1)


def with_visits(presence: np.ndarray, plots: Sequence[str], readable: np.ndarray, share: float) -> np.ndarray:
    """Mixes in `share` of the mean over the plot's visits.

    A photo that could not be read gets that mean alone, or, if no visit could be read, the mean over all photos.
    """
    visits = defaultdict(list)
    for row, plot in enumerate(plots):
        visits[plot].append(row)
    mixed, overall = presence.copy(), presence[readable].mean(0)
    for rows in visits.values():
        seen = [row for row in rows if readable[row]]
        mean = presence[seen].mean(0) if seen else overall
        mixed[rows] = np.where(readable[rows, None], (1 - share) * presence[rows] + share * mean, mean)
    return mixed


def best_list(presence: np.ndarray) -> np.ndarray:
    """The k likeliest species of one photo, with k of at least 1 chosen for the expected F1.

    That is taken as the ratio of expectations: 2 E[right] / (k + E[true species]).
    """
    order = np.argsort(-presence, kind="stable")
    right = np.cumsum(presence[order], dtype=np.float64)
    expected = 2 * right / (np.arange(1, len(order) + 1) + right[-1])
    return order[: expected.argmax() + 1].copy()
