"""Joining the parts of an event by their photos, the surest match first.

This is greedy agglomerative clustering. Two parts that are joined pool their photos, and so help to
place the next. A part is tried only with its few likeliest neighbours and with the reference, so
the work grows in line with the number of parts, and not with that of their pairs.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from firstrun.models.events.outings import Match, Outing, thinned

_NEIGHBOURS = 6  # The parts that each part is tried with, besides the reference.
_AFFINITY_PHOTOS = 256  # At most so many of a part's pictures choose its neighbours.


def join_parts(outing: Outing, reference: int | None, min_confidence: float) -> Iterator[Match]:
    """Yield the matches that join the outing's parts, surest first.

    Each makes one part of two, which keeps the number of the first.

    Args:
        outing: its parts are merged in place, as the matches are taken.
        reference: the part of the reference's clock, which is never moved; or None.
        min_confidence: what a match needs. The plain recipe always answers, and ignores it.
    """
    if not outing.recipe.together:
        yield from _match_with_reference(outing, reference)
    elif len(outing.rows) > 1:
        yield from _Agglomeration(outing, reference, min_confidence).run()


def _match_with_reference(outing: Outing, reference: int | None) -> Iterator[Match]:
    """Yield each part's match with the reference alone."""
    if reference is None or reference not in outing.rows:
        return
    for part in outing.rows:
        if part == reference:
            continue
        match = outing.match(reference, part)
        if match is not None:
            yield match


class _Attempt(NamedTuple):
    """Two parts, and their numbers of pictures, which show whether either has changed since."""

    first: int
    second: int
    first_size: int
    second_size: int


class _Agglomeration:
    """A priority queue of the matches between parts, which is kept up as the parts merge."""

    def __init__(self, outing: Outing, reference: int | None, min_confidence: float) -> None:
        self.outing = outing
        self.reference = reference
        self.min_confidence = min_confidence
        self.affinities = _affinities(outing)
        self.queue: list[tuple[float, _Attempt, Match]] = []  # A heap, by negative confidence.
        self.tried: set[_Attempt] = set()

    def run(self) -> Iterator[Match]:
        """Yield the surest match and merge its parts, until no match is sure enough."""
        while len(self.outing.rows) > 1:
            if not self.queue:
                for part in self.outing.rows:
                    self._try_neighbours(part)
            if not self.queue:
                return

            _, attempt, match = heapq.heappop(self.queue)
            if attempt != self._attempt(match.first, match.second):
                continue  # One of its parts has grown or gone since.
            yield match
            self._merge(match)
            self._try_neighbours(match.first)

    def _attempt(self, first: int, second: int) -> _Attempt:
        rows = self.outing.rows
        return _Attempt(first, second, len(rows.get(first, ())), len(rows.get(second, ())))

    def _try_neighbours(self, part: int) -> None:
        """Try a part with those whose pictures are most like its own, and with the reference."""
        others = self.outing.rows.keys() - {part}
        ranked = sorted(others, key=lambda other: -self.affinities[part][other])
        for rank, other in enumerate(ranked):
            if rank < _NEIGHBOURS or other == self.reference:
                self._try_pair(part, other)

    def _try_pair(self, part: int, other: int) -> None:
        """Queue the match of two parts if it is sure enough, unless they were tried as they are."""
        first, second = sorted((part, other))
        if second == self.reference:  # The second part is the one that moves.
            first, second = second, first
        attempt = self._attempt(first, second)
        if attempt in self.tried:
            return
        self.tried.add(attempt)

        match = self.outing.match(first, second)
        if match is not None and match.confidence >= self.min_confidence:
            heapq.heappush(self.queue, (-match.confidence, attempt, match))

    def _merge(self, match: Match) -> None:
        """Merge the match's parts. The new part's affinities are the sums of theirs."""
        self.outing.merge(match)
        for part in self.outing.rows:
            self.affinities[match.first][part] += self.affinities[match.second][part]
            self.affinities[part][match.first] += self.affinities[part][match.second]


def _affinities(outing: Outing) -> dict[int, dict[int, float]]:
    """Return how much each two parts have in common, whatever their times.

    `affinities[a][b]` sums, over the pictures of a, the square of each one's best cosine in b.
    """
    parts = list(outing.rows)
    sizes = [len(rows) for rows in outing.rows.values()]
    first_columns = np.cumsum(sizes) - sizes
    all_points = outing.points[np.concatenate(list(outing.rows.values()))]  # Part after part.

    affinities = {}
    for part, rows in outing.rows.items():
        cosines = outing.points[thinned(rows, _AFFINITY_PHOTOS)] @ all_points.T
        best_cosines = np.maximum.reduceat(cosines, first_columns, axis=1)  # (pictures, parts)
        totals = np.square(best_cosines.clip(min=0)).sum(axis=0)
        affinities[part] = dict(zip(parts, totals.tolist(), strict=True))
    return affinities
