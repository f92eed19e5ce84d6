"""`align --timeline`: the placed recordings as an OpenTimelineIO file, for a video editor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firstrun.io.files import write_text
from firstrun.media import containers
from firstrun.sync.align import Placement

_BETWEEN_GROUPS = 10.0  # Seconds.
_SOUND_RATE = 48000.0


def _tracks(placement: Placement, start: float) -> list[Any]:
    """A track for the file's picture, and one for its sound. A gap in the recording is a gap between two clips."""
    import opentimelineio as otio

    path = Path(placement["path"])
    with containers.opened(path) as container:
        video = containers.moving_picture(container)
        rates = {} if video is None else {otio.schema.TrackKind.Video: float(video.guessed_rate or 25)}
        rates |= {otio.schema.TrackKind.Audio: _SOUND_RATE} if containers.sound_tracks(container) else {}

    def stretch(first: float, last: float, rate: float) -> Any:
        return otio.opentime.TimeRange(*(otio.opentime.RationalTime(s * rate, rate) for s in (first, last - first)))

    cuts = [0.0, *(gap["at"] for gap in placement["gaps"]), placement["duration"]]
    waits = [start, *(gap["seconds"] for gap in placement["gaps"])]
    tracks = []
    for kind, rate in rates.items():
        track = otio.schema.Track(path.name, kind=kind)
        for wait, first, last in zip(waits, cuts, cuts[1:], strict=False):
            if wait > 0:
                track.append(otio.schema.Gap(source_range=stretch(0, wait, rate)))
            media = otio.schema.ExternalReference(path.resolve().as_uri(), stretch(0, placement["duration"], rate))
            track.append(otio.schema.Clip(path.name, media, stretch(first, last, rate)))
        tracks.append(track)
    return tracks


def write_timeline(path: Path, placements: Sequence[Placement]) -> None:
    """Groups follow each other. Files that match nothing are left out, and drift is not corrected."""
    import opentimelineio as otio

    timeline, begin = otio.schema.Timeline(path.stem), 0.0
    for group in dict.fromkeys(filter(None, (placement["group"] for placement in placements))):
        members = [(p, p["start_in_group"] or 0.0) for p in placements if p["group"] == group]
        earliest = min(start for _, start in members)
        for placement, start in members:
            timeline.tracks.extend(_tracks(placement, begin + start - earliest))
        begin = timeline.duration().to_seconds() + _BETWEEN_GROUPS
    write_text(path, otio.core.serialize_json_to_string(timeline))
