"""Links between recordings by their sound.

A cheap search covers all pairs of files, and the costly steps are spent on the promising ones:

1. Correlate the band series of every pair, for rough lags (`correlation`).
2. Take the pairs in the order of their best peaks. Skip one whose files are well connected already,
   or have both failed often.
3. Refine a few of the pair's peaks by GCC-PHAT (`refinement`).
4. Follow those that match along the whole overlap, for the gaps and the cues (`overlap`).
5. If the result is patchy or doubtful, look for lags that hold only briefly (`probing`), and follow
   again with those too.

A pair may give several links that contradict each other. The solver chooses among them, since it
also knows the other files. Peaks are in frames, fits in samples, and links in seconds.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from math import log

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from firstrun.cluster import cores
from firstrun.io.terminal import progress
from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import FPS, PEAK_SPACING, Sound
from firstrun.sync.correlation import NEARLY_CLEAR_Z, Arrays, Peak, peaks
from firstrun.sync.cues import repetition
from firstrun.sync.matching import SOUND, Gap, Link
from firstrun.sync.method import CLEAR_Z, HOP
from firstrun.sync.overlap import Overlap, follow
from firstrun.sync.probing import local_fits
from firstrun.sync.refinement import Fit, refine

_PAIRS_AT_ONCE = 16  # It is fixed, so that the result does not depend on the number of cores.
_SHORT_SECONDS = 10  # A shorter recording has a low z-score even at its true lag.
_MIN_SHARE_OF_BEST = 0.12  # A peak with less of the best one's z-score is no candidate.
_MAX_FINE_Z = 30  # A higher z-score from GCC-PHAT makes a link no surer.
_BEST_LAG_ERROR = 3e-4  # Seconds, at that z-score.
_MAX_CONVERTED_SECONDS = 300  # A longer recording is not held in memory as float32.


def sound_links(
    xp: Arrays, sounds: Sequence[Sound], wanted: Callable[[int, int], bool], weights: np.ndarray
) -> list[Link]:
    """Return every match that was looked at closely, unlikely ones too.

    Args:
        sounds: one for each file. The links name files by their indices here.
        wanted: tells from two indices, the lower first, whether to compare those files.
        weights: of the logistic model, shaped like MATCH_WEIGHTS.
    """
    peaks_by_pair = peaks(
        xp,
        [sound.series for sound in sounds],
        wanted,
        piece=round(method.PIECE_SECONDS * FPS),
        min_overlap=round(method.MIN_OVERLAP * FPS),
        apart=PEAK_SPACING,
        floor=method.MIN_Z,
    )
    pairs = sorted(peaks_by_pair, key=lambda pair: -peaks_by_pair[pair][0].z)

    @cache
    def repetition_of(file: int) -> float:
        return repetition(xp, sounds[file])

    def links_of(pair: tuple[int, int]) -> list[Link]:
        return _pair_links(xp, sounds, peaks_by_pair[pair], weights, repetition_of)

    links = []
    tally = _Tally(len(sounds))
    with progress("Refining matches", len(pairs)) as advance, ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            batch = pairs[start : start + _PAIRS_AT_ONCE]
            promising = [pair for pair in batch if tally.is_worth_a_look(pair)]
            for pair, pair_links in zip(promising, pool.map(links_of, promising), strict=True):
                links += pair_links
                merit = max(link.solver_weight(weights) for link in pair_links)
                tally.record(pair, is_linked=merit > method.MIN_MERIT)
            advance(len(batch))
    return links


class _Tally:
    """Counts each file's links and failures, so that not every pair needs to be refined."""

    def __init__(self, file_count: int) -> None:
        self.groups = DisjointSet(range(file_count))
        self.links = Counter[int]()
        self.failures = Counter[int]()

    def record(self, pair: tuple[int, int], is_linked: bool) -> None:
        if is_linked:
            self.groups.merge(*pair)
            self.links.update(pair)
        else:
            self.failures.update(pair)

    def is_worth_a_look(self, pair: tuple[int, int]) -> bool:
        have_enough = all(self.links[file] >= method.ENOUGH_LINKS for file in pair)
        if have_enough and self.groups.connected(*pair):
            return False
        return any(self.failures[file] < method.MAX_FAILURES for file in pair)


def _pair_links(
    xp: Arrays,
    sounds: Sequence[Sound],
    pair_peaks: Sequence[Peak],
    weights: np.ndarray,
    repetition_of: Callable[[int], float],
) -> list[Link]:
    """Return a link for every candidate lag of one pair; those that did not match come last."""
    best_peak = pair_peaks[0]
    first = sounds[best_peak.first]
    second = sounds[best_peak.second]
    if best_peak.z >= CLEAR_Z:
        first = _in_memory(first)
        second = _in_memory(second)

    peaks_by_fit: dict[Fit, Peak] = {}
    unlikely_links = []
    for peak in _candidates(sounds, pair_peaks):
        fit = refine(xp, first.samples(), second.samples(), lag=peak.lag * HOP, at=peak.at * HOP)
        link = _link_of_fit(peak, fit)
        if link.match_odds(weights) <= 0:
            unlikely_links.append(link)
        elif all(_lags_differ(fit, other) for other in peaks_by_fit):
            peaks_by_fit[fit] = peak
    if not peaks_by_fit:
        return unlikely_links

    repeats = [repetition_of(best_peak.first), repetition_of(best_peak.second)]
    overlaps = _follow_and_probe(
        xp, _in_memory(first), _in_memory(second), peaks_by_fit, repeats, weights
    )
    followed_links = [_link_of_overlap(peaks_by_fit, overlap) for overlap in overlaps]
    return followed_links + unlikely_links


