"""Cross-correlation of feature series over their whole length, in batches, on NumPy or on torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft

from firstrun.cluster import cores
from firstrun.io.terminal import progress
from firstrun.sync.method import CLEAR_Z, MAX_PEAKS, PEAKS


def _workers(array: np.ndarray) -> int:
    """Return the number of threads for a transform. Small ones come from threads of their own."""
    return cores() if array.ndim > 2 or array.size > 1 << 20 else 1


class Arrays:
    """The few operations whose spelling differs between NumPy and torch."""

    block = 24  # Pieces on each side of a batch; memory grows with its square.

    def load(self, array: np.ndarray) -> Any:
        return array

    def fetch(self, array: Any) -> np.ndarray:
        return array

    def rfft(self, array: Any, size: int) -> Any:
        return scipy.fft.rfft(array, size, workers=_workers(array))

    def irfft(self, array: Any, size: int) -> Any:
        return scipy.fft.irfft(array, size, workers=_workers(array))

    def arranged(self, array: Any, *axes: int) -> Any:
        return np.ascontiguousarray(array.transpose(axes))


@dataclass(frozen=True)
class Peak:
    """The second series starts `lag` frames into the first. It was found around the first's frame `at`."""

    first: int
    second: int
    lag: float
    z: float
    at: float


@dataclass(frozen=True)
class _Piece:
    series: int
    start: int
    length: int


def _spectra(xp: Arrays, series: Sequence[np.ndarray], pieces: Sequence[_Piece], size: int) -> Any:
    """Return the pieces' spectra, as (frequencies, pieces, features)."""
    padded = np.zeros(
        (len(pieces), series[pieces[0].series].shape[1], max(p.length for p in pieces)), np.float32
    )
    for row, piece in zip(padded, pieces, strict=True):
        row[:, : piece.length] = series[piece.series][piece.start : piece.start + piece.length].T
    return xp.arranged(xp.rfft(xp.load(padded), size), 2, 0, 1)


def _block(
    xp: Arrays,
    series: Sequence[np.ndarray],
    left: Sequence[_Piece],
    right: Sequence[_Piece],
    least: int,
    apart: int,
) -> Iterator[tuple[_Piece, _Piece, float, float]]:
    """Yield the highest peaks of every piece on the left with every piece on the right."""
    ahead = max(piece.length for piece in left)
    size = scipy.fft.next_fast_len(ahead + max(piece.length for piece in right), real=True)
    cross = _spectra(xp, series, left, size) @ _spectra(xp, series, right, size).conj().swapaxes(
        1, 2
    )
    lags = np.arange(size, dtype=np.float32) - size * (np.arange(size) >= ahead).astype(np.float32)
    shifts, ends = (
        xp.load(lags),
        xp.load(lags + np.array([[piece.length] for piece in right], np.float32)),
    )
    rows, around = xp.load(np.arange(len(right))[:, None]), xp.load(np.arange(-apart, apart + 1))
    maxima = []
    others: Any = None  # The pieces that match this one clearly.
    for first, spectra in zip(left, xp.arranged(cross, 1, 2, 0), strict=True):
        overlap = ends.clip(max=first.length) - shifts.clip(min=0)
        enough = overlap >= least
        z = xp.irfft(spectra, size) * enough / overlap.clip(min=1) ** 0.5
        # Features are not independent, so the spread under no match is measured, on the lags themselves.
        z /= (1.25 * abs(z).sum(1) / (enough.sum(1) + 1e-6) + 1e-6)[:, None]
        for count in range(MAX_PEAKS):
            near = (z.argmax(1)[:, None] + around) % size
            tops = z[rows, near[:, apart - 1 : apart + 2]]
            if count >= PEAKS and not ((tops[:, 1] > 0.6 * CLEAR_Z) & others).any():
                break
            others = (
                others
                if count
                else (tops[:, 1] > CLEAR_Z)
                & xp.load(np.array([p.series != first.series for p in right]))
            )
            maxima.append((first, near[:, apart], tops))
            z[rows, near] = 0
    for first, where, tops in maxima:
        before, top, after = xp.fetch(tops).T
        between = ((before - after) / np.minimum(2 * (before - 2 * top + after), -1e-6)).clip(
            -0.5, 0.5
        )
        yield from zip(
            [first] * len(right),
            right,
            (lags[xp.fetch(where)] + between).tolist(),
            top.tolist(),
            strict=True,
        )


def peaks(
    xp: Arrays,
    series: Sequence[np.ndarray],
    wanted: Callable[[int, int], bool],
    piece: int,
    least: int,
    apart: int,
    floor: float,
) -> dict[tuple[int, int], list[Peak]]:
    """Return, for each wanted pair of (frames, features) series, its peaks above the z-score `floor`, best first.

    Series are cut into pieces of at most `piece` frames, which bounds both the memory and the blur that drift causes.
    Peaks overlap by at least `least` frames, and lie more than `apart` frames from each other.
    """
    pieces = [
        _Piece(n, int(part[0]), len(part))
        for n, frames in enumerate(series)
        if len(frames) >= least
        for part in np.array_split(np.arange(len(frames)), -(-len(frames) // piece))
    ]
    pieces.sort(key=lambda p: p.length)
    blocks = [pieces[start : start + xp.block] for start in range(0, len(pieces), xp.block)]
    by_pair = defaultdict(list)
    with progress("Correlating", len(blocks) * (len(blocks) + 1) // 2) as advance:
        for n, left in enumerate(blocks):
            for right in blocks[n:]:
                for a, b, lag, z in _block(xp, series, left, right, least, apart):
                    if z < floor or a.series == b.series or (left is right and a.series > b.series):
                        continue
                    a, b, lag = (a, b, lag) if a.series < b.series else (b, a, -lag)
                    if wanted(a.series, b.series):
                        at = a.start + (max(lag, 0) + min(a.length, lag + b.length)) / 2
                        by_pair[a.series, b.series].append(
                            Peak(a.series, b.series, a.start + lag - b.start, z, at)
                        )
                advance(1)
    return {pair: _distinct(some, apart) for pair, some in by_pair.items()}


def _distinct(candidates: list[Peak], apart: int) -> list[Peak]:
    """Drop the peaks that several pieces of two long series found again, a little shifted by drift."""
    kept: list[Peak] = []
    for peak in sorted(candidates, key=lambda p: -p.z):
        if len(kept) < MAX_PEAKS and all(
            abs(peak.lag - k.lag) > apart + 5e-4 * abs(peak.at - k.at) for k in kept
        ):
            kept.append(peak)
    return kept


def curve(
    first: np.ndarray, second: np.ndarray, lag: int, at: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return every lag with its z-score, for the parts of two series within `reach` of where they meet."""
    starts = max(0, at - reach), max(0, at - lag - reach)
    a, b = (
        series[start : start + 2 * reach].astype(np.float32)
        for series, start in zip((first, second), starts, strict=True)
    )
    size, shifts = (
        scipy.fft.next_fast_len(len(a) + len(b), real=True),
        np.arange(1 - len(b), len(a)),
    )
    sums = scipy.fft.irfft(
        (scipy.fft.rfft(a, size, 0) * scipy.fft.rfft(b, size, 0).conj()).sum(1), size
    )[shifts]
    z = sums / np.sqrt(np.minimum(len(a), shifts + len(b)) - shifts.clip(min=0))
    return shifts + starts[0] - starts[1], z / (1.25 * abs(z).mean() + 1e-6)
