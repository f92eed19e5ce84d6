"""`align --timeline`: the placed recordings as an OpenTimelineIO file, for a video editor."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from firstrun.io.files import write_text
from firstrun.media import containers
from firstrun.media.capture import read_capture
from firstrun.sync.align import Placement

_BETWEEN_GROUPS = 10.0  # Seconds.
_RATE_WITHOUT_VIDEO = 25.0


def _video_rate(path: Path) -> float | None:
    with containers.opened(path) as container:
        video = containers.moving_picture(container)
        return None if video is None else float(video.guessed_rate or _RATE_WITHOUT_VIDEO)


def _tracks(placement: Placement, start: float, rate: float) -> list[Any]:
    """A track for the file's picture, and one for its sound. A gap in the recording is a gap between two clips.

    Pictures lie on whole frames. Sound keeps its exact offset, as a fraction of a frame.
    """
    import opentimelineio as otio

    path = Path(placement["path"])
    capture = read_capture(path)
    cuts = np.array([0.0, *(gap["at"] for gap in placement["gaps"]), placement["duration"]])
    places = start + cuts[:-1] + np.cumsum([0, *(gap["seconds"] for gap in placement["gaps"])])

    def stretch(first: float, frames: float) -> Any:
        return otio.opentime.TimeRange(*(otio.opentime.RationalTime(float(value), rate) for value in (first, frames)))

    tracks = []
    for kind in [otio.schema.TrackKind.Video] * capture.video + [otio.schema.TrackKind.Audio] * capture.sound:
        digits = 0 if kind == otio.schema.TrackKind.Video else 6
        code, edges = round(capture.counter * rate, 0 if capture.video else 6), np.round(cuts * rate, digits)
        track, end = otio.schema.Track(path.name, kind=kind), 0.0
        for place, first, last in zip(np.round(places * rate, digits), edges, edges[1:], strict=False):
            if place > end:
                track.append(otio.schema.Gap(source_range=stretch(0, place - end)))
            media = otio.schema.ExternalReference(str(path.resolve()), stretch(code, edges[-1]))
            media.name = path.name
            track.append(otio.schema.Clip(path.name, media, stretch(code + first, last - first)))
            end = max(end, place) + last - first
        tracks.append(track)
    return tracks


def write_timeline(path: Path, placements: Sequence[Placement]) -> None:
    """Writes the timeline, at the commonest rate of the videos.

    Groups follow each other, files that match nothing are left out, and drift is not corrected.
    """
    import opentimelineio as otio

    placed = [placement for placement in placements if placement["group"]]
    rate = mode([*filter(None, (_video_rate(Path(p["path"])) for p in placed))] or [_RATE_WITHOUT_VIDEO])
    timeline, begin = otio.schema.Timeline(path.stem, global_start_time=otio.opentime.RationalTime(0, rate)), 0.0
    for group in dict.fromkeys(placement["group"] for placement in placed):
        members = [(p, p["start_in_group"] or 0.0) for p in placed if p["group"] == group]
        earliest = min(start for _, start in members)
        for placement, start in members:
            timeline.tracks.extend(_tracks(placement, begin + start - earliest, rate))
        begin = timeline.duration().to_seconds() + _BETWEEN_GROUPS
    write_text(path, otio.core.serialize_json_to_string(timeline))
