"""Scores candidate lags in every window of an overlap.

A lag with its drift is a line of lag against time. The second recording is cut into windows of
about a second. For each line, a window is correlated by GCC-PHAT with its counterpart in the first
recording, and the spike on the line is the window's score. The strongest spike within reach is
noted too, since it shows where the lag has gone after a few dropped samples.

Lags are in samples, and windows are counted in the second recording: the one that starts at its
sample `s` lies at `s + lag` in the first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import Sound
from firstrun.sync.correlation import Arrays
from firstrun.sync.method import REACH
from firstrun.sync.refinement import Fit, cut, gcc_phat, spike_strengths, whitened

WINDOW_LENGTH = 8192 - REACH - 1  # Samples. With the reach, a window fills one FFT.
SAME_LAG = round(method.MIN_GAP * RATE)  # Samples. Lags that differ by no more count as one.

_WINDOWS_AT_ONCE = 512
_MEASURED_LENGTH = 7168  # The samples of a window that divide evenly into the blocks below.
_POWER_BLOCKS = 7
_LOUDNESS_BLOCKS = 14
# The best of many columns is high by chance, so this much is taken off it.
_NOISE_ON_LINE = 1.5  # For the 4 columns on the line.
_NOISE_NEARBY = 4  # For all columns within SAME_LAG of it.


@dataclass(frozen=True)
class Line:
    """A candidate lag, and what each window says about it.

    Attributes:
        lags: (windows,) the line's lag.
        scores: (windows,) the z-score at that lag, from 0 up; NaN outside the overlap.
        audible: (windows,) whether both recordings are loud enough to tell.
        spike_lags: (windows,) the lag of the strongest spike within reach, on the line or not.
        spike_scores: (windows,) that spike's z-score.
        loudness: (windows, 2, blocks), of the first recording and of the second.
    """

    fit: Fit
    lags: np.ndarray
    scores: np.ndarray
    audible: np.ndarray
    spike_lags: np.ndarray
    spike_scores: np.ndarray
    loudness: np.ndarray


def window_starts(first: Sound, second: Sound, fits: Sequence[Fit]) -> np.ndarray:
    """Return the starts of windows that cover the second recording, wherever a line may overlap."""
    lags = [fit.lag for fit in fits]
    start = max(0, round(-max(lags)))
    stop = min(len(second.samples()), round(len(first.samples()) - min(lags)))
    count = max(1, math.ceil((stop - start) / WINDOW_LENGTH))
    last_start = max(start, stop - WINDOW_LENGTH)
    return np.linspace(start, last_start, count).astype(int)


def score_lines(
    xp: Arrays, first: Sound, second: Sound, starts: np.ndarray, fits: Sequence[Fit]
) -> list[Line]:
    """Score each fit in the windows that begin at these samples of the second recording."""
    middles = starts + WINDOW_LENGTH / 2
    # A fit counts time in the first recording. The division converts from the second's time.
    lags = np.array([fit.lag_at(middles) / (1 - fit.slope) for fit in fits])  # (lines, windows)
    whole_lags = np.rint(lags).astype(int)
    starts_in_first = starts + whole_lags
    # A window is inside the overlap if three quarters of it lie in the first recording.
    last_start = len(first.samples()) - 3 * WINDOW_LENGTH / 4
    is_inside = (starts_in_first > -WINDOW_LENGTH / 4) & (starts_in_first < last_start)

    scores = np.full(lags.shape, np.nan)
    spike_lags = np.zeros(lags.shape)
    spike_scores = np.zeros(lags.shape)
    first_powers = np.zeros(lags.shape)
    second_powers = np.zeros(len(starts))
    loudness = np.zeros((*lags.shape, 2, _LOUDNESS_BLOCKS), np.float32)

    for batch in np.array_split(np.arange(len(starts)), len(starts) // _WINDOWS_AT_ONCE + 1):
        # The second recording's windows are the same for every line.
        second_windows = cut(second.samples(), starts[batch], WINDOW_LENGTH)
        second_phases = whitened(xp, second_windows)
        second_powers[batch] = _powers(second_windows)
        loudness[:, batch, 1] = _loudness(second_windows)

        for line in np.flatnonzero(is_inside[:, batch].any(axis=1)):
            rows = batch[is_inside[line, batch]]
            first_windows = cut(first.samples(), starts_in_first[line, rows], WINDOW_LENGTH)
            first_powers[line, rows] = _powers(first_windows)
            loudness[line, rows, 0] = _loudness(first_windows)

            rows_in_batch = xp.load(rows - batch[0])
            correlations = gcc_phat(xp, whitened(xp, first_windows), second_phases[rows_in_batch])
            spikes = spike_strengths(correlations)
            scores[line, rows] = _score_on_line(spikes)
            spike_lags[line, rows] = whole_lags[line, rows] + spikes.argmax(axis=1) - REACH + 0.5
            spike_scores[line, rows] = spikes.max(axis=1)

    return [
        Line(
            fit=fit,
            lags=lags[line],
            scores=scores[line],
            audible=_both_audible(first_powers[line], second_powers),
            spike_lags=spike_lags[line],
            spike_scores=spike_scores[line],
            loudness=loudness[line],
        )
        for line, fit in enumerate(fits)
    ]


def _score_on_line(spikes: np.ndarray) -> np.ndarray:
    """Return by how much each window's spike on the line, or close to it, stands above noise."""
    on_line = spikes[:, REACH - 2 : REACH + 2].max(axis=1) - _NOISE_ON_LINE
    nearby = spikes[:, REACH - SAME_LAG : REACH + SAME_LAG].max(axis=1) - _NOISE_NEARBY
    return np.maximum(on_line, nearby).clip(min=0)


def _block_energies(windows: np.ndarray, count: int) -> np.ndarray:
    """Return (windows, count): the sum of squares in each of so many blocks of a window."""
    blocks = windows[:, :_MEASURED_LENGTH].reshape(len(windows), count, -1)
    return np.einsum("wbs,wbs->wb", blocks, blocks)


def _powers(windows: np.ndarray) -> np.ndarray:
    """Return each window's median energy in short blocks, so a mostly silent one is silent."""
    energies = np.sort(_block_energies(windows, _POWER_BLOCKS), axis=1)
    return energies[:, _POWER_BLOCKS // 2]


def _loudness(windows: np.ndarray) -> np.ndarray:
    """Return the (windows, blocks) envelope of the amplitude."""
    return np.sqrt(_block_energies(windows, _LOUDNESS_BLOCKS))


def _both_audible(first_powers: np.ndarray, second_powers: np.ndarray) -> np.ndarray:
    """Return in which windows both recordings are audible, by their levels within the overlap."""
    second_in_overlap = second_powers * (first_powers > 0)
    return _audible(first_powers) & _audible(second_in_overlap)


def _audible(powers: np.ndarray) -> np.ndarray:
    """Return which windows are not much quieter than the usual one. Silence is not counted."""
    has_sound = powers > 0
    if not has_sound.any():
        return has_sound
    return powers > method.AUDIBLE_SHARE * np.median(powers[has_sound])
