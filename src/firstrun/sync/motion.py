"""Links between videos by when things move in them.

Two cameras that film one scene share few pixels, but things start and stop moving in both at the
same moments. That holds across framings, colours and frame rates.

1. Resample each video's tiny grey frames to FPS a second. A resampled frame is called a tick.
2. Reduce the change over the last STEP ticks to four numbers, and keep their quick fluctuations.
3. Cross-correlate those series, as for sound (`correlation`).
4. Make a link of each of a pair's best peaks. There is no refinement, and no drift is measured.

Peaks are in ticks, and links in seconds.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from math import log

import numpy as np

from firstrun.sync.bands import fluctuations
from firstrun.sync.correlation import Arrays, Peak, peaks
from firstrun.sync.matching import MOTION, Link

FPS = 20
FEATURES = 4
STEP = 4  # Frames are compared across a fifth of a second, whatever the frame rate.

_PIXEL_NOISE = 1.5  # Grey levels. A smaller change is not movement.
_FLOW_SCALE = 9  # The two features of flow are divided by this.
_MIN_Z = 2.0  # A lower peak is dropped.
_LINKS_PER_PAIR = 3
_PARTS = 6  # An overlap is cut into so many parts, to see whether it agrees throughout.
_AGREEING_COSINE = 0.2  # A part agrees if its cosine is higher.
_LAG_ERROR = 0.05  # Seconds: one tick.


def motion_series(frames: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Return how the movement in a video rises and falls.

    Args:
        frames: each frame's time in seconds, and its (height, width) grey pixels from 0 to 255.

    Returns:
        (ticks, FEATURES) in float16. A still picture, or less than a second, gives no ticks.
    """
    recent: deque[np.ndarray] = deque(maxlen=STEP + 1)
    rows = []
    for pixels in _resampled(frames):
        recent.append(pixels)
        rows.append(_movement(earlier=recent[0], pixels=pixels))
    values = np.array(rows, np.float32).reshape(-1, FEATURES)
    if len(values) < FPS or np.ptp(values, axis=0).max() < 0.01:
        return np.empty((0, FEATURES), np.float16)

    # The square root keeps one near object from drowning the rest.
    compressed = np.sign(values) * np.sqrt(abs(values))
    return fluctuations(compressed, near=12, far=100, floor=0.02).astype(np.float16)


def _resampled(frames: Iterable[tuple[float, np.ndarray]]) -> Iterable[np.ndarray]:
    """Yield a picture for each tick, interpolated linearly between the frames around it."""
    tick = 0
    previous_frame = None
    for time, raw_pixels in frames:
        pixels = raw_pixels.astype(np.float32)
        if previous_frame is None:
            previous_frame = (time - 1, pixels)  # Ticks before the first frame show that frame.
        previous_time, previous_pixels = previous_frame

        while tick <= time * FPS:
            share = np.clip((tick / FPS - previous_time) / (time - previous_time), 0, 1)
            yield previous_pixels + (pixels - previous_pixels) * np.float32(share)
            tick += 1
        previous_frame = (time, pixels)


def _movement(earlier: np.ndarray, pixels: np.ndarray) -> tuple[float, float, float, float]:
    """Return how much moves, how the brightness changes, and the net flow down and across."""
    change = pixels - earlier
    # What all pixels share is a change of light or exposure. A sample is enough to find it.
    shared_change = np.median(change[::4, ::4])
    moved = np.maximum(abs(change - shared_change) - _PIXEL_NOISE, 0)

    # As in optical flow, a picture that shifts along an axis changes in step with its gradient.
    gradient_down, gradient_across = np.gradient(pixels)
    flow_down = (change * gradient_down).mean() / _FLOW_SCALE
    flow_across = (change * gradient_across).mean() / _FLOW_SCALE
    return moved.mean(), change.mean(), flow_down, flow_across


def motion_links(
    xp: Arrays, series: Sequence[np.ndarray], wanted: Callable[[int, int], bool]
) -> list[Link]:
    """Return links for the best few lags of each pair of videos, unlikely ones too.

    Args:
        series: each file's `motion_series`; empty for one that is no video.
        wanted: tells from two indices, the lower first, whether to compare those files.
    """
    peaks_by_pair = peaks(
        xp, series, wanted, piece=600 * FPS, min_overlap=4 * FPS, apart=FPS, floor=_MIN_Z
    )
    links = []
    for pair_peaks in peaks_by_pair.values():
        for peak in pair_peaks[:_LINKS_PER_PAIR]:
            rival_z = max((other.z for other in pair_peaks if other is not peak), default=_MIN_Z)
            links.append(_link_of_peak(series, peak, rival_z))
    return links


def _link_of_peak(series: Sequence[np.ndarray], peak: Peak, rival_z: float) -> Link:
    """Make a link, with the cues that the overlap at this peak gives."""
    lag = round(peak.lag)
    start = max(lag, 0)
    stop = min(len(series[peak.first]), lag + len(series[peak.second]))
    first = series[peak.first][start:stop].astype(np.float32)
    second = series[peak.second][start - lag : stop - lag].astype(np.float32)

    parts = zip(np.array_split(first, _PARTS), np.array_split(second, _PARTS), strict=True)
    part_cosines = np.array([_cosine(first_part, second_part) for first_part, second_part in parts])
    agreement = float(np.mean(part_cosines > _AGREEING_COSINE))
    lead = peak.z / max(rival_z, peak.z / 2)  # At most 2.
    return Link(
        kind=MOTION,
        first=peak.first,
        second=peak.second,
        lag=peak.lag / FPS,
        cues=(log(peak.z), _cosine(first, second), agreement, log(lead)),
        middle=peak.at / FPS,
        lag_error=_LAG_ERROR,
    )


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))
