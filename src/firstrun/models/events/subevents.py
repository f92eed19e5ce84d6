"""Sub-events: the corrected timeline, cut where something else begins.

The files of each part are put in order of time, and each pause between them may be a break.

1. The length of a break is found from the event's own pauses: on a log scale, it is the middle of
   the widest empty range between the short ones and the long ones.
2. Each pause gets log-odds of being a break, from its length against that one.
3. GPS adds to those, and so does the change of scene; or without pictures, the change of sound.
4. The timeline is cut wherever the sum is above 0.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from firstrun.media.capture import Capture
from firstrun.media.sound import RATE
from firstrun.models.events.pictures import Pictures, gps_positions, metres
from firstrun.sync.method import (
    FAR_METRES,
    MAX_BREAK,
    MIN_BREAK,
    NEAR_METRES,
    SAME_SCENE,
    SAME_SOUND,
)
from firstrun.vectors import unit

DescribeSound = Callable[[int], np.ndarray | None]  # From a file's row to its `describe_sound`.

_NO_PICTURES = Pictures(np.empty(0, int), np.empty(0), np.empty((0, 1)), np.empty((0, 2)))
_AROUND = 5  # The files that are compared on each side of a pause.

# Where no length stands out, a break is a multiple of the pauses' upper quartile.
_QUARTILE_MULTIPLE = 8
_MIN_GUESSED_BREAK = 300  # Seconds.

# The log-odds of a break. From a pause's length:
_PAUSE_SLOPE = 2.5  # For each factor of e.
_MIN_PAUSE_ODDS = -3.5
# From GPS:
_FAR_ODDS = 5.5
_BETWEEN_ODDS = 0.5
_NEAR_ODDS = -0.5
# From pictures, for each unit of cosine below SAME_SCENE:
_SCENE_SLOPE = 4
_MIN_SCENE_ODDS = -1.5
_MAX_SCENE_ODDS = 0.7
# The same, between two steady scenes in an event that has no clear breaks:
_STEADY_SLOPE = 20
_MAX_STEADY_ODDS = 5
# From sound, for each unit of cosine below SAME_SOUND:
_SOUND_SLOPE = 6
_MAX_SOUND_ODDS = 1.5  # In either direction.

# A scene is steady if it has so many pictures, whose median cosine is above this.
_STEADY_PICTURES = 3
_STEADY_COSINE = 0.55


def subevents(
    starts: np.ndarray,
    parts: np.ndarray,
    captures: Sequence[Capture],
    pictures: Pictures = _NO_PICTURES,
    describe: DescribeSound = lambda file: None,
    gap: float | None = None,
) -> list[int]:
    """Return the number of each file's sub-event, from 1.

    Args:
        starts: (files,) seconds, comparable within a part.
        parts: (files,) numbers. No sub-event spans two parts.
        captures: each file's length and position.
        pictures: the photos and key frames.
        describe: gives a vector for a file's sound, or None. It is asked only in doubt.
        gap: the seconds of a pause that ends a sub-event; found from the event if None.
    """
    order = np.lexsort((starts, parts))
    part_starts = np.flatnonzero(np.diff(parts[order])) + 1
    timelines = np.split(order, part_starts)  # Each part's files, in order of time.
    ends = starts + np.array([capture.seconds for capture in captures])
    # A pause runs from the latest end so far, so it is negative where files overlap.
    pauses = [starts[files[1:]] - np.maximum.accumulate(ends[files])[:-1] for files in timelines]

    judge = _BreakJudge(captures, pictures, describe)
    judge.choose_threshold(timelines, pauses, gap)

    clusters = [0] * len(starts)
    number = 0
    for timeline, part_pauses in zip(timelines, pauses, strict=True):
        files = timeline.tolist()
        last_break = 0
        for place, file in enumerate(files):
            before = files[max(last_break, place - _AROUND) : place]
            after = files[place : place + _AROUND]
            if place == 0 or judge.is_break(part_pauses[place - 1], before, after):
                number += 1
                last_break = place
            clusters[file] = number
    return clusters


class _BreakJudge:
    """Decides whether a pause ends a sub-event. Call `choose_threshold` first."""

    threshold: float  # The length of a pause that is as likely a break as not.
    has_clear_breaks: bool  # Whether that length was given or stood out, and is no mere guess.

    def __init__(
        self, captures: Sequence[Capture], pictures: Pictures, describe: DescribeSound
    ) -> None:
        self.describe = describe
        self.positions = gps_positions(captures)
        self.points = pictures.points()
        self.picture_rows: list[list[int]] = [[] for _ in captures]  # Of each file.
        for row, file in enumerate(pictures.files):
            self.picture_rows[file].append(row)

    def points_of(self, files: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the (pictures, D) centred features of these files' photos and key frames."""
        rows = []
        for file in files:
            rows += self.picture_rows[file]
        return self.points[rows]

    def choose_threshold(
        self, timelines: list[np.ndarray], pauses: list[np.ndarray], gap: float | None
    ) -> None:
        """Take the given `gap`; or else the length that stands out; or else a guess."""
        # A pause of 0 with no pictures comes first, so that there is always one short pause.
        all_pauses = np.concatenate([[0], *pauses])
        likeness = [-1]
        for files in timelines:
            for place in range(1, len(files)):
                before = self.points_of(files[max(0, place - _AROUND) : place])
                after = self.points_of(files[place : place + _AROUND])
                likeness.append((before @ after.T).max(initial=-1))

        threshold = gap or usual_break(all_pauses, np.array(likeness))
        self.has_clear_breaks = threshold is not None
        if not threshold:
            guess = _QUARTILE_MULTIPLE * np.quantile(all_pauses, 0.75)
            threshold = float(np.clip(guess, _MIN_GUESSED_BREAK, MAX_BREAK))
        self.threshold = threshold

    def is_break(self, pause: float, before: Sequence[int], after: Sequence[int]) -> bool:
        """Return whether a sub-event ends between these files. Overlapping files stay together."""
        return pause > 0 and self._log_odds(pause, before, after) > 0

    def _log_odds(self, pause: float, before: Sequence[int], after: Sequence[int]) -> float:
        relative_length = max(pause, 1e-3) / self.threshold
        odds = max(_PAUSE_SLOPE * np.log(relative_length), _MIN_PAUSE_ODDS)
        odds += _position_odds(self.positions[before], self.positions[after[:1]])

        points_before = self.points_of(before)
        points_after = self.points_of(after)
        if len(points_before) and len(points_after):
            return odds + _scene_odds(points_before, points_after, self.has_clear_breaks)
        # Describing a sound is slow, so it is done only where it can change the answer.
        if abs(odds) < _MAX_SOUND_ODDS:
            return odds + self._sound_odds(before[-1], after[0])
        return odds

    def _sound_odds(self, file_before: int, file_after: int) -> float:
        """Return the log-odds of a break that two recordings' sounds give; 0 if either has none."""
        before = self.describe(file_before)
        if before is None:
            return 0.0
        after = self.describe(file_after)
        if after is None:
            return 0.0
        odds = _SOUND_SLOPE * (SAME_SOUND - before @ after)
        return float(np.clip(odds, -_MAX_SOUND_ODDS, _MAX_SOUND_ODDS))


