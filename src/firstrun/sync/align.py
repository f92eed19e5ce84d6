"""`firstrun align`: loose recordings on one timeline, with no time stamps and no torch."""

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
from firstrun.sync.matching import described
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.sync.recordings import Recordings, recording_links, without_gaps
from firstrun.sync.timeline import confidences, timeline

MAX_RECORDINGS = 5000
_LIVE_PHOTO = 6.0  # Seconds. A longer recording with a photo's name has that photo for its cover.


class Placement(TypedDict):
    """A recording's place against the first file; and in the keys `..._in_group`, against its group's first."""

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


def _recordings(named: Sequence[Path]) -> list[tuple[Path, Capture]]:
    """Return the recordings that are named, or that lie in a named folder."""
    files = []
    for path in named:
        if not path.exists() and len(named) > 1:
            raise FileError(path, "no such file; check the path")
        if path.is_dir():
            inside = [
                file for file in walk(path) if file.suffix.lower() not in {*NOT_MEDIA, *ENDINGS}
            ]
            read = [(file, capture) for file in inside if not (capture := read_capture(file)).photo]
            files += sorted(read, key=lambda entry: bool(entry[1].fault))
        else:
            files.append((path, read_capture(path)))
    if not 2 <= len(files) <= MAX_RECORDINGS:
        raise InputError(
            f"name at least two recordings, and at most {MAX_RECORDINGS:,}, or a folder of them or of photos"
        )
    for row, (path, capture) in enumerate(files):
        fault = capture.fault or (
            "is a photo; name the folders of photos, or add --xmp" if capture.photo else ""
        )
        if fault and row == 0:
            raise FileError(
                path, f"{fault}. The others are placed against this file, so put another first"
            )
        if fault:
            warn(f"{path}: {fault}")
    return files


def are_photos(named: Sequence[Path]) -> bool:
    """Return whether these files and folders hold photos, and fewer than two recordings besides Live Photos' clips."""
    files = [file for path in named for file in (walk(path) if path.is_dir() else [path])]
    stills = {
        file.with_suffix("") for file in files if file.suffix.lower() in ENDINGS + RAW_ENDINGS
    }
    photos, recordings = len(stills), 0
    for file in files:
        if file.suffix.lower() not in NOT_MEDIA and file.with_suffix("") not in stills:
            capture = read_capture(file)
            photos, recordings = (
                photos + capture.photo,
                recordings + (capture.sound or capture.video),
            )
        elif file.suffix.lower() not in (*NOT_MEDIA, *ENDINGS, *RAW_ENDINGS):
            recordings += read_capture(file).seconds > _LIVE_PHOTO
        if recordings > 1:
            return False
    return photos > 1


def align_files(named: Sequence[Path]) -> list[Placement]:
    """Place each recording against the others.

    Starts are in the seconds of the file that they count from. A positive drift means more samples than it.
    """
    paths, captures = zip(*_recordings(named), strict=True)
    recordings = Recordings.of(paths, captures)
    links = recording_links(
        Arrays(), recordings, recordings.sounds(), lambda a, b: True, MATCH_WEIGHTS
    )
    links, gaps = without_gaps(links, MATCH_WEIGHTS, len(paths))
    solved = timeline(links, MATCH_WEIGHTS, range(len(paths)), 0)
    measured = {
        0,
        *(
            file
            for link in solved.links
            if link.drift_error < 50e-6
            for file in (link.first, link.second)
        ),
    }
    origins = [int(np.argmax(solved.parts == part)) for part in solved.parts]
    groups = [origin for origin in dict.fromkeys(origins) if origins.count(origin) > 1]
    sureness = {
        origin: confidences(solved, links, MATCH_WEIGHTS, origin) for origin in {0, *groups}
    }
    placements: list[Placement] = []
    for row, (path, origin) in enumerate(zip(paths, origins, strict=True)):
        rate = 1 + solved.drifts[origin]
        start = round(float((solved.starts[row] - solved.starts[origin]) * rate), 6) + 0.0
        drift = round(float((1 + solved.drifts[row]) / rate - 1) * 1e6, 2) + 0.0
        if row in gaps:
            warn(
                f"{path} has gaps, from a pause or dropped samples: {abbreviated(described(gaps[row]))}"
            )
        placements.append(
            {
                "path": str(path),
                "start": start if origin == 0 else None,
                "drift_ppm": drift if origin == 0 and row in measured else None,
                "drift_ppm_in_group": drift if origin in groups and row in measured else None,
                "confidence": float(sureness[0][row]),
                "group": groups.index(origin) + 1 if origin in groups else None,
                "start_in_group": start if origin in groups else None,
                "confidence_in_group": float(sureness[origin][row]) if origin in groups else 0.0,
                "duration": captures[row].seconds,
                "gaps": [
                    {"at": round(gap.at, 2), "seconds": round(gap.seconds, 4)}
                    for gap in gaps.get(row, ())
                ],
            }
        )
    return placements
