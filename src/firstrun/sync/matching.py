"""Links between files: the log-odds that each is real, from a few cues; and the gaps in recordings that they show."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstrun.sync.method import BEEP_WEIGHTS, MIN_MERIT, MIN_MOMENT, OVERLAP_WEIGHTS, SURE

SOUND, MOTION, PICTURE = KINDS = ("sound", "motion", "picture")
_SAME_PLACE = 2.5  # Seconds. A gap is located only to within a window or two.


class Gap(NamedTuple):
    """A pause in a recording: `seconds` are missing from the file, at its own time `at`."""

    file: int
    at: float
    seconds: float


@dataclass(frozen=True)
class Link:
    """The second file starts `lag` seconds into the first, and holds `1 + drift` seconds for each of the first's."""

    kind: str
    first: int
    second: int
    lag: float
    cues: tuple[float, float, float, float]
    middle: float = 0.0  # Of the overlap, in the first file's seconds.
    drift: float = 0.0
    drift_error: float = np.inf
    lag_error: float = 0.0005
    opinion: float = 0.0  # Log-odds that a user's own scorer adds.
    overlap: tuple[float, ...] = ()  # The `OverlapCues`, for a link of sound that was followed.
    gaps: tuple[Gap, ...] = ()  # `lag` holds around `middle`, and steps at these.
    spans: tuple[tuple[float, float], ...] = ()  # The seconds of each file that overlap.

    def match_odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the two files hold the same sound, motion or view at this lag."""
        constant, *slopes = weights[KINDS.index(self.kind)].tolist()
        return (
            min(SURE, constant + sum(map(float.__mul__, slopes, map(float, self.cues))))
            + self.opinion
        )

    def odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the match is real and simultaneous."""
        match, moment = self.match_odds(weights), self._moment_odds
        return (
            -float(np.logaddexp.reduce([-match, -moment, -match - moment]))
            if self.overlap
            else match
        )

    def solver_weight(self, weights: np.ndarray) -> float:
        """Return the link's weight in the solver. A sure match is used once it is likelier one moment than a repeat."""
        if not self.overlap or self._moment_odds < MIN_MOMENT:
            return self.odds(weights)
        return min(self.match_odds(weights), self._moment_odds + MIN_MERIT)

    @property
    def _moment_odds(self) -> float:
        return max(
            constant + sum(map(float.__mul__, slopes, map(float, self.overlap)))
            for constant, *slopes in (OVERLAP_WEIGHTS, BEEP_WEIGHTS)
        )


def _runs_through(link: Link, gap: Gap) -> bool:
    """Return whether the link holds on both sides of this place, with no step there."""
    spans = dict(zip((link.first, link.second), link.spans, strict=False))
    start, stop = spans.get(gap.file, (0, 0))
    sees_it = any(own.file == gap.file and abs(own.at - gap.at) <= _SAME_PLACE for own in link.gaps)
    return start + _SAME_PLACE < gap.at < stop - _SAME_PLACE and not sees_it


def refuted(links: Sequence[Link]) -> set[Link]:
    """Return the links with a gap where a surer one has none: they strung repeats together. Give the surest first."""
    false: set[Link] = set()
    for n, link in enumerate(links):
        if any(
            _runs_through(surer, gap) and surer not in false
            for gap in link.gaps
            for surer in links[:n]
        ):
            false.add(link)
    return false


def gaps_of(links: Iterable[Link]) -> dict[int, list[Gap]]:
    """Return each file's gaps, in order.

    Give the surest links first: where two see a gap in one place, the first counts.
    """
    gaps: dict[int, list[Gap]] = defaultdict(list)
    for link in links:
        known = {file: list(gaps[file]) for file in (link.first, link.second)}
        for gap in link.gaps:
            if all(abs(gap.at - other.at) > _SAME_PLACE for other in known[gap.file]):
                gaps[gap.file].append(gap)
    return {file: sorted(own) for file, own in gaps.items() if own}


def gapless(link: Link, gaps: Mapping[int, Sequence[Gap]]) -> Link:
    """Return the link as if both files had been filled with silence at their gaps, so that its lag is that of their
    starts.
    """

    def lost_before(file: int, time: float) -> float:
        return sum(gap.seconds for gap in gaps.get(file, ()) if gap.at < time)

    in_first = lost_before(link.first, link.middle)
    in_second = lost_before(link.second, (link.middle - link.lag) * (1 + link.drift))
    return replace(
        link, lag=link.lag + in_first - in_second / (1 + link.drift), middle=link.middle + in_first
    )


def described(gaps: Sequence[Gap]) -> list[str]:
    return [f"{gap.seconds:.3f} s at {gap.at:.1f} s" for gap in gaps]
