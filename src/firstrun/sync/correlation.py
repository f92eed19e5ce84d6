"""The coarse search: cross-correlation of feature series over their whole length.

Given many (frames, features) series, it finds for every two of them the lags at which they match.
A lag is in frames, and says where the second series starts in the first:

    correlation[lag] = sum over t and features of first[t + lag] * second[t]

The steps:

1. Cut long series into pieces. This bounds the memory, and the blur that drift causes.
2. Correlate a batch of pieces with another by FFT. At each frequency, the sum over the features is
   one matrix product for all pairs of pieces.
3. Make z-scores. Between unrelated series the sum grows as the square root of the overlap, so it is
   divided by that, and then by its spread over all lags.
4. Take the highest peaks in turn, and place each between the frames with a parabola.
5. Convert the pieces' lags to those of the whole series, and drop the duplicates.

Steps 2 to 4 run on NumPy or on torch, through `Arrays`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from firstrun.cluster import cores
from firstrun.io.terminal import progress
from firstrun.sync.method import CLEAR_Z, MAX_PEAKS, PEAKS

NEARLY_CLEAR_Z = 0.6 * CLEAR_Z

_SIGMA_PER_MEAN_DEVIATION = 1.25  # For a normal distribution it is sqrt(pi / 2).
_DUPLICATE_DRIFT = 5e-4  # Two peaks are one match if a drift up to this explains their difference.


class Arrays:
    """The few operations whose spelling differs between NumPy and torch. These are NumPy's.

    An instance is called `xp`, as is usual for an array library that can be exchanged.
    """

    block = 24  # Pieces on each side of a batch; memory grows with its square.

    def load(self, array: np.ndarray) -> Any:
        """Move a NumPy array to the device."""
        return array

    def fetch(self, array: Any) -> np.ndarray:
        """Bring an array back from the device."""
        return array

    def rfft(self, array: Any, size: int) -> Any:
        return scipy.fft.rfft(array, size, workers=_fft_threads(array))

    def irfft(self, array: Any, size: int) -> Any:
        return scipy.fft.irfft(array, size, workers=_fft_threads(array))

    def arranged(self, array: Any, *axes: int) -> Any:
        """Return the array with its axes in this order, and contiguous in memory."""
        return np.ascontiguousarray(array.transpose(axes))


def _fft_threads(array: np.ndarray) -> int:
    """Return the number of threads for a transform. Small ones are already called in parallel."""
    if array.ndim > 2 or array.size > 1 << 20:
        return cores()
    return 1


@dataclass(frozen=True)
class Peak:
    """A rough match between two series.

    Attributes:
        first: the index of one series.
        second: the index of the other, which is the higher one.
        lag: the second series starts so many frames into the first.
        z: the peak's z-score.
        at: the frame of the first series around which it was found. With drift, the lag holds only
            near there.
    """

    first: int
    second: int
    lag: float
    z: float
    at: float


@dataclass(frozen=True)
class _Piece:
    """A stretch of one series, in frames."""

    series: int
    start: int
    length: int


class _PiecePeak(NamedTuple):
    """A peak between two pieces: the second starts `lag` frames into the first."""

    first: _Piece
    second: _Piece
    lag: float
    z: float


def peaks(
    xp: Arrays,
    series: Sequence[np.ndarray],
    wanted: Callable[[int, int], bool],
    piece: int,
    min_overlap: int,
    apart: int,
    floor: float,
) -> dict[tuple[int, int], list[Peak]]:
    """Find the lags at which every two series match.

    Args:
        series: each is (frames, features).
        wanted: tells from two indices, the lower first, whether that pair is of interest.
        piece: series are cut into pieces of at most so many frames.
        min_overlap: the shortest overlap, in frames.
        apart: peaks lie more than so many frames from each other.
        floor: the lowest z-score.

    Returns:
        For each wanted pair that has any, its peaks, with the best first.
    """
    pieces = _cut_into_pieces(series, max_length=piece, min_length=min_overlap)
    pieces.sort(key=lambda entry: entry.length)  # Pieces of like length need little padding.
    batches = [pieces[start : start + xp.block] for start in range(0, len(pieces), xp.block)]

    by_pair = defaultdict(list)
    with progress("Correlating", len(batches) * (len(batches) + 1) // 2) as advance:
        for index, left in enumerate(batches):
            for right in batches[index:]:
                for match in _batch_peaks(xp, series, left, right, min_overlap, apart):
                    if match.z < floor or match.first.series == match.second.series:
                        continue
                    if left is right and match.first.series > match.second.series:
                        continue  # A batch against itself gives each pair both ways round.
                    peak = _in_whole_series(match)
                    if wanted(peak.first, peak.second):
                        by_pair[peak.first, peak.second].append(peak)
                advance(1)
    return {pair: _distinct(candidates, apart) for pair, candidates in by_pair.items()}


def _cut_into_pieces(
    series: Sequence[np.ndarray], max_length: int, min_length: int
) -> list[_Piece]:
    """Cut each series into pieces of about equal length. One that is too short gives none."""
    pieces = []
    for index, frames in enumerate(series):
        if len(frames) < min_length:
            continue
        count = math.ceil(len(frames) / max_length)
        for rows in np.array_split(np.arange(len(frames)), count):
            pieces.append(_Piece(series=index, start=int(rows[0]), length=len(rows)))
    return pieces


def _batch_peaks(
    xp: Arrays,
    series: Sequence[np.ndarray],
    left: Sequence[_Piece],
    right: Sequence[_Piece],
    min_overlap: int,
    apart: int,
) -> Iterator[_PiecePeak]:
    """Yield the highest peaks of every piece on the left with every piece on the right."""
    longest_left = max(piece.length for piece in left)
    longest_right = max(piece.length for piece in right)
    size = scipy.fft.next_fast_len(longest_left + longest_right, real=True)
    cross_spectra = _cross_spectra(xp, series, left, right, size)

    # The FFT's correlation is circular, so the negative lags are in its last columns.
    lags = np.arange(size, dtype=np.float32)
    lags[longest_left:] -= size
    # Where each piece on the right starts and ends at each lag, in the frames of the left one.
    right_lengths = np.array([[piece.length] for piece in right], np.float32)
    right_starts = xp.load(lags)  # (lags,)
    right_ends = xp.load(lags + right_lengths)  # (right, lags)
    rows = xp.load(np.arange(len(right))[:, None])
    offsets = xp.load(np.arange(-apart, apart + 1))

    maxima = []
    for first, spectra in zip(left, cross_spectra, strict=True):
        overlaps = right_ends.clip(max=first.length) - right_starts.clip(min=0)
        z = _z_scores(xp.irfft(spectra, size), overlaps, min_overlap)
        is_other_series = xp.load(np.array([piece.series != first.series for piece in right]))
        for columns, heights in _take_maxima(z, rows, offsets, is_other_series):
            maxima.append((first, columns, heights))

    # The results are fetched only now, since each fetch waits for the device.
    for first, columns, heights in maxima:
        before, top, after = xp.fetch(heights).T
        peak_lags = lags[xp.fetch(columns)] + parabola_offset(before, top, after)
        for second, lag, height in zip(right, peak_lags.tolist(), top.tolist(), strict=True):
            yield _PiecePeak(first, second, lag, height)


def _cross_spectra(
    xp: Arrays,
    series: Sequence[np.ndarray],
    left: Sequence[_Piece],
    right: Sequence[_Piece],
    size: int,
) -> Any:
    """Return the (left, right, frequencies) cross-spectra, summed over the features."""
    left_spectra = _spectra(xp, series, left, size)
    right_conjugates = _spectra(xp, series, right, size).conj()
    cross = left_spectra @ right_conjugates.swapaxes(1, 2)  # (frequencies, left, right)
    del left_spectra, right_conjugates  # They are large, and the next line makes a copy.
    return xp.arranged(cross, 1, 2, 0)


def _spectra(xp: Arrays, series: Sequence[np.ndarray], pieces: Sequence[_Piece], size: int) -> Any:
    """Return the pieces' spectra, as (frequencies, pieces, features)."""
    features = series[pieces[0].series].shape[1]
    longest = max(piece.length for piece in pieces)
    padded = np.zeros((len(pieces), features, longest), np.float32)
    for row, piece in zip(padded, pieces, strict=True):
        row[:, : piece.length] = series[piece.series][piece.start : piece.start + piece.length].T
    spectra = xp.rfft(xp.load(padded), size)
    return xp.arranged(spectra, 2, 0, 1)


