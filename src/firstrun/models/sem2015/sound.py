"""Links between recordings by their sound: a coarse search over all pairs, then a close look at the promising ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from firstrun.media.sound import RATE
from firstrun.models.sem2015.bands import FPS, HOP
from firstrun.models.sem2015.consensus import Groups
from firstrun.models.sem2015.correlation import Arrays, Peak, peaks
from firstrun.models.sem2015.matching import SOUND, Link
from firstrun.models.sem2015.refinement import refine
from firstrun.terminal import progress

PIECE_SECONDS, LEAST_OVERLAP, LEAST_Z = 185, 1.2, 3.3
# These two keep the close looks in proportion to the files, not to the pairs.
ENOUGH_LINKS, MOST_FAILURES = 8, 16


@dataclass(frozen=True)
class Sound:
    """`samples` is called each time they are needed, so that an event's sound need not stay in memory."""

    samples: Callable[[], np.ndarray]
    series: np.ndarray


def _links(xp: Arrays, sounds: Sequence[Sound], rivals: Sequence[Peak]) -> list[Link]:
    """Repetitive music gives a pair several peaks. Each is judged against the strongest of the others."""
    rivals = [peak for peak in rivals if peak.z > 0.6 * rivals[0].z]
    first, second = sounds[rivals[0].first].samples(), sounds[rivals[0].second].samples()
    fits = [refine(xp, first, second, peak.lag * HOP, peak.at * HOP) for peak in rivals]
    strengths = [peak.z * max(fit.z, 1) for peak, fit in zip(rivals, fits, strict=True)]
    links = []
    for n, (peak, fit) in enumerate(zip(rivals, fits, strict=True)):
        lead = log(strengths[n] / max([*strengths[:n], *strengths[n + 1 :], strengths[n] / 1.5]))
        # A rival that is as clear as the best is still the wrong one, so clarity stops counting for the losers.
        cues = log(peak.z), log(min(max(fit.z, 1), 30 if lead >= 0 else 8)), fit.agreement, lead
        lag = (fit.lag - fit.slope * fit.middle) / (1 - fit.slope)
        links.append(Link(SOUND, peak.first, peak.second, lag / RATE, cues, fit.middle / RATE, -fit.slope, fit.slope_error))
    return links


def sound_links(xp: Arrays, sounds: Sequence[Sound], wanted: Callable[[int, int], bool], weights: np.ndarray) -> list[Link]:
    """Every match that was looked at closely, unlikely ones too."""
    series = [sound.series for sound in sounds]
    found = peaks(xp, series, wanted, round(PIECE_SECONDS * FPS), round(LEAST_OVERLAP * FPS), 8, LEAST_Z)
    links, groups, linked, failed = [], Groups(len(sounds)), Counter[int](), Counter[int]()
    with progress("Refining matches", len(found)) as advance:
        for pair, rivals in sorted(found.items(), key=lambda entry: -entry[1][0].z):
            advance(1)
            settled = groups.together(*pair) and min(linked[n] for n in pair) >= ENOUGH_LINKS
            if settled or min(failed[n] for n in pair) >= MOST_FAILURES:
                continue
            links += (new := _links(xp, sounds, rivals))
            if max(link.odds(weights) for link in new) > 0:
                groups.join(*pair)
                linked.update(pair)
            else:
                failed.update(pair)
    return links
