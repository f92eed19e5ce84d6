"""Describes a match by the cues that tell one moment from a repeat or a shared jingle.

A high correlation only shows that two recordings hold the same sound. They may still have been made
at different times. The cues measure the three ways in which that shows:

- A shared jingle agrees in only a part of the overlap, while one moment agrees throughout.
- Looped music matches at other lags about as well, and matches itself as well as it does the other
  recording. One moment also shares what does not repeat, and so beats both.
- Any beep matches any other, but at a wrong lag some beeps have no counterpart, and so the two
  recordings' loudness differs.

The logistic models OVERLAP_WEIGHTS and BEEP_WEIGHTS turn the cues into log-odds. A path gives each
window's line, or -1 for none. The strength of a path or a line is log(1 + its mean z-score).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from firstrun.sync import method
from firstrun.sync.bands import FPS, PEAK_SPACING, Sound
from firstrun.sync.correlation import Arrays, curve
from firstrun.sync.lines import Line, score_lines, window_starts
from firstrun.sync.method import HOP, REACH
from firstrun.sync.refinement import Fit


class OverlapCues(NamedTuple):
    """Each is about 0 for a poor overlap, and grows with a good one; `pauses` is the exception.

    Attributes:
        agreement: the share of audible windows that agree.
        lead: from -1 to 1, the path's strength against that of the best other line, wherever that
            one overlaps.
        unbeaten: the share of windows in which no other line is clearly stronger.
        length: the log of the number of windows that agree.
        pauses: the log of 1 + the number of gaps of a second or more.
        coverage: the share of the shorter recording that overlaps.
        margin: the path's strength, less that with which the two recordings repeat themselves.
        alike: minus the log of the share of loudness that the path leaves unexplained.
        alone: the log of what the best other line leaves unexplained, over that share.
    """

    agreement: float
    lead: float
    unbeaten: float
    length: float
    pauses: float
    coverage: float
    margin: float
    alike: float
    alone: float


class PairFacts(NamedTuple):
    """What the cues need to know of the two recordings, whatever the lag.

    Attributes:
        shorter_windows: the length of the shorter one, in windows.
        repeats: each one's `repetition`.
    """

    shorter_windows: float
    repeats: Sequence[float]


def overlap_cues(
    lines: Sequence[Line], path: np.ndarray, pauses: int, pair: PairFacts
) -> OverlapCues:
    """Measure a path through the lines. All cues are 0 if none of its windows is audible.

    Args:
        path: (windows,) indices into `lines`, or -1.
        pauses: the number of its gaps of a second or more.
    """
    scores = np.array([line.scores for line in lines])  # (lines, windows)
    audible = np.array([line.audible for line in lines])
    heard = np.flatnonzero((path >= 0) & audible[path, np.arange(len(path))])
    if not len(heard):
        return OverlapCues._make([0.0] * len(OverlapCues._fields))

    path_scores = scores[path[heard], heard]
    best_level = np.sort(path_scores)[-3:].mean()
    agrees = path_scores > method.AGREEING_SHARE * best_level
    strength = np.log1p(path_scores.mean())
    self_strength = np.log1p(pair.repeats).mean()

    rival_scores = _rival_scores(lines, path, heard)
    rival_means = [np.nanmean(row) for row in rival_scores if np.isfinite(row).sum() >= 2]
    rival_strength = np.log1p(max(rival_means, default=0))
    best_rival_scores = np.nan_to_num(rival_scores[:, heard]).max(axis=0)
    is_unbeaten = best_rival_scores < 1.1 * path_scores + 2  # A rival needs a tenth more, and 2.

    unexplained, rival_unexplained = _unexplained_by_path_and_rival(
        lines, path, rival_scores, min_windows=max(2, len(heard) / 2)
    )
    return OverlapCues(
        agreement=float(agrees.mean()),
        lead=float(np.tanh((strength - rival_strength) / method.CLEAR_LEAD)),
        unbeaten=float(np.mean(is_unbeaten)),
        length=float(np.log(np.clip(agrees.sum(), 1, method.SPARSE_WINDOWS / 2))),
        pauses=float(np.log1p(pauses)),
        coverage=min(float(np.sum(path >= 0) / pair.shorter_windows), 1.0),
        margin=float(np.clip(strength - self_strength, -2, 1)),
        alike=float(-np.log(unexplained)),
        alone=float(np.clip(np.log(rival_unexplained / unexplained), -1, 3)),
    )


def _rival_scores(lines: Sequence[Line], path: np.ndarray, heard: np.ndarray) -> np.ndarray:
    """Return the (lines, windows) scores, with NaN wherever a line is no rival of the path.

    `heard` has the windows in which the path is audible.
    """
    scores = np.array([np.where(line.audible, line.scores, np.nan) for line in lines])
    lags = np.array([line.lags for line in lines])
    # The path's own pieces, and their echoes, are no rivals.
    is_near_path = abs(lags[:, heard] - lags[path[heard], heard]) <= REACH
    scores[:, heard] = np.where(is_near_path, np.nan, scores[:, heard])
    return scores


def _unexplained_by_path_and_rival(
    lines: Sequence[Line], path: np.ndarray, rival_scores: np.ndarray, min_windows: float
) -> tuple[float, float]:
    """Return the share of the loudness that the path leaves unexplained, and the best rival's.

    A line counts only if it is a rival in `min_windows` windows. With none, the two are equal.
    """
    loudness = np.array([line.loudness for line in lines])
    on_path = np.flatnonzero(path >= 0)
    by_path = _unexplained(loudness[path[on_path], on_path])

    by_rivals = []
    for line, scores in zip(lines, rival_scores, strict=True):
        if np.isfinite(scores).sum() >= min_windows:
            in_overlap = np.isfinite(line.scores)
            by_rivals.append(_unexplained(line.loudness[in_overlap]))
    return by_path, min(by_rivals, default=by_path)


def _unexplained(loudness: np.ndarray) -> float:
    """Return 1 less the correlation of two recordings' (windows, 2, blocks) loudness."""
    first, second = loudness.swapaxes(0, 1).reshape(2, -1)
    first = first - first.mean()
    second = second - second.mean()
    correlation = first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12)
    return float(1 - correlation) + method.MIN_UNEXPLAINED


def repetition(xp: Arrays, sound: Sound) -> float:
    """Return the mean z-score of a recording against itself, at its best lag other than 0.

    It is about 0 unless the recording has loops.
    """
    lags, heights = curve(
        sound.series,
        sound.series,
        lag=0,
        at=len(sound.series) // 2,
        reach=round(method.PIECE_SECONDS * FPS),
    )
    # A repeat comes at least a second later, and lasts at least two.
    heights[(lags < FPS) | (lags > lags[-1] - 2 * FPS)] = 0
    tops = np.flatnonzero(heights == maximum_filter1d(heights, 2 * PEAK_SPACING + 1))
    highest_tops = tops[np.argsort(-heights[tops])[: method.PEAKS]]

    mean_scores = [0.0]
    for top in highest_tops:
        fit = Fit(lag=float(lags[top] * HOP), middle=0)
        starts = window_starts(sound, sound, [fit])
        stride = len(starts) // method.SELF_WINDOWS + 1
        [line] = score_lines(xp, sound, sound, starts[::stride], [fit])
        if line.audible.any():
            mean_scores.append(line.scores[line.audible].mean())
    return float(max(mean_scores))
