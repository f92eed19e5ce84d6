"""Links between files, the odds that each is real, and the gaps in recordings that they show.

A link claims that two files hold the same moment, at some lag. Logistic models weigh two questions:

1. Do the files hold the same sound, motion or view at this lag? That is `Link.match_odds`.
2. Is it one moment, and not a repeat or a shared jingle? This is asked only of a match of sound
   that was followed along its overlap.

A link of sound may also step at gaps, where a recorder was paused or dropped samples. The solver
needs a single lag for each link, so the gaps that all links show are first collected for each file
(`refuted`, `gaps_of`), and every link is then restated as if they were filled in (`gapless`).

Times are in seconds, counted within a file, and odds are log-odds.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstrun.sync.method import BEEP_WEIGHTS, MIN_MERIT, MIN_MOMENT, OVERLAP_WEIGHTS, SURE

SOUND = "sound"
MOTION = "motion"
PICTURE = "picture"
KINDS = (SOUND, MOTION, PICTURE)  # In the order of the rows of MATCH_WEIGHTS.

_SAME_PLACE = 2.5  # Seconds. A gap is located only to within a window or two.


class Gap(NamedTuple):
    """A pause in a recording: `seconds` are missing from the file, at its own time `at`."""

    file: int
    at: float
    seconds: float


@dataclass(frozen=True)
class Link:
    """Says that the second file starts `lag` seconds into the first.

    Attributes:
        kind: one of KINDS.
        first: the index of one file.
        second: the index of the other.
        lag: in the first file's seconds. It is negative if the second file started earlier.
        cues: the inputs of the logistic model, which MATCH_WEIGHTS lists for each kind.
        middle: of the overlap, in the first file's seconds.
        drift: the second file holds `1 + drift` seconds for each of the first's.
        drift_error: the drift's standard error; infinite if it was not measured.
        lag_error: the lag's standard error, in seconds.
        opinion: log-odds that a user's own scorer adds.
        overlap: the `OverlapCues`, for a link of sound that was followed along its overlap.
        gaps: in either file. `lag` holds around `middle`, and steps at these.
        spans: the start and stop of the overlap in each of the two files, if it was followed.
    """

    kind: str
    first: int
    second: int
    lag: float
    cues: tuple[float, float, float, float]
    middle: float = 0.0
    drift: float = 0.0
    drift_error: float = np.inf
    lag_error: float = 0.0005
    opinion: float = 0.0
    overlap: tuple[float, ...] = ()
    gaps: tuple[Gap, ...] = ()
    spans: tuple[tuple[float, float], ...] = ()

    @property
    def middle_in_second(self) -> float:
        """The middle of the overlap, in the second file's seconds."""
        return (self.middle - self.lag) * (1 + self.drift)

    def match_odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the two files hold the same sound, motion or view at this lag.

        `weights` is shaped like MATCH_WEIGHTS, here and below.
        """
        kind_weights = weights[KINDS.index(self.kind)].tolist()
        return min(SURE, _log_odds(kind_weights, self.cues)) + self.opinion

    def odds(self, weights: np.ndarray) -> float:
        """Return the log-odds that the match is real and simultaneous."""
        match = self.match_odds(weights)
        if not self.overlap:
            return match
        # Both must hold, so the two probabilities are multiplied. The odds against are then the
        # sum of those against each, and of those against both.
        moment = self._moment_odds()
        return -float(np.logaddexp.reduce([-match, -moment, -match - moment]))

    def solver_weight(self, weights: np.ndarray) -> float:
        """Return the link's weight in the solver.

        It is more generous than `odds`: a sure match passes MIN_MERIT, and so is used, as soon as
        it is likelier one moment than a repeat.
        """
        if not self.overlap:
            return self.odds(weights)
        moment = self._moment_odds()
        if moment < MIN_MOMENT:
            return self.odds(weights)
        return min(self.match_odds(weights), moment + MIN_MERIT)

    def _moment_odds(self) -> float:
        """Return the log-odds that the overlap is one moment, by the model that favours it more."""
        return max(_log_odds(OVERLAP_WEIGHTS, self.overlap), _log_odds(BEEP_WEIGHTS, self.overlap))


def _log_odds(coefficients: Sequence[float], cues: Sequence[float]) -> float:
    """Apply a logistic model, whose coefficients are an intercept and a slope for each cue."""
    intercept, *slopes = coefficients
    return intercept + sum(slope * float(cue) for slope, cue in zip(slopes, cues, strict=False))


def refuted(links: Sequence[Link]) -> set[Link]:
    """Return the links that have a gap where a surer link runs straight through.

    Such a link has strung repeats together. Give the surest links first.
    """
    false_links: set[Link] = set()
    for rank, link in enumerate(links):
        for gap in link.gaps:
            witnesses = (surer for surer in links[:rank] if _runs_through(surer, gap))
            if any(witness not in false_links for witness in witnesses):
                false_links.add(link)
                break
    return false_links


def _runs_through(link: Link, gap: Gap) -> bool:
    """Return whether the link holds on both sides of this gap's place, with no step there."""
    if not link.spans or gap.file not in (link.first, link.second):
        return False
    start, stop = link.spans[0] if gap.file == link.first else link.spans[1]
    if not start + _SAME_PLACE < gap.at < stop - _SAME_PLACE:
        return False
    return not any(_at_same_place(gap, other) for other in link.gaps)


def _at_same_place(gap: Gap, other: Gap) -> bool:
    return gap.file == other.file and abs(gap.at - other.at) <= _SAME_PLACE


def gaps_of(links: Iterable[Link]) -> dict[int, list[Gap]]:
    """Return each file's gaps, in order of time. A file without any is left out.

    Give the surest links first: where two see a gap in one place, the first counts.
    """
    gaps: dict[int, list[Gap]] = defaultdict(list)
    for link in links:
        # Only earlier links' gaps count as known, since those of one link may lie close together.
        known = gaps[link.first] + gaps[link.second]
        for gap in link.gaps:
            if not any(_at_same_place(gap, other) for other in known):
                gaps[gap.file].append(gap)
    return {file: sorted(file_gaps) for file, file_gaps in gaps.items() if file_gaps}


def gapless(link: Link, gaps: Mapping[int, Sequence[Gap]]) -> Link:
    """Return the link as if both files had been filled with silence at their gaps.

    Its lag is then that between the two files' starts.
    """

    def lost_before(file: int, time: float) -> float:
        return sum(gap.seconds for gap in gaps.get(file, ()) if gap.at < time)

    lost_in_first = lost_before(link.first, link.middle)
    lost_in_second = lost_before(link.second, link.middle_in_second)
    lag = link.lag + lost_in_first - lost_in_second / (1 + link.drift)
    return replace(link, lag=lag, middle=link.middle + lost_in_first)


def described(gaps: Sequence[Gap]) -> list[str]:
    """Return each gap in words, such as "0.064 s at 12.5 s"."""
    return [f"{gap.seconds:.3f} s at {gap.at:.1f} s" for gap in gaps]
