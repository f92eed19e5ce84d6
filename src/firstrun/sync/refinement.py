"""From a rough lag between two sounds to an exact one, with drift.

The coarse search is good to a frame or so, and knows nothing of drift. Here short windows along the
overlap are correlated by GCC-PHAT (Knapp and Carter 1976). It keeps only the phase of each
frequency, which leaves a sharp spike at the direct sound, even in a room with echoes. If the match
is real, the windows' spikes lie on a straight line of lag against time, whose slope is the drift.

1. Cut windows from both sounds, aligned by the best line so far, and correlate each pair.
2. Of all lines through two high spikes, choose the one that the windows support most. This is
   RANSAC with every pair tried, so windows whose highest spike is false do no harm.
3. Place each window's spike on that line between the samples, and fit by weighted least squares.
4. Repeat over a wider stretch. The line is found near the rough match first, and then followed
   outwards, since far away an unknown drift would have carried the spike out of reach.

Times and lags are in samples, and times count from the start of the first sound.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firstrun.media.sound import RATE
from firstrun.sync.correlation import Arrays, parabola_offset
from firstrun.sync.method import AGREEING_Z, FIRST_STRETCH_SECONDS, FIT_WINDOWS, MAX_DRIFT, REACH

_WIDENING = 5  # Each stretch is so many times as wide as the last.
_BAND_CORNERS = (40, 120, 3400, 3900)  # Hertz. The pass band is flat between the inner two.
_SIGMA_PER_MEDIAN_DEVIATION = 1.48  # For a normal distribution.
_SPIKES_PER_WINDOW = 3  # The highest ones, through which lines are drawn.
_SOFT_MAX_Z = 8  # In the choice of a line, a window's vote levels off at this z-score.
_MAX_WINDOW_Z = 40  # In a line's z-score, no window counts for more.
_MIN_WINDOWS_FOR_SLOPE = 4  # So many must agree, or no drift is fitted.
_MIN_SCATTER = 0.3  # Samples. No window's lag is taken to be more exact.


@dataclass(frozen=True)
class Fit:
    """A lag with drift: sample `t` of the first sound is sample `t - lag_at(t)` of the second.

    Attributes:
        lag: in samples, at the time `middle`.
        middle: the sample of the first sound at which the lag is best known.
        slope: the lag's growth for each sample of the first sound. It is minus the drift.
        slope_error: the slope's standard error; infinite if no slope was fitted.
        z: the z-score of the windows' spikes on the line, taken together.
        agreement: the share of windows that have a spike on the line.
    """

    lag: float
    middle: float
    slope: float = 0.0
    slope_error: float = np.inf
    z: float = 0.0
    agreement: float = 0.0

    def lag_at(self, times: np.ndarray) -> np.ndarray:
        """Return the lag at these samples of the first sound."""
        return self.lag + self.slope * (times - self.middle)


def refine(xp: Arrays, first: np.ndarray, second: np.ndarray, lag: float, at: float) -> Fit:
    """Refine a rough lag by GCC-PHAT, and measure the drift.

    Args:
        first: (samples,).
        second: (samples,).
        lag: the sample of the first sound at which the second starts, good to within REACH.
        at: the sample of the first sound around which that lag was seen.

    Returns:
        The best line. If the sounds hardly overlap it is the rough lag, with a z-score of 0.
    """
    rough = Fit(lag, middle=at)
    start = max(0, round(lag))
    stop = min(len(first), round(lag) + len(second))
    if stop - start < RATE // 4:
        return rough

    def fit_within(stretch: int, guess: Fit) -> Fit:
        stretch_start = max(start, round(at - stretch))
        stretch_stop = min(stop, round(at + stretch))
        return _fit_stretch(xp, first, second, guess, stretch_start, stretch_stop)

    stretch = FIRST_STRETCH_SECONDS * RATE
    best = fit_within(stretch, rough)
    while np.isfinite(best.slope_error) and (at - stretch > start or at + stretch < stop):
        stretch *= _WIDENING
        wider = fit_within(stretch, best)
        if wider.slope_error > best.slope_error or wider.z < best.z / 2:
            break  # The line does not hold so far out.
        best = wider
    return best


def _fit_stretch(
    xp: Arrays, first: np.ndarray, second: np.ndarray, guess: Fit, start: int, stop: int
) -> Fit:
    """Fit a line near the guess, on windows between two samples of the first sound."""
    if stop - start >= 6 * RATE:
        length = RATE * 7 // 8
    else:
        length = min(RATE // 2, stop - start)
    count = min(FIT_WINDOWS, (stop - start) // length)
    starts = np.linspace(start, stop - length, count).astype(int)
    times = starts + length / 2
    guessed_lags = np.rint(guess.lag_at(times)).astype(int)

    first_phases = whitened(xp, cut(first, starts, length))
    second_phases = whitened(xp, cut(second, starts - guessed_lags, length))
    spikes = gcc_phat(xp, first_phases, second_phases)  # (windows, columns)
    # Each window's noise is measured, on every fourth column.
    median_deviation = np.median(abs(spikes[:, ::4]), axis=1, keepdims=True)
    spikes /= _SIGMA_PER_MEDIAN_DEVIATION * median_deviation + 1e-9

    columns, polarity = _best_line(spikes, times, guessed_lags)
    spikes = spikes * polarity
    z = _combined_z(spikes[np.arange(count), columns])

    columns, fractions, heights = _nearest_tops(spikes, columns)
    lags = guessed_lags + columns - REACH + fractions
    return _regress(times, lags, heights, z)


def _best_line(
    spikes: np.ndarray, times: np.ndarray, guessed_lags: np.ndarray
) -> tuple[np.ndarray, float]:
    """Choose, among the lines that join two high spikes, the one with the largest sum.

    Args:
        spikes: (windows, columns) z-scores, from `gcc_phat`.
        times: (windows,) their middles.
        guessed_lags: (windows,) the lag of each window's central column.

    Returns:
        Each window's column on that line; and the sum's sign, which is -1 if one microphone has the
        opposite polarity.
    """
    tops = np.argpartition(-abs(spikes), _SPIKES_PER_WINDOW, axis=1)[:, :_SPIKES_PER_WINDOW]
    top_times = np.repeat(times, _SPIKES_PER_WINDOW)
    top_lags = (tops + guessed_lags[:, None]).ravel()  # Plus REACH, which cancels below.

    # A spike is paired with itself too, which gives the line without drift.
    earlier, later = np.triu_indices(len(top_lags))
    durations = np.maximum(top_times[later] - top_times[earlier], 1)
    slopes = (top_lags[later] - top_lags[earlier]) / durations
    is_possible = abs(slopes) <= MAX_DRIFT
    anchors = earlier[is_possible]
    elapsed = times - top_times[anchors, None]  # (lines, windows)
    lines = top_lags[anchors, None] + slopes[is_possible, None] * elapsed - guessed_lags
    columns = np.rint(lines).astype(int).clip(0, 2 * REACH)

    # Compressed, so that one loud coincidence cannot outweigh many quiet agreements.
    heights = spikes[np.arange(len(spikes)), columns]
    sums = (_SOFT_MAX_Z * np.tanh(heights / _SOFT_MAX_Z)).sum(axis=1)
    best = abs(sums).argmax()
    return columns[best], float(np.sign(sums[best]))


def _combined_z(heights: np.ndarray) -> float:
    """Join the windows' z-scores on a line into one, by Stouffer's method."""
    # Any one spike can be put on a line, so the highest proves nothing and is left out.
    others = np.sort(np.minimum(heights, _MAX_WINDOW_Z))[:-1]
    return float(others.sum() / np.sqrt(max(len(others), 1)))


def _nearest_tops(
    spikes: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the top of each window's spike, within one column of the given one.

    Returns:
        For each window: the top's column, the fraction of a column to add to it, and its height.
    """
    windows = np.arange(len(spikes))
    neighbours = np.arange(-1, 2)
    candidates = (columns[:, None] + neighbours).clip(1, 2 * REACH - 1)
    highest = spikes[windows[:, None], candidates].argmax(axis=1)
    top_columns = candidates[windows, highest]
    before, top, after = spikes[windows[:, None], top_columns[:, None] + neighbours].T
    return top_columns, parabola_offset(before, top, after), top


