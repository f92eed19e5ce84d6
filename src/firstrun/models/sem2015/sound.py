"""Links between recordings by their sound: a coarse search over all pairs, then a close look at the promising ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from firstrun.media.sound import RATE
from firstrun.models.sem2015.bands import FPS, HOP
from firstrun.models.sem2015.consensus import Groups
from firstrun.models.sem2015.correlation import CLEAR_Z, Arrays, Peak, peaks
from firstrun.models.sem2015.matching import SOUND, Link
from firstrun.models.sem2015.refinement import refine
from firstrun.terminal import progress

PIECE_SECONDS, LEAST_OVERLAP = 185, 1.2
LEAST_Z = 3.3
_HANDICAP = 40.0  # Log-odds that a rival loses for each unit of log merit behind the leader.
# These two keep the close looks in proportion to the files, not to the pairs.
ENOUGH_LINKS, MOST_FAILURES = 8, 8


@dataclass(frozen=True)
class Sound:
    """`samples` is called each time they are needed, so that an event's sound need not stay in memory."""

    samples: Callable[[], np.ndarray]
    series: np.ndarray


def _overlap(sounds: Sequence[Sound], peak: Peak) -> tuple[int, float]:
    """The frames that overlap around the peak, and their mean product."""
    first, second, lag = sounds[peak.first].series, sounds[peak.second].series, round(peak.lag)
    reach = round(PIECE_SECONDS * FPS / 2)
    start, stop = max(lag, 0, round(peak.at) - reach), min(len(first), lag + len(second), round(peak.at) + reach)
    products = [
        float(
            np.vdot(
                first[start + 1 : stop - 1].astype(np.float32),
                second[start + n - lag : stop - 2 + n - lag].astype(np.float32),
            )
        )
        for n in range(3)
    ]
    # The top of the parabola through three lags, so that falling between two frames costs a match nothing.
    before, top, after = products
    top += min((after - before) ** 2 / (8 * max(2 * top - before - after, 1e-6)), 0.2 * abs(top))
    return stop - start, top / max(stop - start - 2, 1)


def _ranked(sounds: Sequence[Sound], rivals: Sequence[Peak]) -> list[tuple[Peak, float]]:
    """Peaks with the log of their merit, best first.

    Looped music matches at every repeat, and the z-score then favours the longest overlap. But only the true lag
    matches what does not repeat, so it is the closeness of the match that tells, and the length hardly at all.
    """
    rivals = [peak for peak in rivals if peak.z > 0.35 * rivals[0].z]
    if rivals[0].z < CLEAR_Z:
        return [(peak, log(peak.z)) for peak in rivals]
    merits = [
        log(max(product, 1e-6)) + 0.1 * log(frames) for frames, product in (_overlap(sounds, peak) for peak in rivals)
    ]
    return sorted(zip(rivals, merits, strict=True), key=lambda pair: -pair[1])


def _link(xp: Arrays, sounds: Sequence[Sound], peak: Peak) -> Link:
    fit = refine(xp, sounds[peak.first].samples(), sounds[peak.second].samples(), peak.lag * HOP, peak.at * HOP)
    lag = (fit.lag - fit.slope * fit.middle) / (1 - fit.slope)
    cues = log(peak.z), log(min(max(fit.z, 1), 30)), fit.agreement, float(fit.slope_error < 1)
    error = 3e-4 * (30 / min(max(fit.z, 1), 30)) ** 1.5  # A faint match may have caught an echo.
    return Link(SOUND, peak.first, peak.second, lag / RATE, cues, fit.middle / RATE, -fit.slope, fit.slope_error, error)


def _links(xp: Arrays, sounds: Sequence[Sound], rivals: Sequence[Peak], weights: np.ndarray) -> list[Link]:
    """Rivals that hold up stay in, with a handicap, since other files or the clocks may speak for them."""
    links: list[Link] = []
    leader = None
    short = min(len(sounds[file].series) for file in (rivals[0].first, rivals[0].second)) < 10 * FPS
    for peak, merit in _ranked(sounds, rivals)[:3]:
        link = _link(xp, sounds, peak)
        if leader is None and link.odds(weights) > 0:
            leader = merit
        links.append(replace(link, opinion=0 if leader is None else -_HANDICAP * (leader - merit)))
        if leader is None and not short and peak.z < CLEAR_Z:
            break
    return links


def sound_links(
    xp: Arrays, sounds: Sequence[Sound], wanted: Callable[[int, int], bool], weights: np.ndarray
) -> list[Link]:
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
            links += (new := _links(xp, sounds, rivals, weights))
            if max(link.odds(weights) for link in new) > 0:
                groups.join(*pair)
                linked.update(pair)
            else:
                failed.update(pair)
    return links
