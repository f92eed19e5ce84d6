"""One confidence scale for all evidence: the log-odds that a match is real, from a few cues."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstrun.sync.method import BEEP_WEIGHTS, LEAST_MERIT, LEAST_MOMENT, OVERLAP_WEIGHTS, SURE

SOUND, MOTION, PICTURE = KINDS = ("sound", "motion", "picture")


class Gap(NamedTuple):
    """`seconds` are missing from the file, at its own time `at`."""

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
    opinion: float = 0.0  # Log-odds added by a second look.
    overlap: tuple[float, ...] = ()  # The `OverlapCues`, for a link of sound that was followed.
    gaps: tuple[Gap, ...] = ()  # `lag` holds around `middle`, and steps at these.
    spans: tuple[tuple[float, float], ...] = ()  # The seconds of each file that overlap.

    def match_odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the two files hold the same sound, motion or view at this lag."""
        constant, *slopes = weights[KINDS.index(self.kind)].tolist()
        return min(SURE, constant + sum(map(float.__mul__, slopes, map(float, self.cues)))) + self.opinion

    def odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the match is real and simultaneous."""
        match, moment = self.match_odds(weights), self._moment_odds
        return -float(np.logaddexp.reduce([-match, -moment, -match - moment])) if self.overlap else match

    def solver_weight(self, weights: np.ndarray) -> float:
        """Return the link's weight in the solver. A sure match is used once it is likelier one moment than a repeat."""
        if not self.overlap or self._moment_odds < LEAST_MOMENT:
            return self.odds(weights)
        return min(self.match_odds(weights), self._moment_odds + LEAST_MERIT)

    @property
    def _moment_odds(self) -> float:
        return max(
            constant + sum(map(float.__mul__, slopes, map(float, self.overlap)))
            for constant, *slopes in (OVERLAP_WEIGHTS, BEEP_WEIGHTS)
        )