def usual_break(pauses: np.ndarray, likeness: np.ndarray) -> float | None:
    """Return the length of pause that ends a sub-event, or None if no length stands out.

    Args:
        pauses: (pauses,) seconds.
        likeness: (pauses,) the best cosine between the pictures across each, or -1.
    """
    order = np.argsort(pauses)
    logs = np.log(pauses[order].clip(MIN_BREAK, 2 * MAX_BREAK))
    # A cut lies wherever the next longer pause is over twice as long.
    cuts = np.flatnonzero(np.diff(logs) > np.log(2)) + 1
    likeness_above = np.split(likeness[order], cuts)[1:]  # From each cut up to the next.

    merits = {}
    for cut, cosines in zip(cuts.tolist(), likeness_above, strict=True):
        # Pauses that mostly leave the scene as it was only part bursts of photos, however clearly
        # they stand out.
        if np.sum(cosines > SAME_SCENE) > len(cosines) / 2:
            continue
        # A cut is the better the wider its empty range, and the more pauses on its smaller side.
        width = logs[cut] - logs[cut - 1] - np.log(1.5)
        smaller_side = min(cut, len(logs) - cut)
        merits[cut] = width * smaller_side**0.25
    if not merits:
        return None

    best = max(merits, key=lambda cut: merits[cut])
    middle = np.exp(logs[best - 1 : best + 1].mean())
    return float(min(middle, MAX_BREAK))


def _position_odds(before: np.ndarray, after: np.ndarray) -> float:
    """Return the log-odds of a break, from the shortest distance across it; 0 without GPS."""
    distances = metres(before, after)
    if np.isnan(distances).all():
        return 0.0
    distance = np.nanmin(distances)
    if distance > FAR_METRES:
        return _FAR_ODDS
    if distance < NEAR_METRES:
        return _NEAR_ODDS
    return _BETWEEN_ODDS


def _scene_odds(before: np.ndarray, after: np.ndarray, has_clear_breaks: bool) -> float:
    """Return the log-odds of a break, from the (pictures, D) points on each side of it."""
    change = SAME_SCENE - float((before @ after.T).max())
    # In an event without breaks, a change between two steady scenes is enough for a cut.
    if not has_clear_breaks and _is_steady(before) and _is_steady(after):
        return float(np.clip(change * _STEADY_SLOPE, _MIN_SCENE_ODDS, _MAX_STEADY_ODDS))
    return float(np.clip(change * _SCENE_SLOPE, _MIN_SCENE_ODDS, _MAX_SCENE_ODDS))


def _is_steady(points: np.ndarray) -> bool:
    return len(points) >= _STEADY_PICTURES and np.median(points @ points.T) > _STEADY_COSINE


def describe_sound(samples: np.ndarray) -> np.ndarray | None:
    """Return a unit vector for a recording's middle minute, or None for a second or less.

    Its three parts weigh the same: the mean spectrum, which bands are busy, and the musical key.
    """
    if len(samples) <= RATE:
        return None
    import librosa  # It takes seconds to load, so it is asked only when the answer matters.

    minute = 60 * RATE
    start = max(0, len(samples) - minute) // 2
    middle = np.asarray(samples[start : start + minute], np.float32)
    with warnings.catch_warnings(action="ignore"):
        power = abs(librosa.stft(middle, n_fft=1024, hop_length=128)) ** 2
        mel_power = librosa.feature.melspectrogram(S=power, sr=RATE, n_mels=40)
        mel = librosa.power_to_db(mel_power)  # (bands, frames)
        chroma = librosa.feature.chroma_stft(S=power, sr=RATE, tuning=0.0)  # (12, frames)

    profiles = (mel.mean(axis=1), mel.std(axis=1), chroma.mean(axis=1))
    normalised = [unit(profile - profile.mean()) for profile in profiles]
    return unit(np.concatenate(normalised))