def _z_scores(sums: Any, overlaps: Any, min_overlap: int) -> Any:
    """Turn (pieces, lags) correlations into z-scores, with 0 where the overlap is too short."""
    is_long_enough = overlaps >= min_overlap
    z = sums * is_long_enough / overlaps.clip(min=1) ** 0.5
    # Features are not independent, so the spread under no match is measured, on the lags
    # themselves. Their mean absolute value is hardly moved by the few that do match.
    lag_counts = is_long_enough.sum(1) + 1e-6
    spread = _SIGMA_PER_MEAN_DEVIATION * abs(z).sum(1) / lag_counts + 1e-6
    z /= spread[:, None]
    return z


def _take_maxima(z: Any, rows: Any, offsets: Any, is_other_series: Any) -> list[tuple[Any, Any]]:
    """Take the highest point of every row, erase its surroundings, and repeat.

    There are PEAKS rounds, and more while a piece that matched clearly still has high peaks.

    Args:
        z: (pieces, lags). It is overwritten.
        rows: (pieces, 1), the numbers of the rows.
        offsets: the columns to erase, counted from a peak, and symmetric around 0.
        is_other_series: (pieces,). A series always matches itself, which must not add rounds.

    Returns:
        For each round, the (pieces,) columns, and the (pieces, 3) z-scores before, at and after.
    """
    centre = len(offsets) // 2
    maxima = []
    for count in range(MAX_PEAKS):
        around = (z.argmax(1)[:, None] + offsets) % z.shape[1]
        heights = z[rows, around[:, centre - 1 : centre + 2]]
        top = heights[:, 1]
        if count == 0:
            matches_clearly = (top > CLEAR_Z) & is_other_series
        if count >= PEAKS and not ((top > NEARLY_CLEAR_Z) & matches_clearly).any():
            break
        maxima.append((around[:, centre], heights))
        z[rows, around] = 0
    return maxima


