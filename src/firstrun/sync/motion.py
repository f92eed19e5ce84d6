"""Links between videos by when things move in them, which holds across framings, colours and frame rates."""

from collections.abc import Callable, Iterable, Sequence
from math import log

import numpy as np

from firstrun.sync.bands import fluctuations
from firstrun.sync.correlation import Arrays, Peak, peaks
from firstrun.sync.matching import MOTION, Link

FPS, FEATURES = 20, 4
STEP = 4  # Frames are compared across a fifth of a second, whatever the frame rate.


def _resampled(frames: Iterable[tuple[float, np.ndarray]]) -> Iterable[np.ndarray]:
    tick, earlier = 0, None
    for time, pixels in frames:
        now = pixels.astype(np.float32)
        then, before = earlier or (time - 1, now)
        while tick <= time * FPS:
            yield before + (now - before) * np.float32(
                np.clip((tick / FPS - then) / (time - then), 0, 1)
            )
            tick += 1
        earlier = time, now


def motion_series(frames: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Return (ticks, features): how much moves, how the brightness changes, and the net flow across and down.

    Each goes through a square root, so that one near object does not drown the rest. A still picture gives no ticks.
    """
    recent: list[np.ndarray] = []
    rows = []
    for pixels in _resampled(frames):
        recent = [*recent[-STEP:], pixels]
        change = pixels - recent[0]
        moved = np.maximum(abs(change - np.median(change[::4, ::4])) - 1.5, 0)
        rows.append(
            (
                moved.mean(),
                change.mean(),
                *((change * slope).mean() / 9 for slope in np.gradient(pixels)),
            )
        )
    values = np.array(rows, np.float32).reshape(-1, FEATURES)
    if len(values) < FPS or np.ptp(values, axis=0).max() < 0.01:
        return np.empty((0, FEATURES), np.float16)
    return fluctuations(
        np.sign(values) * np.sqrt(abs(values)), near=12, far=100, floor=0.02
    ).astype(np.float16)


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6))


def _link(series: Sequence[np.ndarray], peak: Peak, rival: float) -> Link:
    lag = round(peak.lag)
    start, stop = max(lag, 0), min(len(series[peak.first]), lag + len(series[peak.second]))
    a = series[peak.first][start:stop].astype(np.float32)
    b = series[peak.second][start - lag : stop - lag].astype(np.float32)
    parts = [
        _cosine(*part) for part in zip(np.array_split(a, 6), np.array_split(b, 6), strict=True)
    ]
    cues = (
        log(peak.z),
        _cosine(a, b),
        float(np.mean(np.array(parts) > 0.2)),
        log(peak.z / max(rival, peak.z / 2)),
    )
    return Link(
        MOTION, peak.first, peak.second, peak.lag / FPS, cues, peak.at / FPS, lag_error=0.05
    )


def motion_links(
    xp: Arrays, series: Sequence[np.ndarray], wanted: Callable[[int, int], bool]
) -> list[Link]:
    by_pair = peaks(xp, series, wanted, piece=600 * FPS, least=4 * FPS, apart=FPS, floor=2.0)
    return [
        _link(series, peak, max((other.z for other in rivals if other is not peak), default=2.0))
        for rivals in by_pair.values()
        for peak in rivals[:3]
    ]
