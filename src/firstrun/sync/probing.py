"""Finds lags that hold for only a few seconds, such as those between two gaps.

Over the whole overlap such a lag loses to the repeats of looped music, so the coarse search misses
it. Here short stretches of the second recording, the probes, are searched for by themselves:

1. Spread the probes evenly around the place of the best known match.
2. Correlate each probe's band series with the first recording's, and take the best few lags.
3. If any of those is new, let GCC-PHAT choose among them all. The winner becomes a new line if its
   spike is strong, and if it is none of the known lines.

Lags are in frames in step 2, and in samples in step 3.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy.ndimage import maximum_filter1d

from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import FPS, PEAK_SPACING, Sound
from firstrun.sync.correlation import Arrays
from firstrun.sync.method import HOP, REACH
from firstrun.sync.refinement import Fit, cut, gcc_phat, spike_strengths, whitened

_PROBE_FRAMES = round(method.PROBE_SECONDS * FPS)
_WINDOW_LENGTH = 16384 - REACH - 1  # Samples, in a probe's middle. With the reach it fills one FFT.
_MIN_STRENGTH = 1.5 * method.STEP_Z


def local_fits(
    xp: Arrays, first: Sound, second: Sound, known: Sequence[Fit], probes: int
) -> list[Fit]:
    """Return new lines, each of which beats all the known ones somewhere.

    Args:
        known: the lines so far, with the best first. The new ones take its drift.
        probes: about how many places to try.
    """
    leader = known[0]
    probe_starts = _probe_starts(second, leader, probes)
    if not len(probe_starts) or len(first.series) < 2 * _PROBE_FRAMES:
        return []
    coarse_lags = _coarse_lags(first.series, second.series, probe_starts, round(leader.lag / HOP))

    fits = list(known)
    for frame, candidates in zip(probe_starts, coarse_lags * HOP, strict=True):
        start = frame * HOP + (_PROBE_FRAMES * HOP - _WINDOW_LENGTH) // 2
        known_lags = np.array([fit.lag_at(np.array(start + fit.lag)) for fit in fits])
        new_lags = [lag for lag in candidates if abs(lag - known_lags).min() > REACH / 2]
        if not new_lags:
            continue

        old_lags = [lag for lag in candidates if lag not in new_lags]
        lag, strength = _strongest_lag(xp, first, second, start, np.array(new_lags + old_lags))
        if strength > _MIN_STRENGTH and abs(lag - known_lags).min() > method.MIN_GAP * RATE:
            middle = float(start + _WINDOW_LENGTH / 2 + lag)
            fits.append(replace(leader, lag=lag, middle=middle))
    return fits[len(known) :]


def _probe_starts(second: Sound, leader: Fit, count: int) -> np.ndarray:
    """Return the probes' first frames in the second recording. They do not overlap each other."""
    centre = round((leader.middle - leader.lag) / HOP)
    reach = round(method.PIECE_SECONDS * FPS / 2)
    start = max(0, centre - reach)
    stop = min(len(second.series), centre + reach)
    step = max(_PROBE_FRAMES, (stop - start) // count)
    return np.arange(start, stop - _PROBE_FRAMES + 1, step)


def _coarse_lags(
    first: np.ndarray, second: np.ndarray, probe_starts: np.ndarray, expected_lag: int
) -> np.ndarray:
    """Return (probes, PROBE_LAGS): the lags at which each probe fits the first series best."""
    reach = round(method.PIECE_SECONDS * FPS)
    start = max(0, probe_starts[0] + expected_lag - reach)
    stop = max(probe_starts[-1] + expected_lag + reach, 2 * _PROBE_FRAMES)
    stretch = first[start:stop].astype(np.float32)
    size = scipy.fft.next_fast_len(len(stretch) + _PROBE_FRAMES, real=True)
    spectra = scipy.fft.rfft(stretch.T, size)  # (bands, frequencies)

    lags = np.empty((len(probe_starts), method.PROBE_LAGS), int)
    for row, frame in enumerate(probe_starts):
        probe = second[frame : frame + _PROBE_FRAMES].T.astype(np.float32)
        cross_spectrum = np.einsum("bf,bf->f", spectra, scipy.fft.rfft(probe, size).conj())
        sums = scipy.fft.irfft(cross_spectrum, size)[: len(stretch)]
        sums[sums < maximum_filter1d(sums, 2 * PEAK_SPACING + 1)] = -np.inf  # Only peaks remain.
        lags[row] = start + np.argsort(-sums)[: method.PROBE_LAGS] - frame
    return lags


def _strongest_lag(
    xp: Arrays, first: Sound, second: Sound, start: int, lags: np.ndarray
) -> tuple[float, float]:
    """Return the lag and the strength of the highest spike within reach of any of these lags.

    The window begins at the second recording's sample `start`.
    """
    probe = whitened(xp, cut(second.samples(), np.array([start]), _WINDOW_LENGTH))
    counterparts = whitened(xp, cut(first.samples(), start + lags, _WINDOW_LENGTH))
    strengths = spike_strengths(gcc_phat(xp, counterparts, probe))
    row, column = np.unravel_index(strengths.argmax(), strengths.shape)
    return float(lags[row] + column - REACH + 0.5), float(strengths[row, column])
