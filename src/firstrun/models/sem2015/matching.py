"""One confidence scale for all evidence: the log-odds that a match is real, from a few cues."""

from dataclasses import dataclass

import numpy as np

SOUND, MOTION, PICTURE = KINDS = ("sound", "motion", "picture")
# A row for each kind: a constant, then a weight for each cue. `train` starts from these and is pulled back to them.
#   sound    log of the coarse z-score, log of the fine z-score, share of windows that agree, whether a drift was fitted
#   motion   log of the z-score, correlation, share of parts that agree, log lead over rivals
#   picture  cosine, how far it stands out for both photos, closeness by GPS, distance by GPS
UNTRAINED = np.array(
    [
        [-24.0, 3.5, 9.0, 4.0, 0.5],
        [-22.0, 10.0, 4.0, 2.0, 6.0],
        [-10.0, 15.0, 0.2, 1.0, -4.0],
    ],
    np.float32,
)
SURE = 12.0  # No single match counts for more.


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
    opinion: float = 0.0  # Log-odds added by a second look, or taken off for trailing a rival.

    def odds(self, weights: np.ndarray) -> float:
        constant, *slopes = weights[KINDS.index(self.kind)].tolist()
        return min(SURE, constant + sum(map(float.__mul__, slopes, map(float, self.cues)))) + self.opinion
