"""Links between recordings by their sound: a coarse search over all pairs, then a close look at the promising ones."""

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
from firstrun.sync.bands import FPS, Sound
from firstrun.sync.correlation import Arrays, Peak, peaks
from firstrun.sync.matching import SOUND, Gap, Link
from firstrun.sync.method import CLEAR_Z, HOP
from firstrun.sync.overlap import Overlap, follow, repetition
from firstrun.sync.probing import local_fits
from firstrun.sync.refinement import Fit, refine

_PAIRS_AT_ONCE = 16


def _closeness(sounds: Sequence[Sound], peak: Peak) -> float:
    """Return the mean product of the two series around the peak, with a little credit for a long overlap."""
    first, second, lag = sounds[peak.first].series, sounds[peak.second].series, round(peak.lag)
    reach = round(method.PIECE_SECONDS * FPS / 2)
    start, stop = (
        max(lag, 0, round(peak.at) - reach),
        min(len(first), lag + len(second), round(peak.at) + reach),
    )
    return peak.z / max(stop - start, 1) ** 0.4


def _candidates(sounds: Sequence[Sound], rivals: Sequence[Peak]) -> list[Peak]:
    """Return the highest peaks and the closest, in turn.

    Looped music matches at every repeat, and the z-score then favours the longest overlap, not the true one.
    """
    if rivals[0].z < CLEAR_Z:
        short = (
            min(len(sounds[file].series) for file in (rivals[0].first, rivals[0].second)) < 10 * FPS
        )
        # A row of beeps is so sparse that even its true lag has a low z-score, with its repeats close behind.
        return list(rivals[: 3 if short or rivals[0].z > 0.6 * CLEAR_Z else 1])
    highest = [peak for peak in rivals if peak.z > max(0.12 * rivals[0].z, 0.6 * CLEAR_Z)]
    closest = sorted(highest, key=lambda peak: -_closeness(sounds, peak))
    return list(
        dict.fromkeys(peak for pair in zip(closest, highest, strict=True) for peak in pair)
    )[: method.MAX_RIVALS]


def _link(peak: Peak, fit: Fit) -> Link:
    lag = (fit.lag - fit.slope * fit.middle) / (1 - fit.slope)
    z = min(max(fit.z, 1), 30)
    cues = log(peak.z), log(z), fit.agreement, float(fit.slope_error < 1)
    error = 3e-4 * (30 / z) ** 1.5  # A faint match may have caught an echo.
    return Link(
        SOUND,
        peak.first,
        peak.second,
        lag / RATE,
        cues,
        fit.middle / RATE,
        -fit.slope,
        fit.slope_error,
        error,
    )


def _followed(peaks_by_fit: dict[Fit, Peak], overlap: Overlap) -> Link:
    nearest = min(peaks_by_fit, key=lambda fit: abs(fit.lag - overlap.fit.lag))
    link = _link(peaks_by_fit[nearest], overlap.fit)
    gaps = [
        Gap(link.second, step.in_second / RATE, step.samples / RATE)
        if step.samples > 0
        else Gap(link.first, step.in_first / RATE, -step.samples / RATE)
        for step in overlap.steps
    ]
    return replace(link, overlap=overlap.cues, gaps=tuple(gaps), spans=overlap.spans)


def _at_hand(sound: Sound) -> Sound:
    """Return a short recording in float32, since converting it window by window is slow."""
    samples = np.asarray(sound.samples())
    return replace(
        sound,
        samples=(
            samples.astype(np.float32, copy=False) if len(samples) < 300 * RATE else samples
        ).view,
    )


def _links(
    xp: Arrays,
    sounds: Sequence[Sound],
    rivals: Sequence[Peak],
    weights: np.ndarray,
    repeats: Callable[[int], float],
) -> list[Link]:
    """Return every candidate lag that holds up; the solver chooses among them."""
    first, second = sounds[rivals[0].first], sounds[rivals[0].second]
    if rivals[0].z >= CLEAR_Z:
        first, second = _at_hand(first), _at_hand(second)
    matching: dict[Fit, Peak] = {}
    failed = []
    for peak in _candidates(sounds, rivals):
        fit = refine(xp, first.samples(), second.samples(), peak.lag * HOP, peak.at * HOP)
        link = _link(peak, fit)
        if link.match_odds(weights) <= 0:
            failed.append(link)
        elif all(
            abs(fit.lag - other.lag_at(np.array(fit.middle))) > method.MIN_GAP * RATE
            for other in matching
        ):
            matching[fit] = peak
    if not matching:
        return failed
    first, second = _at_hand(first), _at_hand(second)
    both = [repeats(rivals[0].first), repeats(rivals[0].second)]
    overlaps = follow(xp, first, second, list(matching), both)
    fits = sorted(matching, key=lambda fit: abs(fit.lag - overlaps[0].fit.lag))
    doubtful = _followed(matching, overlaps[0]).odds(weights) < method.SURE_MOMENT
    patchy = overlaps[0].cues.agreement < 0.9 or bool(overlaps[0].steps)
    if patchy or (doubtful and local_fits(xp, first, second, fits, method.FEW_PROBES)):
        more = local_fits(xp, first, second, fits, method.MAX_PROBES)
        overlaps = follow(xp, first, second, [*fits, *more], both) if more else overlaps
    return [*(_followed(matching, overlap) for overlap in overlaps), *failed]


def sound_links(
    xp: Arrays, sounds: Sequence[Sound], wanted: Callable[[int, int], bool], weights: np.ndarray
) -> list[Link]:
    """Return every match that was looked at closely, unlikely ones too."""
    series = [sound.series for sound in sounds]
    by_pair = peaks(
        xp,
        series,
        wanted,
        round(method.PIECE_SECONDS * FPS),
        round(method.MIN_OVERLAP * FPS),
        8,
        method.MIN_Z,
    )
    links, groups, linked, failed = (
        [],
        DisjointSet(range(len(sounds))),
        Counter[int](),
        Counter[int](),
    )
    repeats = cache(lambda file: repetition(xp, sounds[file]))

    def worth_a_look(pair: tuple[int, int]) -> bool:
        settled = groups.connected(*pair) and min(linked[n] for n in pair) >= method.ENOUGH_LINKS
        return not settled and min(failed[n] for n in pair) < method.MAX_FAILURES

    pairs = sorted(by_pair, key=lambda pair: -by_pair[pair][0].z)
    with progress("Refining matches", len(pairs)) as advance, ThreadPoolExecutor(cores()) as pool:
        # Batches of a fixed size, so that the result does not depend on the number of cores.
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            batch = list(filter(worth_a_look, pairs[start : start + _PAIRS_AT_ONCE]))
            results = pool.map(
                lambda pair: _links(xp, sounds, by_pair[pair], weights, repeats), batch
            )
            for pair, new in zip(batch, results, strict=True):
                links += new
                if max(link.solver_weight(weights) for link in new) > method.MIN_MERIT:
                    groups.merge(*pair)
                    linked.update(pair)
                else:
                    failed.update(pair)
            advance(min(_PAIRS_AT_ONCE, len(pairs) - start))
    return links
