"""What the coarse search correlates: how each band of a sound rises and falls.

Two microphones hear one event at different levels and through different rooms, so their waveforms
hardly correlate. They do share the moments at which each band gets louder or softer. The steps:

1. Take a spectrogram, and sum its power into BANDS bands on a mel-like scale.
2. Take the log, which turns a microphone's gain and colour into a constant for each band.
3. Subtract a short moving mean, which removes that constant and leaves the quick changes.
4. Divide by a longer moving deviation, so that loud and quiet passages count alike.

The result has FPS frames a second, so it is also much cheaper to correlate than the samples.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from firstrun.media.sound import RATE
from firstrun.sync.method import BANDS, HOP, WINDOW

FPS = RATE / HOP
PEAK_SPACING = 8  # Frames. Peaks of a correlation that are no farther apart are one peak.

_LOWEST_HERTZ = 100
_HIGHEST_HERTZ = 3800
_CORNER_HERTZ = 500  # The bands are about evenly spaced below it, and logarithmically above.
_SILENCE_MARGIN = 8  # Frames that are ignored on each side of digital silence.
_FRAMES_AT_ONCE = 4096


@dataclass(frozen=True)
class Sound:
    """A recording's sound.

    Attributes:
        samples: returns the mono samples, at RATE. It is called each time that they are needed, so
            that an event's sound need not stay in memory.
        series: (frames, bands), from `band_series`.
    """

    samples: Callable[[], np.ndarray]
    series: np.ndarray


def band_series(samples: np.ndarray) -> np.ndarray:
    """Return the rise and fall of each band.

    Args:
        samples: mono, at RATE.

    Returns:
        (frames, bands) in float16. Digital silence, or a very short sound, gives no frames.
    """
    no_frames = np.empty((0, BANDS), np.float16)
    if len(samples) < 4 * WINDOW:
        return no_frames
    energy = _band_energy(samples)
    if energy.max() < 1e-9:
        return no_frames

    log_energy = np.log(energy + 1e-6 * energy.mean())
    series = fluctuations(log_energy, near=6, far=60, floor=0.05)

    # The edge of digital silence is the same in any two files, so it must not count as a match.
    is_silent = energy.sum(axis=1) <= 1e-9 * energy.mean()
    series[maximum_filter1d(is_silent, 2 * _SILENCE_MARGIN + 1)] = 0

    # A clap moves all bands together. Half of what they share is taken out, so that it counts
    # about once.
    shared = series.mean(axis=1, keepdims=True)
    return (series - 0.5 * shared).astype(np.float16)


def _band_energy(samples: np.ndarray) -> np.ndarray:
    """Return the (frames, bands) power. It is computed in batches, which bounds the memory."""
    taper = np.hanning(WINDOW).astype(np.float32)
    batch_length = (_FRAMES_AT_ONCE - 1) * HOP + WINDOW
    energies = []
    for start in range(0, len(samples) - WINDOW + 1, _FRAMES_AT_ONCE * HOP):
        batch = np.asarray(samples[start : start + batch_length], np.float32)
        frames = sliding_window_view(batch, WINDOW)[::HOP]
        spectra = scipy.fft.rfft(frames * taper)
        power = spectra.real**2 + spectra.imag**2
        energies.append(power @ _filter_bank())
    return np.concatenate(energies)


@cache
def _filter_bank() -> np.ndarray:
    """Return (frequencies, bands) triangular filters. Each peaks where its neighbours end."""
    edges = np.geomspace(_LOWEST_HERTZ + _CORNER_HERTZ, _HIGHEST_HERTZ + _CORNER_HERTZ, BANDS + 2)
    edges -= _CORNER_HERTZ
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return np.stack(triangles, axis=1).astype(np.float32)


def fluctuations(values: np.ndarray, near: int, far: int, floor: float) -> np.ndarray:
    """Return each value's difference from its local mean, in local standard deviations.

    Args:
        values: (frames, features).
        near: the mean is taken over so many frames to each side.
        far: the deviation is taken over so many frames to each side.
        floor: the lowest deviation, so that the noise of a steady signal is not magnified.

    Returns:
        (frames, features), clipped to 3 deviations.
    """
    change = values - moving_mean(values, near)
    variance = moving_mean(change**2, far).clip(min=0)
    return (change / np.sqrt(variance + floor**2)).clip(-3, 3)


def moving_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Return the moving mean along the first axis, over `reach` frames to each side."""
    return uniform_filter1d(values, 2 * reach + 1, axis=0, mode="mirror")
