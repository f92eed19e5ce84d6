"""Follows a match along its whole overlap: where it holds, where it steps, and whether another lag does as well.

Each candidate lag is a line through the two recordings. Every window of the second recording is scored on every line,
and the Viterbi algorithm finds the best path. A step from one line to another is a gap in one of the recordings. Music
that repeats also matches on several lines, but in the same windows, and a true overlap then beats them all.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import FPS, Sound
from firstrun.sync.correlation import Arrays, curve
from firstrun.sync.method import HOP, REACH
from firstrun.sync.refinement import Fit, cut, gcc_phat, whitened

_LENGTH = 8192 - REACH - 1  # With the reach, a window fills one FFT.
_NEAR = round(method.MIN_GAP * RATE)
_AT_ONCE, _BLOCKS = 512, 14


class OverlapCues(NamedTuple):
    """Each is about 0 for a poor overlap, and grows with a good one; `pauses` is the exception."""

    agreement: float  # The share of audible windows that agree.
    lead: float  # From -1 to 1: the path's strength against the best other line's, wherever that one overlaps.
    unbeaten: float  # The share of windows in which no other line is clearly stronger.
    length: float  # The log of the number of windows that agree.
    pauses: float  # The log of 1 + the number of gaps of a second or more.
    coverage: float  # The share of the shorter recording that overlaps.
    margin: float  # The log of the path's strength over that with which the two recordings repeat themselves.
    alike: float  # Minus the log of the share of loudness that the path leaves unexplained.
    alone: float  # The log of what the best other line leaves unexplained, over that.


class Step(NamedTuple):
    """The lag grows by `samples` at the first recording's sample `in_first`, which is the second's `in_second`."""

    in_first: float
    in_second: float
    samples: float


@dataclass(frozen=True)
class Overlap:
    """A match that was followed along its length. `fit` describes the longest piece."""

    fit: Fit
    steps: list[Step]
    cues: OverlapCues
    spans: tuple[tuple[float, float], ...] = ()  # The seconds of each recording that overlap.


@dataclass(frozen=True)
class _Line:
    """For each window: the lag, the z-score there (NaN outside the overlap), and the strongest spike within reach."""

    fit: Fit
    lags: np.ndarray
    scores: np.ndarray
    audible: np.ndarray
    spike_lags: np.ndarray
    spike_scores: np.ndarray
    loudness: np.ndarray  # (windows, 2, blocks), of the two recordings.


class _Pair(NamedTuple):
    """The length of the shorter recording, in windows; and each one's `repetition`."""

    shorter: float
    repeats: Sequence[float]


def _lags(fit: Fit, in_second: np.ndarray) -> np.ndarray:
    return fit.lag_at(in_second) / (1 - fit.slope)


def _audible(powers: np.ndarray) -> np.ndarray:
    heard = powers[powers > 0]
    return powers > method.AUDIBLE_SHARE * np.median(heard) if len(heard) else powers > 0


def _powers(windows: np.ndarray) -> np.ndarray:
    """Return each window's power as the median of short blocks, so that one which is mostly silence is silent."""
    blocks = windows[:, :7168].reshape(len(windows), 7, -1)
    return np.sort(np.einsum("wbs,wbs->wb", blocks, blocks))[:, 3]


def _loudness(windows: np.ndarray) -> np.ndarray:
    blocks = windows[:, :7168].reshape(len(windows), _BLOCKS, -1)
    return np.sqrt(np.einsum("wbs,wbs->wb", blocks, blocks))


def _unexplained(loudness: np.ndarray) -> float:
    """Return 1 less the correlation of two recordings' loudness.

    Any beep matches any other, but one that is missed shows here.
    """
    first, second = (own - own.mean() for own in loudness.swapaxes(0, 1).reshape(2, -1))
    return (
        float(1 - first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))
        + method.MIN_UNEXPLAINED
    )


