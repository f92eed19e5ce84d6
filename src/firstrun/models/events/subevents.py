"""Sub-events: the corrected timeline, cut where time, content and position say that something else begins."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from firstrun.media.capture import Capture
from firstrun.media.sound import RATE
from firstrun.models.events.pictures import Pictures, metres
from firstrun.sync.method import (
    FAR_METRES,
    MAX_BREAK,
    MIN_BREAK,
    NEAR_METRES,
    SAME_SCENE,
    SAME_SOUND,
)
from firstrun.vectors import unit

_NO_PICTURES = Pictures(np.empty(0, int), np.empty(0), np.empty((0, 1)), np.empty((0, 2)))
_AROUND = 5  # Files compared on each side of a gap.


def usual_break(gaps: np.ndarray, likeness: np.ndarray) -> float | None:
    """Return the gap that ends a sub-event: the middle of the emptiest stretch between short and long gaps, if any.

    `likeness` is that of the pictures across each gap, or -1. Gaps that mostly leave the scene as it was are only the
    pauses between bursts of photos, however clearly they stand out.
    """
    order = np.argsort(gaps)
    logs, likeness = np.log(gaps[order].clip(MIN_BREAK, 2 * MAX_BREAK)), likeness[order]
    cuts, merits = np.flatnonzero(np.diff(logs) > np.log(2)) + 1, {}
    for cut, above in zip(cuts.tolist(), np.split(likeness, cuts)[1:], strict=True):
        if np.sum(above > SAME_SCENE) <= len(above) / 2:
            merits[cut] = (logs[cut] - logs[cut - 1] - np.log(1.5)) * min(
                cut, len(logs) - cut
            ) ** 0.25
    best = max(merits, key=merits.__getitem__, default=None)
    return None if best is None else float(min(np.exp(logs[best - 1 : best + 1].mean()), MAX_BREAK))


def describe_sound(samples: np.ndarray) -> np.ndarray | None:
    """Return a unit vector for a recording's middle minute: its spectrum, which bands are busy, and its key."""
    if len(samples) <= RATE:
        return None
    import librosa  # It takes seconds to load, so it is asked only when the answer matters.

    middle = np.asarray(samples[max(0, len(samples) - 60 * RATE) // 2 :][: 60 * RATE], np.float32)
    with warnings.catch_warnings(action="ignore"):
        power = abs(librosa.stft(middle, n_fft=1024, hop_length=128)) ** 2
        mel = librosa.power_to_db(librosa.feature.melspectrogram(S=power, sr=RATE, n_mels=40))
        chroma = librosa.feature.chroma_stft(S=power, sr=RATE, tuning=0.0)
    return unit(
        np.concatenate(
            [unit(part - part.mean()) for part in (mel.mean(1), mel.std(1), chroma.mean(1))]
        )
    )


def _by_pictures(before: np.ndarray, after: np.ndarray, unbroken: bool) -> float:
    """Return the log-odds of a break. In an event with no pauses, a change between two steady scenes is enough."""
    across = float((before @ after.T).max())
    coherent = unbroken and all(
        len(side) >= 3 and np.median(side @ side.T) > 0.55 for side in (before, after)
    )
    return float(
        np.clip((SAME_SCENE - across) * (20 if coherent else 4), -1.5, 5 if coherent else 0.7)
    )


def _by_position(before: np.ndarray, after: np.ndarray) -> float:
    distances = metres(before, after)
    if np.isnan(distances).all():
        return 0.0
    distance = np.nanmin(distances)
    return 5.5 if distance > FAR_METRES else -0.5 if distance < NEAR_METRES else 0.5


def subevents(
    starts: np.ndarray,
    parts: np.ndarray,
    captures: Sequence[Capture],
    pictures: Pictures = _NO_PICTURES,
    describe: Callable[[int], np.ndarray | None] = lambda file: None,
    gap: float | None = None,
) -> list[int]:
    """Return a number for each file, from 1. `describe` gives a file's sound, and is asked only in doubt."""
    seconds, positions = (
        np.array([c.seconds for c in captures]),
        np.array([(c.lat, c.lon) for c in captures], float),
    )
    order = np.lexsort((starts, parts))
    runs = np.split(order, np.flatnonzero(np.diff(parts[order])) + 1)
    pauses = [starts[run[1:]] - np.maximum.accumulate((starts + seconds)[run])[:-1] for run in runs]
    points, rows = pictures.points(), [list[int]() for _ in starts]
    for row, file in enumerate(pictures.files):
        rows[file].append(row)

    def seen(files: Sequence[int] | np.ndarray) -> np.ndarray:
        return points[[row for file in files for row in rows[file]]]

    across = [
        (seen(run[max(0, n - _AROUND) : n]) @ seen(run[n : n + _AROUND]).T).max(initial=-1)
        for run in runs
        for n in range(1, len(run))
    ]
    every = np.concatenate([[0], *pauses])
    clear = gap or usual_break(every, np.array([-1, *across]))
    threshold = clear or float(np.clip(8 * np.quantile(every, 0.75), 300, MAX_BREAK))

    def odds(pause: float, before: Sequence[int], after: Sequence[int]) -> float:
        total = max(2.5 * np.log(max(pause, 1e-3) / threshold), -3.5)
        total += _by_position(positions[before], positions[after[:1]])
        if len(seen(before)) and len(seen(after)):
            return total + _by_pictures(seen(before), seen(after), clear is None)
        last = describe(before[-1]) if abs(total) < 1.5 else None
        if last is not None and (first := describe(after[0])) is not None:
            return total + float(np.clip(6 * (SAME_SOUND - last @ first), -1.5, 1.5))
        return total

    clusters, number = [0] * len(starts), 0
    for run, waits in zip(runs, pauses, strict=True):
        files, since = run.tolist(), 0
        for n, file in enumerate(files):
            before, after = files[max(since, n - _AROUND) : n], files[n : n + _AROUND]
            if n == 0 or (
                waits[n - 1] > 0 and odds(waits[n - 1], before, after) > 0
            ):  # Overlapping files stay one.
                number, since = number + 1, n
            clusters[file] = number
    return clusters