def _regress(times: np.ndarray, lags: np.ndarray, heights: np.ndarray, z: float) -> Fit:
    """Fit the windows' lags against their times by least squares. High spikes weigh more."""
    weights = heights.clip(0.1, 10) ** 2
    middle = np.average(times, weights=weights)
    lag = np.average(lags, weights=weights)

    # As for the z-score, the first window that agrees proves nothing.
    agreeing_count = (heights > AGREEING_Z).sum()
    agreement = max(0, int(agreeing_count) - 1) / max(1, len(times) - 1)
    if agreeing_count < _MIN_WINDOWS_FOR_SLOPE:
        return Fit(lag, middle, z=z, agreement=agreement)

    # The usual formulas, with the agreeing windows as the number of points.
    centred_times = times - middle
    centred_lags = lags - lag
    sum_of_squares = np.average(centred_times**2, weights=weights) * agreeing_count
    sum_of_products = np.average(centred_times * centred_lags, weights=weights) * agreeing_count
    slope = sum_of_products / sum_of_squares
    residuals = centred_lags - slope * centred_times
    scatter = np.sqrt(np.average(residuals**2, weights=weights))
    slope_error = max(scatter, _MIN_SCATTER) / np.sqrt(sum_of_squares)
    return Fit(lag, middle, slope, slope_error, z, agreement)


