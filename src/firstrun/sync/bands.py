"""What the coarse search correlates: how each band of a sound rises and falls, whatever its level or colour."""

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
_AT_ONCE = 4096


@dataclass(frozen=True)
class Sound:
    """A recording's band `series`. `samples` is called each time, so that an event's sound need not stay in memory."""

    samples: Callable[[], np.ndarray]
    series: np.ndarray


@cache
def _filters() -> np.ndarray:
    edges, hertz = (
        np.geomspace(100 + 500, 3800 + 500, BANDS + 2) - 500,
        np.fft.rfftfreq(WINDOW, 1 / RATE),
    )
    return np.stack(
        [np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(BANDS)], 1
    ).astype(np.float32)


def moving_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Return the moving mean along the first axis, over `reach` frames to each side."""
    return uniform_filter1d(values, 2 * reach + 1, axis=0, mode="mirror")


def fluctuations(values: np.ndarray, near: int, far: int, floor: float) -> np.ndarray:
    """Return each value less its `near` neighbours' mean, in units of the spread among the `far` ones."""
    change = values - moving_mean(values, near)
    return (change / np.sqrt(moving_mean(change**2, far).clip(min=0) + floor**2)).clip(-3, 3)


def band_series(samples: np.ndarray) -> np.ndarray:
    """Return the rise and fall of each band, as float16 (frames, bands). Digital silence gives no frames."""
    if len(samples) < 4 * WINDOW:
        return np.empty((0, BANDS), np.float16)
    taper, parts = np.hanning(WINDOW).astype(np.float32), []
    for start in range(0, len(samples) - WINDOW + 1, _AT_ONCE * HOP):
        some = np.asarray(samples[start : start + (_AT_ONCE - 1) * HOP + WINDOW], np.float32)
        spectra = scipy.fft.rfft(sliding_window_view(some, WINDOW)[::HOP] * taper)
        parts.append((spectra.real**2 + spectra.imag**2) @ _filters())
    energy = np.concatenate(parts)
    if energy.max() < 1e-9:
        return np.empty((0, BANDS), np.float16)
    series = fluctuations(np.log(energy + 1e-6 * energy.mean()), near=6, far=60, floor=0.05)
    # The edge of digital silence is the same in any two files, so it must not count as a match.
    series[maximum_filter1d(energy.sum(1) <= 1e-9 * energy.mean(), 17)] = 0
    # A clap moves all bands together; half of what they share is taken out, so that it counts about once.
    return (series - 0.5 * series.mean(1, keepdims=True)).astype(np.float16)