def parabola_offset(before: np.ndarray, top: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return where a parabola through three neighbours peaks: from -0.5 to 0.5, around `top`."""
    curvature = before - 2 * top + after
    offset = (before - after) / np.minimum(2 * curvature, -1e-6)
    return offset.clip(-0.5, 0.5)


def _in_whole_series(match: _PiecePeak) -> Peak:
    """Convert a peak between pieces to one between their series, with the lower index first."""
    first, second, lag, z = match
    if first.series > second.series:
        first, second = second, first
        lag = -lag
    overlap_start = max(lag, 0)
    overlap_stop = min(first.length, lag + second.length)
    return Peak(
        first=first.series,
        second=second.series,
        lag=first.start + lag - second.start,
        z=z,
        at=first.start + (overlap_start + overlap_stop) / 2,
    )


def _distinct(candidates: list[Peak], apart: int) -> list[Peak]:
    """Drop the peaks that several pieces of two long series found again, shifted by drift."""

    def differ(peak: Peak, other: Peak) -> bool:
        tolerance = apart + _DUPLICATE_DRIFT * abs(peak.at - other.at)
        return abs(peak.lag - other.lag) > tolerance

    distinct: list[Peak] = []
    for peak in sorted(candidates, key=lambda candidate: -candidate.z):
        if len(distinct) < MAX_PEAKS and all(differ(peak, higher) for higher in distinct):
            distinct.append(peak)
    return distinct


def curve(
    first: np.ndarray, second: np.ndarray, lag: int, at: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole correlation of two series around one place, and not only its peaks.

    Args:
        first: (frames, features).
        second: (frames, features).
        lag: with `at`, it says where they meet: at the second's frame `at - lag`.
        at: a frame of the first.
        reach: so many frames to each side of that place are used.

    Returns:
        The lags in frames, in rising order, and the z-score of each.
    """
    first_start = max(0, at - reach)
    second_start = max(0, at - lag - reach)
    first_part = first[first_start : first_start + 2 * reach].astype(np.float32)
    second_part = second[second_start : second_start + 2 * reach].astype(np.float32)

    size = scipy.fft.next_fast_len(len(first_part) + len(second_part), real=True)
    cross_spectrum = (
        scipy.fft.rfft(first_part, size, axis=0) * scipy.fft.rfft(second_part, size, axis=0).conj()
    ).sum(axis=1)
    shifts = np.arange(1 - len(second_part), len(first_part))
    sums = scipy.fft.irfft(cross_spectrum, size)[shifts]

    overlaps = np.minimum(len(first_part), shifts + len(second_part)) - shifts.clip(min=0)
    scaled = sums / np.sqrt(overlaps)
    spread = _SIGMA_PER_MEAN_DEVIATION * abs(scaled).mean() + 1e-6
    return shifts + first_start - second_start, scaled / spread
