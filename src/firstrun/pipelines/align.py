"""`firstrun align`: loose recordings on one timeline, with no time stamps and no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firstrun.errors import FileError, InputError
from firstrun.media.capture import read_capture
from firstrun.models.sem2015.correlation import Arrays
from firstrun.models.sem2015.matching import UNTRAINED
from firstrun.models.sem2015.timeline import confidences, timeline
from firstrun.pipelines.recordings import Recordings, recording_links
from firstrun.terminal import warn


def align_files(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Starts are in the first file's seconds. A positive drift means more samples than it for the same time."""
    if len(paths) < 2:
        raise InputError("name at least two recordings")
    if absent := [path for path in paths if not path.is_file()]:
        raise FileError(
            absent[0],
            "is a folder; name the recordings in it" if absent[0].is_dir() else "no such file; check the path",
        )
    captures = [read_capture(path) for path in paths]
    faults = [
        capture.fault or ("is a photo; `predict sem2015` places photos" if capture.photo else "")
        for capture in captures
    ]
    if faults[0]:
        raise FileError(paths[0], f"{faults[0]}. The others are placed against this file, so put another first")
    for path, fault in zip(paths, faults, strict=True):
        if fault:
            warn(f"{path}: {fault}")
    recordings = Recordings.of(paths, captures)
    links = recording_links(Arrays(), recordings, recordings.sounds(), lambda a, b: True, UNTRAINED)
    found = timeline(links, UNTRAINED, range(len(paths)), 0)
    measured = {0, *(file for link in found.links if link.drift_error < 50e-6 for file in (link.first, link.second))}
    rate, rows = 1 + found.drifts[0], []
    for row, (path, confidence) in enumerate(zip(paths, confidences(found, links, UNTRAINED, 0), strict=True)):
        linked = found.parts[row] == found.parts[0]
        start = round(float((found.starts[row] - found.starts[0]) * rate), 6) + 0.0 if linked else None
        drift = round(float((1 + found.drifts[row]) / rate - 1) * 1e6, 2) + 0.0 if linked and row in measured else None
        rows.append(
            {"path": str(path), "start": start, "drift_ppm": drift, "confidence": float(confidence) if linked else 0.0}
        )
    return rows
