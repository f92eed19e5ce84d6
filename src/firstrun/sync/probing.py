"""Lags that hold for only a few seconds, such as those between two gaps.

Over the whole overlap such a lag loses to the repeats of looped music, so short stretches are searched by themselves.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy.ndimage import maximum_filter1d

from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import FPS, Sound
from firstrun.sync.correlation import Arrays
from firstrun.sync.method import HOP, REACH
from firstrun.sync.refinement import Fit, cut, gcc_phat, whitened

_FRAMES = round(method.PROBE_SECONDS * FPS)
_LENGTH = 16384 - REACH - 1


def _coarse_lags(first: np.ndarray, second: np.ndarray, frames: np.ndarray, lag: int) -> np.ndarray:
    """Return (probes, lags): where in the first series each probe of the second fits best, in frames."""
    reach = round(method.PIECE_SECONDS * FPS)
    start = max(0, frames[0] + lag - reach)
    stretch = first[start : max(frames[-1] + lag + reach, 2 * _FRAMES)].astype(np.float32)
    size = scipy.fft.next_fast_len(len(stretch) + _FRAMES, real=True)
    spectra = scipy.fft.rfft(stretch.T, size)
    lags = np.empty((len(frames), method.PROBE_LAGS), int)
    for row, frame in enumerate(frames):
        probe = scipy.fft.rfft(second[frame : frame + _FRAMES].T.astype(np.float32), size)
        sums = scipy.fft.irfft(np.einsum("bf,bf->f", spectra, probe.conj()), size)[: len(stretch)]
        sums[sums < maximum_filter1d(sums, 17)] = -np.inf
        lags[row] = start + np.argsort(-sums)[: method.PROBE_LAGS] - frame
    return lags


def local_fits(
    xp: Arrays, first: Sound, second: Sound, known: Sequence[Fit], probes: int
) -> list[Fit]:
    """Return the lines that beat all the known ones somewhere. They take the drift of the first known one."""
    leader, reach = known[0], round(method.PIECE_SECONDS * FPS / 2)
    centre = round((leader.middle - leader.lag) / HOP)
    start, stop = max(0, centre - reach), min(len(second.series), centre + reach)
    frames = np.arange(start, stop - _FRAMES + 1, max(_FRAMES, (stop - start) // probes))
    if not len(frames) or len(first.series) < 2 * _FRAMES:
        return []
    coarse = _coarse_lags(first.series, second.series, frames, round(leader.lag / HOP))
    fits = list(known)
    for frame, lags in zip(frames, coarse, strict=True):
        at = frame * HOP + (_FRAMES * HOP - _LENGTH) // 2
        lines = np.array([fit.lag_at(np.array(at + fit.lag)) for fit in fits])
        new = [lag for lag in lags * HOP if abs(lag - lines).min() > REACH / 2]
        tried = np.array(new + [lag for lag in lags * HOP if lag not in new])
        if not new:
            continue
        probe = whitened(xp, cut(second.samples(), np.array([at]), _LENGTH))
        spikes = gcc_phat(xp, whitened(xp, cut(first.samples(), at + tried, _LENGTH)), probe)
        spikes = np.sqrt(np.square(spikes[:, :-1]) + np.square(spikes[:, 1:]))
        best, column = np.unravel_index(spikes.argmax(), spikes.shape)
        lag = float(tried[best] + column - REACH + 0.5)
        if (
            spikes[best, column] > 1.5 * method.STEP_Z
            and abs(lag - lines).min() > method.MIN_GAP * RATE
        ):
            fits.append(replace(leader, lag=lag, middle=float(at + _LENGTH / 2 + lag)))
    return fits[len(known) :]
