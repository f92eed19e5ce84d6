"""`firstrun align`: loose recordings on one timeline, with no time stamps and no torch.

`align_files` lists the recordings, links them by sound or motion, takes out their gaps, and solves
for the starts. Files that links hold together are a group. Each file is then placed twice: against
the first file of all, and against the first file of its group, which is the group's origin.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.files import walk
from firstrun.io.terminal import warn
from firstrun.media.capture import NOT_MEDIA, Capture, read_capture
from firstrun.media.photos import ENDINGS, RAW_ENDINGS
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import Gap, Link, described
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.sync.recordings import Recordings, recording_links, without_gaps
from firstrun.sync.timeline import Timeline, confidences, timeline

MAX_RECORDINGS = 5000
# A Live Photo's clip is no longer. A longer recording with a photo's name has it for its cover.
_LIVE_PHOTO_SECONDS = 6.0
_MAX_DRIFT_ERROR = 50e-6  # A drift is reported only if some link measured it better than this.


class Placement(TypedDict):
    """A recording's place against the first file, and against the first file of its group.

    Attributes:
        start: after the first file's start, in that file's seconds; None if nothing links the two.
        drift_ppm: positive for more samples than the first file in the same time; None if it was
            not measured.
        confidence: from 0 to 1, that the start is right.
        group: counted from 1; None for a file that matches nothing.
        duration: in seconds.
        gaps: for each, `seconds` are missing `at` the file's own time.
    """

    path: str
    start: float | None
    drift_ppm: float | None
    drift_ppm_in_group: float | None
    confidence: float
    group: int | None
    start_in_group: float | None
    confidence_in_group: float
    duration: float
    gaps: list[dict[str, float]]


def align_files(named: Sequence[Path]) -> list[Placement]:
    """Place each recording against the others.

    Args:
        named: recordings, or folders of them.

    Returns:
        A placement for each recording, in order.
    """
    files = _list_recordings(named)
    paths = [path for path, _ in files]
    captures = [capture for _, capture in files]
    recordings = Recordings.of(paths, captures)

    links = recording_links(
        Arrays(),
        recordings,
        recordings.sounds(),
        wanted=lambda first, second: True,
        weights=MATCH_WEIGHTS,
    )
    links, gaps = without_gaps(links, MATCH_WEIGHTS, len(paths))
    # Nothing is known of the devices, so each file counts as one.
    solved = timeline(links, MATCH_WEIGHTS, devices=range(len(paths)), reference=0)

    for row in sorted(gaps):
        listed = abbreviated(described(gaps[row]))
        warn(f"{paths[row]} has gaps, from a pause or dropped samples: {listed}")
    return _placements(recordings, solved, links, gaps)


def _placements(
    recordings: Recordings, solved: Timeline, links: Sequence[Link], gaps: dict[int, list[Gap]]
) -> list[Placement]:
    """Report the solution file by file. `links` has those that it contradicts too."""
    origins = [int(np.argmax(solved.parts == part)) for part in solved.parts]
    group_origins = [origin for origin, size in Counter(origins).items() if size > 1]
    confidence_from = {
        origin: confidences(solved, links, MATCH_WEIGHTS, origin) for origin in {0, *group_origins}
    }
    measured_rows = _rows_with_measured_drift(solved)

    placements = []
    for row, origin in enumerate(origins):
        start, drift_ppm = _start_and_drift(solved, row, origin)
        measured_ppm = drift_ppm if row in measured_rows else None
        placement = Placement(
            path=str(recordings.paths[row]),
            start=None,
            drift_ppm=None,
            drift_ppm_in_group=None,
            confidence=float(confidence_from[0][row]),
            group=None,
            start_in_group=None,
            confidence_in_group=0.0,
            duration=recordings.captures[row].seconds,
            gaps=[_rounded_gap(gap) for gap in gaps.get(row, ())],
        )
        if origin == 0:
            placement["start"] = start
            placement["drift_ppm"] = measured_ppm
        if origin in group_origins:
            placement["group"] = group_origins.index(origin) + 1
            placement["start_in_group"] = start
            placement["drift_ppm_in_group"] = measured_ppm
            placement["confidence_in_group"] = float(confidence_from[origin][row])
        placements.append(placement)
    return placements


def _rows_with_measured_drift(solved: Timeline) -> set[int]:
    rows = {0}  # The first file's is 0 by definition.
    for link in solved.links:
        if link.drift_error < _MAX_DRIFT_ERROR:
            rows.update((link.first, link.second))
    return rows


def _start_and_drift(solved: Timeline, row: int, origin: int) -> tuple[float, float]:
    """Return a file's start in the origin's seconds, and its drift against the origin in ppm."""
    origin_rate = 1 + solved.drifts[origin]
    start = float((solved.starts[row] - solved.starts[origin]) * origin_rate)
    drift = float((1 + solved.drifts[row]) / origin_rate - 1)
    return round(start, 6) + 0.0, round(drift * 1e6, 2) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _rounded_gap(gap: Gap) -> dict[str, float]:
    return {"at": round(gap.at, 2), "seconds": round(gap.seconds, 4)}


def _list_recordings(named: Sequence[Path]) -> list[tuple[Path, Capture]]:
    """Return the recordings that are named, or that lie in a named folder.

    One that cannot be used stays in the list, with a warning. If it is the first, that is an error.
    """
    files = []
    for path in named:
        if not path.exists() and len(named) > 1:
            raise FileError(path, "no such file; check the path")
        if path.is_dir():
            files += _recordings_in(path)
        else:
            files.append((path, read_capture(path)))
    if not 2 <= len(files) <= MAX_RECORDINGS:
        raise InputError(
            f"name at least two recordings, and at most {MAX_RECORDINGS:,}, "
            "or a folder of them or of photos"
        )

    for row, (path, capture) in enumerate(files):
        if capture.fault:
            fault = capture.fault
        elif capture.photo:
            fault = "is a photo; name the folders of photos, or add --xmp"
        else:
            continue
        if row == 0:
            raise FileError(
                path, f"{fault}. The others are placed against this file, so put another first"
            )
        warn(f"{path}: {fault}")
    return files


def _recordings_in(folder: Path) -> list[tuple[Path, Capture]]:
    """Return a folder's recordings. Faulty ones come last, so that none is the first file."""
    files = []
    for path in walk(folder):
        ending = path.suffix.lower()
        if ending in NOT_MEDIA or ending in ENDINGS:
            continue
        capture = read_capture(path)
        if not capture.photo:
            files.append((path, capture))
    return sorted(files, key=lambda entry: bool(entry[1].fault))


def are_photos(named: Sequence[Path]) -> bool:
    """Return whether these files and folders are to be aligned as photos.

    They are if they hold at least two photos, and at most one recording besides Live Photos' clips.
    """
    files: list[Path] = []
    for path in named:
        files += walk(path) if path.is_dir() else [path]

    photo_endings = ENDINGS + RAW_ENDINGS
    photo_stems = {file.with_suffix("") for file in files if file.suffix.lower() in photo_endings}
    photo_count = len(photo_stems)
    recording_count = 0
    for file in files:
        ending = file.suffix.lower()
        if ending in NOT_MEDIA or ending in photo_endings:
            continue

        capture = read_capture(file)
        if file.with_suffix("") in photo_stems:
            is_recording = capture.seconds > _LIVE_PHOTO_SECONDS
        else:
            is_recording = capture.sound or capture.video
            if capture.photo:  # Its ending did not show it.
                photo_count += 1
        if is_recording:
            recording_count += 1
        if recording_count > 1:
            return False
    return photo_count > 1