def _lines(
    xp: Arrays, first: Sound, second: Sound, starts: np.ndarray, fits: Sequence[Fit]
) -> list[_Line]:
    lags = np.array([_lags(fit, starts + _LENGTH / 2) for fit in fits])
    whole = np.rint(lags).astype(int)
    inside = (starts + whole > -_LENGTH / 4) & (
        starts + whole < len(first.samples()) - 3 * _LENGTH / 4
    )
    scores, own_powers = np.full(lags.shape, np.nan), np.zeros(len(starts))
    spike_lags, spike_scores, powers = np.zeros((3, *lags.shape))
    loudness = np.zeros((*lags.shape, 2, _BLOCKS), np.float32)
    for block in np.array_split(np.arange(len(starts)), len(starts) // _AT_ONCE + 1):
        own = cut(second.samples(), starts[block], _LENGTH)
        own_powers[block], phases = _powers(own), whitened(xp, own)
        loudness[:, block, 1] = _loudness(own)
        for n in np.flatnonzero(inside[:, block].any(1)):
            rows = block[inside[n, block]]
            other = cut(first.samples(), starts[rows] + whole[n, rows], _LENGTH)
            squares = np.square(gcc_phat(xp, whitened(xp, other), phases[xp.load(rows - block[0])]))
            spikes = np.sqrt(
                squares[:, :-1] + squares[:, 1:]
            )  # A spike that falls between two samples loses nothing.
            on_line = spikes[:, REACH - 2 : REACH + 2].max(1) - 1.5
            nearby = (
                spikes[:, REACH - _NEAR : REACH + _NEAR].max(1) - 4
            )  # The best of many columns is high by chance.
            scores[n, rows], powers[n, rows] = (
                np.maximum(on_line, nearby).clip(min=0),
                _powers(other),
            )
            loudness[n, rows, 0] = _loudness(other)
            spike_lags[n, rows], spike_scores[n, rows] = (
                whole[n, rows] + spikes.argmax(1) - REACH + 0.5,
                spikes.max(1),
            )
    audible = [_audible(other) & _audible(own_powers * (other > 0)) for other in powers]
    return list(map(_Line, fits, lags, scores, audible, spike_lags, spike_scores, loudness))


def _step_from(line: _Line, lines: Sequence[_Line]) -> Fit | None:
    """Return a parallel line that two windows in a row show, where no known line does as well."""
    offsets = line.spike_lags - line.lags
    known = np.fmax.reduce([other.scores for other in lines])
    strong = (line.spike_scores > method.STEP_Z) & (line.spike_scores > 2 * known)
    strong &= np.all([abs(line.spike_lags - other.lags) > _NEAR for other in lines], 0)
    rows = np.flatnonzero(strong[:-1] & strong[1:] & (abs(np.diff(offsets)) < 3))
    if not len(rows):
        return None
    best = rows[line.spike_scores[rows].argmax()]
    return replace(line.fit, lag=line.fit.lag + offsets[best] * (1 - line.fit.slope))


def _viterbi(lines: Sequence[_Line], hop: float) -> np.ndarray:
    """Return each window's line, or -1 outside the overlap and where the first recording has a gap."""
    scores, lags = (
        np.array([line.scores for line in lines]).T,
        np.array([line.lags for line in lines]).T,
    )
    inside, audible = ~np.isnan(scores), np.array([line.audible for line in lines]).T
    best = np.nan_to_num(np.fmax.reduce(scores, 1))
    # Against each window's best line; and against the recording's level, so that noise does not pick a winner.
    scale = np.maximum(best, max(0.5 * np.quantile(best, 0.9), method.AGREEING_Z))[:, None]
    gains = np.where(inside, np.nan_to_num(scores / scale) ** 2 - 0.5 * audible, 0)
    count, each = len(scores), np.arange(len(lines))
    totals, origins = np.zeros((count + 1, len(lines))), np.zeros((count, len(lines), 2), int)
    for row in range(count):
        # When the lag falls, the first recording has paused, and these windows of the second have no counterpart.
        before = row - 1 - np.floor((lags[row, :, None] - lags[row]).clip(min=0) / hop).astype(int)
        possible = (before >= 0) & inside[before.clip(min=0), each[:, None]] & inside[row]
        cost = method.GAP_COST * (1 + (abs(lags[row, :, None] - lags[row]) > RATE))
        offers = np.where(possible, totals[before.clip(min=0) + 1, each[:, None]] - cost, -np.inf)
        offers[each, each] = totals[row]
        source = offers.argmax(0)
        totals[row + 1] = offers[source, each] + gains[row]
        origins[row] = np.column_stack([before[source, each], source])
    path, row, line = np.full(count, -1), count - 1, int(totals[-1].argmax())
    while row >= 0:
        path[row] = line if inside[row, line] else -1
        row, line = origins[row, line]
    return path


def _cues(lines: Sequence[_Line], path: np.ndarray, pauses: int, pair: _Pair) -> OverlapCues:
    scores, lags = (
        np.array([line.scores for line in lines]),
        np.array([line.lags for line in lines]),
    )
    audible = np.array([line.audible for line in lines])
    rows = np.flatnonzero((path >= 0) & audible[path, np.arange(len(path))])
    if not len(rows):
        return OverlapCues._make([0.0] * len(OverlapCues._fields))
    own = scores[path[rows], rows]
    agrees = own > method.AGREEING_SHARE * np.sort(own)[-3:].mean()
    others = np.where(audible & ~np.isnan(scores), scores, np.nan)
    # The path's own pieces, and their echoes, are no rivals.
    others[:, rows] = np.where(
        abs(lags[:, rows] - lags[path[rows], rows]) <= REACH, np.nan, others[:, rows]
    )
    rivals = [np.nanmean(other) for other in others if np.isfinite(other).sum() >= 2]
    strength = np.log1p(own.mean())
    loudness, on_path = np.array([line.loudness for line in lines]), np.flatnonzero(path >= 0)
    missed = _unexplained(loudness[path[on_path], on_path])
    wide = [
        n for n, other in enumerate(others) if np.isfinite(other).sum() >= max(2, len(rows) / 2)
    ]
    least_missed = min(
        (_unexplained(loudness[n, np.isfinite(scores[n])]) for n in wide), default=missed
    )
    return OverlapCues(
        agreement=float(agrees.mean()),
        lead=float(np.tanh((strength - np.log1p(max(rivals, default=0))) / method.CLEAR_LEAD)),
        unbeaten=float(np.mean(np.nan_to_num(others[:, rows]).max(0) < 1.1 * own + 2)),
        length=float(np.log(np.clip(agrees.sum(), 1, method.SPARSE_WINDOWS / 2))),
        pauses=float(np.log1p(pauses)),
        coverage=min(float(np.sum(path >= 0) / pair.shorter), 1.0),
        margin=float(np.clip(strength - np.log1p(pair.repeats).mean(), -2, 1)),
        alike=float(-np.log(missed)),
        alone=float(np.clip(np.log(least_missed / missed), -1, 3)),
    )


def _overlap(lines: Sequence[_Line], path: np.ndarray, starts: np.ndarray, pair: _Pair) -> Overlap:
    rows = np.flatnonzero(path >= 0)
    if not len(rows):
        return Overlap(lines[0].fit, [], _cues(lines, path, 0, pair))
    pieces = np.split(rows, np.flatnonzero(np.diff(path[rows])) + 1)
    steps = []
    for earlier, later in itertools.pairwise(pieces):
        old, new = lines[path[earlier[0]]], lines[path[later[0]]]
        at = starts[earlier[-1]] + _LENGTH
        steps.append(
            Step(
                *map(
                    float, (at + old.lags[earlier[-1]], at, new.lags[later[0]] - old.lags[later[0]])
                )
            )
        )
    longest = max(pieces, key=len)
    line, centre = lines[path[longest[0]]], longest[len(longest) // 2]
    middle = starts[centre] + _LENGTH / 2 + line.lags[centre]
    fit = (
        replace(line.fit, lag=float(line.lags[centre]), middle=float(middle)) if steps else line.fit
    )
    in_second = starts[rows[[0, -1]]] + [0, _LENGTH]
    in_first = in_second + [lines[path[row]].lags[row] for row in rows[[0, -1]]]
    cues = _cues(lines, path, sum(abs(step.samples) >= RATE for step in steps), pair)
    return Overlap(
        fit,
        steps,
        cues,
        tuple((start / RATE, stop / RATE) for start, stop in (in_first, in_second)),
    )


def _windows(first: Sound, second: Sound, fits: Sequence[Fit]) -> np.ndarray:
    """Return the windows' starts in the second recording, wherever some line may overlap."""
    start = max(0, round(-max(fit.lag for fit in fits)))
    stop = min(len(second.samples()), round(len(first.samples()) - min(fit.lag for fit in fits)))
    count = max(1, -(-(stop - start) // _LENGTH))
    return np.linspace(start, max(start, stop - _LENGTH), count).astype(int)


def _may_step(line: _Line, cues: OverlapCues) -> bool:
    """Return whether windows that are far apart leave room for a gap between them."""
    elsewhere = (
        line.audible & (line.spike_scores > method.STEP_Z) & (line.spike_scores > 3 * line.scores)
    )
    return cues.agreement < 0.9 or bool(
        (elsewhere & (abs(line.spike_lags - line.lags) > _NEAR)).any()
    )


def repetition(xp: Arrays, sound: Sound) -> float:
    """Return the mean z-score of a recording against itself at its best other lag; about 0 unless it has loops."""
    lags, heights = curve(
        sound.series, sound.series, 0, len(sound.series) // 2, round(method.PIECE_SECONDS * FPS)
    )
    heights[(lags < FPS) | (lags > lags[-1] - 2 * FPS)] = 0
    tops = np.flatnonzero(heights == maximum_filter1d(heights, 17))
    strengths = [0.0]
    for top in tops[np.argsort(-heights[tops])[: method.PEAKS]]:
        fit = Fit(float(lags[top] * HOP), 0)
        every = _windows(sound, sound, [fit])
        [line] = _lines(xp, sound, sound, every[:: len(every) // method.SELF_WINDOWS + 1], [fit])
        strengths += [line.scores[line.audible].mean()] if line.audible.any() else []
    return float(max(strengths))


def follow(
    xp: Arrays, first: Sound, second: Sound, fits: Sequence[Fit], repeats: Sequence[float]
) -> list[Overlap]:
    """Return the best path through these lines; and then each line that it does not use, by itself.

    `repeats` has each recording's `repetition`.
    """
    every = _windows(first, second, fits)
    shortest = min(len(_windows(first, second, [fit])) for fit in fits[:2])
    stride = max(1, round(shortest / method.SPARSE_WINDOWS))
    for starts in (np.unique(np.concatenate([every[::stride], every[:2], every[-2:]])), every):
        lines = _lines(xp, first, second, starts, fits)
        if len(starts) == len(every):
            for line in lines:  # The list grows, so a staircase is followed to its end.
                while len(lines) < method.MAX_LINES and (step := _step_from(line, lines)):
                    lines += _lines(xp, first, second, starts, [step])
        hop = (every[-1] - every[0] + _LENGTH) / len(starts)
        path, pair = (
            _viterbi(lines, hop),
            _Pair(min(len(first.samples()), len(second.samples())) / hop, repeats),
        )
        best = _overlap(lines, path, starts, pair)
        if len(starts) == len(every) or not (best.steps or _may_step(lines[path.max()], best.cues)):
            break
    unused = [n for n in range(len(fits)) if n not in path]
    return [
        best,
        *(
            _overlap(lines, np.where(np.isnan(lines[n].scores), -1, n), starts, pair)
            for n in unused
        ),
    ]
