"""Cuts a day into events, which are runs of minutes that look alike.

The cuts are those of optimal partitioning (Jackson et al. 2005) with a squared-error cost. They
depend on no topic, and on no other day.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.models.lifelog.settings import MAX_GAP, MIN_DISTANCE


@dataclass(frozen=True)
class Events:
    """The minutes of which something is known, and their events at several penalties."""

    slots: np.ndarray  # (minutes,) in rising order.
    labels: np.ndarray  # (penalties, minutes) numbers of events, from 0 up. The finest come first.

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """Replace (minutes,) values by their events' means, averaged over the penalties."""
        by_penalty = []
        for labels in self.labels:
            means = np.bincount(labels, values) / np.bincount(labels)
            by_penalty.append(means[labels])
        return np.mean(by_penalty, axis=0)

    def by_minute(self, values: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Return (minutes,): the mean of the values that lie in each, by their `slots`."""
        minutes = np.searchsorted(self.slots, slots)
        return np.bincount(minutes, values) / np.bincount(minutes)

    def timeline(self, values: np.ndarray, length: int) -> np.ndarray:
        """Spread (minutes,) values over `length` slots, with 0 where nothing is known.

        The slots of a short gap take the lower of the values on its two sides.
        """
        timeline = np.zeros(length)
        timeline[self.slots] = values
        gaps = np.diff(self.slots) - 1
        lower = np.minimum(values[:-1], values[1:])
        for step in range(1, MAX_GAP + 1):
            is_filled = (step <= gaps) & (gaps <= MAX_GAP)
            timeline[self.slots[:-1][is_filled] + step] = lower[is_filled]
        return timeline


def find_events(
    vectors_of: Callable[[np.ndarray], np.ndarray],
    slots: np.ndarray,
    settings: np.ndarray,
    penalties: Sequence[float],
) -> Events:
    """Cut each day into events.

    Args:
        vectors_of: from one day's rows of `slots` to their (rows, D) vectors.
        slots: (rows,) in rising order. A minute may have several rows.
        settings: (days * 1440,) codes of the place and movement. No event holds two of them.
        penalties: what a cut must save in squared error, in rising order.
    """
    minute_slots = np.unique(slots)
    is_first = []  # For each stretch, (penalties, minutes): whether an event starts there.
    for rows in _split(np.arange(len(slots)), np.diff(slots // MINUTES) > 0):
        # What the day's pictures share, such as the camera and the weather, tells no events apart.
        vectors = vectors_of(rows)
        vectors = vectors - vectors.mean(axis=0)
        # They get the length 1, except on a day of one scene, where that would only enlarge noise.
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=MIN_DISTANCE)

        # A minute weighs the same, however many pictures the camera took in it.
        day_slots, first_rows, sizes = np.unique(slots[rows], return_index=True, return_counts=True)
        minutes = np.add.reduceat(vectors, first_rows) / sizes[:, None].astype(vectors.dtype)

        is_cut = (np.diff(day_slots) > MAX_GAP + 1) | (np.diff(settings[day_slots]) != 0)
        for stretch in _split(minutes, is_cut):
            is_first.append(optimal_partitions(stretch, penalties))
    return Events(minute_slots, labels=np.hstack(is_first).cumsum(axis=1) - 1)


def _split(values: np.ndarray, is_cut: np.ndarray) -> list[np.ndarray]:
    """Split the values wherever `is_cut`, which has an entry between each two, is true."""
    return np.split(values, np.flatnonzero(is_cut) + 1)


def optimal_partitions(vectors: np.ndarray, penalties: Sequence[float]) -> np.ndarray:
    """Minimise the squared distances to the segments' means, plus a penalty for each segment.

    The package ruptures gives the same cuts, but takes six times as long on a quiet stretch.

    Args:
        vectors: (n, D) in time order.

    Returns:
        (penalties, n): true where a segment starts.
    """
    count = len(vectors)
    # products[i, j] is the product of the sum of the first i vectors with that of the first j.
    products = np.zeros((count + 1, count + 1))
    products[1:, 1:] = vectors @ vectors.T
    products = products.cumsum(axis=0).cumsum(axis=1)
    squares = products.diagonal()

    # For the first `stop` vectors: the lowest cost, and where its last segment starts.
    costs = np.zeros((len(penalties), count + 1))
    last_starts = np.zeros((len(penalties), count + 1), int)
    for stop in range(1, count + 1):
        # A segment's error is a constant, less its squared sum over its length.
        squared_sums = squares[stop] + squares[:stop] - 2 * products[stop, :stop]
        candidates = costs[:, :stop] - squared_sums / np.arange(stop, 0, -1)
        last_starts[:, stop] = candidates.argmin(axis=1)
        costs[:, stop] = candidates.min(axis=1) + penalties

    is_first = np.zeros((len(penalties), count), bool)
    for row in range(len(penalties)):
        stop = count
        while stop > 0:
            stop = last_starts[row, stop]
            is_first[row, stop] = True
    return is_first