def cut(samples: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Return (starts, length) windows in float32, with zeros where they reach outside the sound."""
    if len(starts) and starts.min() >= 0 and starts.max() + length <= len(samples):
        return sliding_window_view(samples, length)[starts].astype(np.float32, copy=False)

    windows = np.zeros((len(starts), length), np.float32)
    for window, start in zip(windows, starts.tolist(), strict=True):
        part = samples[max(start, 0) : max(start + length, 0)]
        padding = max(-start, 0)
        window[padding : padding + len(part)] = part
    return windows


def whitened(xp: Arrays, windows: np.ndarray) -> Any:
    """Apply the phase transform: keep each spectrum's phase, and give it a fixed magnitude.

    Args:
        windows: (windows, samples).

    Returns:
        (windows, frequencies), complex, on the device.
    """
    taper, band_pass = _taper_and_band_pass(windows.shape[1])
    size = 2 * (len(band_pass) - 1)
    spectra = xp.rfft(xp.load(windows * taper), size)
    # Two spectra are multiplied later, so each gets the root of the filter.
    spectra *= xp.load(np.sqrt(band_pass)) / (abs(spectra) + 1e-12)
    return spectra


@cache
def _taper_and_band_pass(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a taper, and a band-pass whose output has a deviation of 1 for unrelated sounds."""
    positions = np.arange(length)
    distance_to_end = np.minimum(positions, positions[::-1])
    taper = np.minimum(1, distance_to_end / (length / 16))

    # The next power of two that leaves room for the lags, so that they do not wrap round.
    size = 1 << (length + REACH).bit_length()
    band_pass = np.interp(np.fft.rfftfreq(size, 1 / RATE), _BAND_CORNERS, [0, 1, 1, 0])
    gain = np.sqrt(size * length / (2 * band_pass @ band_pass))
    return taper.astype(np.float32), (band_pass * gain).astype(np.float32)


def gcc_phat(xp: Arrays, first: Any, second: Any) -> np.ndarray:
    """Correlate pairs of `whitened` windows.

    Returns:
        (windows, 2 * REACH + 1) z-scores. A spike in column `REACH + d` says that the lag is `d`
        samples more than the one at which the two windows were cut.
    """
    size = 2 * (first.shape[1] - 1)
    circular = xp.fetch(xp.irfft(first * second.conj(), size))
    return np.hstack([circular[:, -REACH:], circular[:, : REACH + 1]])


def spike_strengths(correlations: np.ndarray) -> np.ndarray:
    """Join every two neighbouring columns of `gcc_phat`, whatever their sign.

    A spike that falls between two samples then loses nothing. Column `c` of the result stands for a
    lag of `c - REACH + 0.5`.
    """
    squares = np.square(correlations)
    return np.sqrt(squares[:, :-1] + squares[:, 1:])