def _candidates(sounds: Sequence[Sound], pair_peaks: Sequence[Peak]) -> list[Peak]:
    """Choose which of a pair's peaks to refine. They come with the highest first."""
    best = pair_peaks[0]
    if best.z < CLEAR_Z:
        shorter_frames = min(len(sounds[best.first].series), len(sounds[best.second].series))
        # A row of beeps is so sparse that even its true lag has a low z-score, with its repeats
        # close behind.
        if shorter_frames < _SHORT_SECONDS * FPS or best.z > NEARLY_CLEAR_Z:
            return list(pair_peaks[:3])
        return [best]

    # Looped music matches at every repeat, and the z-score then favours the longest overlap, not
    # the true one. So the peaks that match most closely and the highest ones are taken in turn.
    min_z = max(_MIN_SHARE_OF_BEST * best.z, NEARLY_CLEAR_Z)
    by_height = [peak for peak in pair_peaks if peak.z > min_z]
    by_closeness = sorted(by_height, key=lambda peak: -_closeness(sounds, peak))
    candidates = []
    for closest, highest in zip(by_closeness, by_height, strict=True):
        for peak in (closest, highest):
            if peak not in candidates:
                candidates.append(peak)
    return candidates[: method.MAX_RIVALS]


def _closeness(sounds: Sequence[Sound], peak: Peak) -> float:
    """Return how alike the two series are around the peak, nearly whatever the overlap's length.

    Dividing the z-score by the square root of the length would give their mean product. A power of
    0.4 leaves a little credit for a long overlap.
    """
    first_length = len(sounds[peak.first].series)
    second_length = len(sounds[peak.second].series)
    lag = round(peak.lag)
    reach = round(method.PIECE_SECONDS * FPS / 2)
    start = max(lag, 0, round(peak.at) - reach)
    stop = min(first_length, lag + second_length, round(peak.at) + reach)
    return peak.z / max(stop - start, 1) ** 0.4


def _in_memory(sound: Sound) -> Sound:
    """Hold on to the samples; in float32 if they are few, as converting each window is slow."""
    samples = np.asarray(sound.samples())
    if len(samples) < _MAX_CONVERTED_SECONDS * RATE:
        samples = samples.astype(np.float32, copy=False)
    return replace(sound, samples=samples.view)  # Calling `view` gives the array, with no copy.


def _lags_differ(fit: Fit, other: Fit) -> bool:
    """Return whether two lines are more than the shortest gap apart, at the first one's middle."""
    difference = fit.lag - other.lag_at(np.array(fit.middle))
    return bool(abs(difference) > method.MIN_GAP * RATE)


def _follow_and_probe(
    xp: Arrays,
    first: Sound,
    second: Sound,
    peaks_by_fit: dict[Fit, Peak],
    repeats: Sequence[float],
    weights: np.ndarray,
) -> list[Overlap]:
    """Follow the fits along the overlap; and again with more lags, if that leaves doubt."""
    overlaps = follow(xp, first, second, list(peaks_by_fit), repeats)
    best = overlaps[0]
    fits = sorted(peaks_by_fit, key=lambda fit: abs(fit.lag - best.fit.lag))

    if not best.is_patchy:
        is_doubtful = _link_of_overlap(peaks_by_fit, best).odds(weights) < method.SURE_MOMENT
        if not is_doubtful or not local_fits(xp, first, second, fits, method.FEW_PROBES):
            return overlaps

    new_fits = local_fits(xp, first, second, fits, method.MAX_PROBES)
    if not new_fits:
        return overlaps
    return follow(xp, first, second, fits + new_fits, repeats)


def _link_of_fit(peak: Peak, fit: Fit) -> Link:
    """Make a link, in seconds, from a coarse peak and its refinement."""
    # The second recording starts at the sample t of the first where t = lag_at(t).
    lag_at_start = (fit.lag - fit.slope * fit.middle) / (1 - fit.slope)
    fine_z = min(max(fit.z, 1), _MAX_FINE_Z)
    has_drift = fit.slope_error < 1
    return Link(
        kind=SOUND,
        first=peak.first,
        second=peak.second,
        lag=lag_at_start / RATE,
        cues=(log(peak.z), log(fine_z), fit.agreement, float(has_drift)),
        middle=fit.middle / RATE,
        drift=-fit.slope,
        drift_error=fit.slope_error,
        # A faint match may have caught an echo.
        lag_error=_BEST_LAG_ERROR * (_MAX_FINE_Z / fine_z) ** 1.5,
    )


def _link_of_overlap(peaks_by_fit: dict[Fit, Peak], overlap: Overlap) -> Link:
    """Make a link with gaps. Its coarse z-score is that of the peak with the nearest lag."""
    nearest_fit = min(peaks_by_fit, key=lambda fit: abs(fit.lag - overlap.fit.lag))
    link = _link_of_fit(peaks_by_fit[nearest_fit], overlap.fit)
    gaps = []
    for step in overlap.steps:
        if step.samples > 0:
            gaps.append(Gap(link.second, at=step.in_second / RATE, seconds=step.samples / RATE))
        else:
            gaps.append(Gap(link.first, at=step.in_first / RATE, seconds=-step.samples / RATE))
    return replace(link, overlap=overlap.cues, gaps=tuple(gaps), spans=overlap.spans)
