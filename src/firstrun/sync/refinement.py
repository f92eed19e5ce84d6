"""From a rough lag between two sounds to an exact one, with drift.

Short windows along the overlap are correlated by GCC-PHAT, whose whitening leaves a spike at the direct sound. A real
match puts the spikes on a straight line, whose slope is the drift. The line is found near the rough match first, and
then followed outwards.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firstrun.media.sound import RATE
from firstrun.sync.correlation import Arrays
from firstrun.sync.method import AGREEING_Z, FIRST_STRETCH_SECONDS, FIT_WINDOWS, MAX_DRIFT, REACH


@dataclass(frozen=True)
class Fit:
    """A lag with drift: sample `t` of the first sound is sample `t - lag - slope * (t - middle)` of the second."""

    lag: float
    middle: float
    slope: float = 0.0
    slope_error: float = np.inf
    z: float = 0.0
    agreement: float = 0.0

    def lag_at(self, times: np.ndarray) -> np.ndarray:
        return self.lag + self.slope * (times - self.middle)


def cut(samples: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    if len(starts) and starts.min() >= 0 and starts.max() + length <= len(samples):
        return sliding_window_view(samples, length)[starts].astype(np.float32, copy=False)
    windows = np.zeros((len(starts), length), np.float32)
    for window, start in zip(windows, starts.tolist(), strict=True):
        part = samples[max(start, 0) : max(start + length, 0)]
        window[max(-start, 0) :][: len(part)] = part
    return windows


@cache
def _filters(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a taper, and a band-pass whose output has a deviation of 1 for unrelated sounds."""
    taper = np.minimum(1, np.minimum(np.arange(length), np.arange(length)[::-1]) / (length / 16))
    size = 1 << (length + REACH).bit_length()
    band = np.interp(np.fft.rfftfreq(size, 1 / RATE), [40, 120, 3400, 3900], [0, 1, 1, 0])
    return taper.astype(np.float32), (band * np.sqrt(size * length / (2 * band @ band))).astype(
        np.float32
    )


def whitened(xp: Arrays, windows: np.ndarray) -> Any:
    """Return the phase of each window's spectrum."""
    taper, band = _filters(windows.shape[1])
    spectra = xp.rfft(xp.load(windows * taper), 2 * (len(band) - 1))
    spectra *= xp.load(np.sqrt(band)) / (abs(spectra) + 1e-12)
    return spectra


def gcc_phat(xp: Arrays, first: Any, second: Any) -> np.ndarray:
    """Correlate pairs of `whitened` windows. Returns (windows, 2 * REACH + 1) z-scores around a lag of 0."""
    both = xp.fetch(xp.irfft(first * second.conj(), 2 * (first.shape[1] - 1)))
    return np.hstack([both[:, -REACH:], both[:, : REACH + 1]])


def _best_line(
    spikes: np.ndarray, times: np.ndarray, bases: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return each window's column on the line with the largest sum, and that sum's sign. Lines join top spikes."""
    count = len(spikes)
    tops = np.argpartition(-abs(spikes), 3, 1)[:, :3]
    where, lag = np.repeat(times, 3), (tops + bases[:, None]).ravel()
    a, b = np.triu_indices(len(lag))
    slopes = (lag[b] - lag[a]) / np.maximum(where[b] - where[a], 1)
    keep = abs(slopes) <= MAX_DRIFT
    lines = lag[a[keep], None] + slopes[keep, None] * (times - where[a[keep], None]) - bases
    columns = np.rint(lines).astype(int).clip(0, 2 * REACH)
    # Compressed, so that one loud coincidence cannot outweigh many quiet agreements.
    sums = (8 * np.tanh(spikes[np.arange(count), columns] / 8)).sum(1)
    return columns[abs(sums).argmax()], float(np.sign(sums[abs(sums).argmax()]))


def _fit(
    xp: Arrays, first: np.ndarray, second: np.ndarray, guess: Fit, start: int, stop: int
) -> Fit:
    length = RATE * 7 // 8 if stop - start >= 6 * RATE else min(RATE // 2, stop - start)
    count = min(FIT_WINDOWS, (stop - start) // length)
    starts = np.linspace(start, stop - length, count).astype(int)
    times = starts + length / 2
    bases = np.rint(guess.lag_at(times)).astype(int)
    spikes = gcc_phat(
        xp,
        whitened(xp, cut(first, starts, length)),
        whitened(xp, cut(second, starts - bases, length)),
    )
    spikes /= 1.48 * np.median(abs(spikes[:, ::4]), 1, keepdims=True) + 1e-9
    columns, sign = _best_line(spikes, times, bases)
    spikes, rows = spikes * sign, np.arange(count)[:, None]
    # Any one spike can be put on a line, so the highest proves nothing and is left out.
    z = float(
        np.sort(np.minimum(spikes[rows[:, 0], columns], 40))[:-1].sum() / np.sqrt(max(count - 1, 1))
    )
    near = (columns[:, None] + np.arange(-1, 2)).clip(1, 2 * REACH - 1)
    columns = near[rows[:, 0], spikes[rows, near].argmax(1)]
    before, top, after = spikes[rows, columns[:, None] + np.arange(-1, 2)].T
    lags = (
        bases
        + columns
        - REACH
        + ((before - after) / np.minimum(2 * (before - 2 * top + after), -1e-6)).clip(-0.5, 0.5)
    )
    weights, agreeing = top.clip(0.1, 10) ** 2, top > AGREEING_Z
    middle, lag = np.average(times, weights=weights), np.average(lags, weights=weights)
    spread = np.average((times - middle) ** 2, weights=weights) * max(1, agreeing.sum())
    share = max(0, int(agreeing.sum()) - 1) / max(1, count - 1)
    if agreeing.sum() < 4:
        return Fit(lag, middle, z=z, agreement=share)
    slope = np.average((times - middle) * (lags - lag), weights=weights) * agreeing.sum() / spread
    scatter = np.sqrt(np.average((lags - lag - slope * (times - middle)) ** 2, weights=weights))
    return Fit(lag, middle, slope, max(scatter, 0.3) / np.sqrt(spread), z, share)


def refine(xp: Arrays, first: np.ndarray, second: np.ndarray, lag: float, at: float) -> Fit:
    """Refine a lag by GCC-PHAT.

    `lag` is where the second starts in the first, as seen around the first's sample `at`.
    """
    fit, stretch = Fit(lag, at), FIRST_STRETCH_SECONDS * RATE
    start, stop = max(0, round(lag)), min(len(first), round(lag) + len(second))
    if stop - start < RATE // 4:
        return fit
    best = _fit(
        xp, first, second, fit, max(start, round(at - stretch)), min(stop, round(at + stretch))
    )
    while np.isfinite(best.slope_error) and (at - stretch > start or at + stretch < stop):
        stretch *= 5
        wider = _fit(
            xp, first, second, best, max(start, round(at - stretch)), min(stop, round(at + stretch))
        )
        if wider.slope_error > best.slope_error or wider.z < best.z / 2:
            break
        best = wider
    return best
