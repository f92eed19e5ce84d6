"""Follows a match along its whole overlap: where it holds, and where its lag steps.

One lag does not describe a recording that was paused, or that dropped samples: at each gap the lag
steps to a new value. Music that repeats also matches at several lags, but in the same windows, and
a true overlap then beats them all. So the task is to choose one lag for each window:

1. Each candidate lag is a line. Score every window of the second recording on every line (`lines`).
2. Where strong spikes lie beside all known lines, add a parallel line through them.
3. Find the best path through the lines with the Viterbi algorithm. A window earns what its line
   scores there, and a change of line has a price.
4. Read the steps off the path, and measure how convincing it is (`cues`).

To save time, steps 1, 3 and 4 are first tried on a few windows, which is enough if they all agree.

Times and lags are in samples. If the lag grows at a step, the second recording has the gap. If it
falls, the first has it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstrun.media.sound import RATE
from firstrun.sync import method
from firstrun.sync.bands import Sound
from firstrun.sync.correlation import Arrays
from firstrun.sync.cues import OverlapCues, PairFacts, overlap_cues
from firstrun.sync.lines import SAME_LAG, WINDOW_LENGTH, Line, score_lines, window_starts
from firstrun.sync.refinement import Fit

_FULL_AGREEMENT = 0.9  # A match agrees throughout if this share of its windows does.
_PAUSE = RATE  # Samples. A gap of a second is a pause, and a shorter one is dropped samples.
_SAME_OFFSET = 3  # Samples. Two windows show one new line if their spikes differ by less.
_AUDIBLE_COST = 0.5  # What an audible window costs on a line that it does not support.


class Step(NamedTuple):
    """A jump in the lag.

    Attributes:
        in_first: its place, as a sample of the first recording.
        in_second: the same place in the second.
        samples: by how much the lag grows; negative if it falls.
    """

    in_first: float
    in_second: float
    samples: float


@dataclass(frozen=True)
class Overlap:
    """A match that was followed along its length.

    Attributes:
        fit: the line of its longest piece.
        spans: the start and stop of the overlap in each of the two recordings, in seconds.
    """

    fit: Fit
    steps: list[Step]
    cues: OverlapCues
    spans: tuple[tuple[float, float], ...] = ()

    @property
    def is_patchy(self) -> bool:
        """Whether one line fails to explain it all: it has steps, or windows that disagree."""
        return bool(self.steps) or self.cues.agreement < _FULL_AGREEMENT


def follow(
    xp: Arrays, first: Sound, second: Sound, fits: Sequence[Fit], repeats: Sequence[float]
) -> list[Overlap]:
    """Find the best path through the candidate lags of two recordings.

    Args:
        fits: the candidates, with the likeliest first.
        repeats: each recording's `repetition`.

    Returns:
        The best path; and then each of the fits that it does not use, by itself.
    """
    all_starts = window_starts(first, second, fits)
    covered_length = all_starts[-1] - all_starts[0] + WINDOW_LENGTH
    shorter_length = min(len(first.samples()), len(second.samples()))

    for starts in (_sparse_starts(first, second, fits, all_starts), all_starts):
        is_complete = len(starts) == len(all_starts)
        lines = score_lines(xp, first, second, starts, fits)
        if is_complete:
            _add_stepped_lines(xp, first, second, starts, lines)

        hop = covered_length / len(starts)
        pair = PairFacts(shorter_windows=shorter_length / hop, repeats=repeats)
        path = _viterbi(lines, hop)
        best = _overlap_of(lines, path, starts, pair)
        if is_complete:
            break
        if not best.is_patchy and not _has_spike_elsewhere(lines[path.max()]):
            break  # Nothing suggests a gap between the sparse windows.

    overlaps = [best]
    for index in range(len(fits)):
        if index not in path:
            straight_path = np.where(np.isnan(lines[index].scores), -1, index)
            overlaps.append(_overlap_of(lines, straight_path, starts, pair))
    return overlaps


def _sparse_starts(
    first: Sound, second: Sound, fits: Sequence[Fit], all_starts: np.ndarray
) -> np.ndarray:
    """Thin the windows, so that the two likeliest fits keep about SPARSE_WINDOWS or more each.

    The two windows at each end always stay, so that a gap near an end is seen.
    """
    fewest_windows = min(len(window_starts(first, second, [fit])) for fit in fits[:2])
    stride = max(1, round(fewest_windows / method.SPARSE_WINDOWS))
    return np.unique(np.concatenate([all_starts[::stride], all_starts[:2], all_starts[-2:]]))


def _has_spike_elsewhere(line: Line) -> bool:
    """Return whether an audible window has a much stronger spike away from the line than on it."""
    is_strong = (line.spike_scores > method.STEP_Z) & (line.spike_scores > 3 * line.scores)
    is_elsewhere = abs(line.spike_lags - line.lags) > SAME_LAG
    return bool((line.audible & is_strong & is_elsewhere).any())


def _add_stepped_lines(
    xp: Arrays, first: Sound, second: Sound, starts: np.ndarray, lines: list[Line]
) -> None:
    """Append to `lines` those that dropped samples have put beside them."""
    for line in lines:  # The list grows, so a staircase is followed to its end.
        while len(lines) < method.MAX_LINES:
            fit = _parallel_fit(line, lines)
            if fit is None:
                break
            lines.extend(score_lines(xp, first, second, starts, [fit]))


def _parallel_fit(line: Line, known: Sequence[Line]) -> Fit | None:
    """Return a parallel line that two windows in a row show, where no known line does as well."""
    best_known = np.fmax.reduce([other.scores for other in known])
    is_strong = (line.spike_scores > method.STEP_Z) & (line.spike_scores > 2 * best_known)
    is_new = np.all([abs(line.spike_lags - other.lags) > SAME_LAG for other in known], axis=0)
    is_candidate = is_strong & is_new

    offsets = line.spike_lags - line.lags
    agrees_with_next = abs(np.diff(offsets)) < _SAME_OFFSET
    windows = np.flatnonzero(is_candidate[:-1] & is_candidate[1:] & agrees_with_next)
    if not len(windows):
        return None
    strongest = windows[line.spike_scores[windows].argmax()]
    return replace(line.fit, lag=line.fit.lag + offsets[strongest] * (1 - line.fit.slope))


def _viterbi(lines: Sequence[Line], hop: float) -> np.ndarray:
    """Find the path with the largest sum of gains, less the price of its gaps.

    Args:
        hop: the samples from one window to the next.

    Returns:
        (windows,) each window's line; or -1 outside the overlap, and where the first recording has
        a gap.
    """
    scores = np.array([line.scores for line in lines]).T  # (windows, lines)
    lags = np.array([line.lags for line in lines]).T
    audible = np.array([line.audible for line in lines]).T
    is_inside = ~np.isnan(scores)
    gains = _gains(scores, audible)

    window_count, line_count = scores.shape
    each_line = np.arange(line_count)
    # totals[w + 1, line] is the sum of the best path that is on this line at window w.
    totals = np.zeros((window_count + 1, line_count))
    previous_windows = np.zeros((window_count, line_count), int)
    previous_lines = np.zeros((window_count, line_count), int)

    for window in range(window_count):
        # The arrays of this loop are (from line, to line).
        falls = lags[window, :, None] - lags[window]
        # When the lag falls, the first recording has paused. So many windows of the second then
        # have no counterpart, and the path leaves its old line that much earlier.
        skipped = np.floor(falls.clip(min=0) / hop).astype(int)
        departures = window - 1 - skipped
        clipped = departures.clip(min=0)
        is_possible = (departures >= 0) & is_inside[clipped, each_line[:, None]] & is_inside[window]

        costs = np.where(abs(falls) > _PAUSE, 2 * method.GAP_COST, method.GAP_COST)
        offers = np.where(is_possible, totals[clipped + 1, each_line[:, None]] - costs, -np.inf)
        offers[each_line, each_line] = totals[window]  # Staying on a line is free.

        sources = offers.argmax(axis=0)
        totals[window + 1] = offers[sources, each_line] + gains[window]
        previous_windows[window] = departures[sources, each_line]
        previous_lines[window] = sources

    # Trace the best path back from its end.
    path = np.full(window_count, -1)
    window = window_count - 1
    line = int(totals[-1].argmax())
    while window >= 0:
        if is_inside[window, line]:
            path[window] = line
        earlier_window = previous_windows[window, line]
        line = previous_lines[window, line]
        window = earlier_window
    return path


def _gains(scores: np.ndarray, audible: np.ndarray) -> np.ndarray:
    """Return what a path earns in each of (windows, lines): at most 1, and 0 outside the overlap.

    An audible window earns from -0.5 to 0.5. A quiet one can only speak for a line.
    """
    best_scores = np.nan_to_num(np.fmax.reduce(scores, axis=1))
    # A score counts against its window's best line. It also counts against the recording's level,
    # so that noise does not pick a winner.
    level = max(0.5 * np.quantile(best_scores, 0.9), method.AGREEING_Z)
    relative_scores = np.nan_to_num(scores / np.maximum(best_scores, level)[:, None])
    return np.where(np.isnan(scores), 0, relative_scores**2 - _AUDIBLE_COST * audible)


def _overlap_of(
    lines: Sequence[Line], path: np.ndarray, starts: np.ndarray, pair: PairFacts
) -> Overlap:
    """Describe a path by its longest piece, its steps, its cues and its extent."""
    windows = np.flatnonzero(path >= 0)
    if not len(windows):
        return Overlap(lines[0].fit, steps=[], cues=overlap_cues(lines, path, 0, pair))

    # A piece is a run of windows on one line.
    pieces = np.split(windows, np.flatnonzero(np.diff(path[windows])) + 1)
    steps = []
    for earlier, later in itertools.pairwise(pieces):
        old_line = lines[path[earlier[0]]]
        new_line = lines[path[later[0]]]
        in_second = starts[earlier[-1]] + WINDOW_LENGTH
        in_first = in_second + old_line.lags[earlier[-1]]
        growth = new_line.lags[later[0]] - old_line.lags[later[0]]
        steps.append(Step(float(in_first), float(in_second), float(growth)))

    longest = max(pieces, key=len)
    line = lines[path[longest[0]]]
    fit = line.fit
    if steps:
        # The lag holds only within this piece, so the fit's middle must lie there.
        centre = longest[len(longest) // 2]
        middle = starts[centre] + WINDOW_LENGTH / 2 + line.lags[centre]
        fit = replace(fit, lag=float(line.lags[centre]), middle=float(middle))

    pauses = sum(abs(step.samples) >= _PAUSE for step in steps)
    cues = overlap_cues(lines, path, pauses, pair)
    return Overlap(fit, steps, cues, _spans(lines, path, starts))


def _spans(
    lines: Sequence[Line], path: np.ndarray, starts: np.ndarray
) -> tuple[tuple[float, float], ...]:
    """Return the start and stop of the path in the first recording and the second, in seconds."""
    first_window, last_window = np.flatnonzero(path >= 0)[[0, -1]]
    second_start = starts[first_window]
    second_stop = starts[last_window] + WINDOW_LENGTH
    first_start = second_start + lines[path[first_window]].lags[first_window]
    first_stop = second_stop + lines[path[last_window]].lags[last_window]
    return (first_start / RATE, first_stop / RATE), (second_start / RATE, second_stop / RATE)
