"""`align --timeline`: the placed recordings as an OpenTimelineIO file, for a video editor."""

import re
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
    """Return a track for the file's picture, and one for its sound.

    Pictures lie on whole frames. Sound keeps its exact offset, as a fraction of a frame. A gap in the recording is a
    gap between two clips. A drifting recording is cut wherever it would leave half a frame: editors cannot be relied
    on to read a change of speed.
    """
    import opentimelineio as otio

    path, drift = Path(placement["path"]), (placement["drift_ppm_in_group"] or 0.0) / 1e6
    capture = read_capture(path)
    gaps, lengths = (np.array([gap[key] for gap in placement["gaps"]]) for key in ("at", "seconds"))
    # Between two of these cuts the drift adds up to one frame, and the clip's middle lies on a whole one.
    lead = start * rate
    frames = (
        np.arange(
            *sorted(
                [
                    np.ceil(lead - 0.5),
                    np.ceil(lead - drift * placement["duration"] / (1 + drift) * rate - 0.5),
                ]
            )
        )
        + 0.5
    )
    slips = np.round((lead - frames) * (1 + drift) / (drift or 1)) / rate
    cuts = np.unique(
        [
            0.0,
            *gaps,
            *slips[(slips > 0) & (slips < placement["duration"] - 1 / rate)],
            placement["duration"],
        ]
    )
    middles = (cuts[:-1] + cuts[1:]) / 2
    places = (
        start
        + cuts[:-1]
        - middles * drift / (1 + drift)
        + np.cumsum([0, *lengths])[np.searchsorted(gaps, middles)]
    )
    # OpenTimelineIO's adapters read a plain path as a URL, while Resolve takes only plain paths.
    link = (
        path.resolve().as_uri() if re.search("[#?%]", str(path.resolve())) else str(path.resolve())
    )

    def stretch(first: float, frames: float) -> Any:
        return otio.opentime.TimeRange(
            *(otio.opentime.RationalTime(float(value), rate) for value in (first, frames))
        )

    tracks = []
    for kind in [otio.schema.TrackKind.Video] * capture.video + [
        otio.schema.TrackKind.Audio
    ] * capture.sound:
        digits = 0 if kind == otio.schema.TrackKind.Video else 6
        code, edges = (
            round(capture.counter * rate, 0 if capture.video else 6),
            np.round(cuts * rate, digits),
        )
        track, end = otio.schema.Track(path.name, kind=kind), 0.0
        for place, first, last in zip(
            np.round(places * rate, digits), edges, edges[1:], strict=False
        ):
            if place > end:
                track.append(otio.schema.Gap(source_range=stretch(0, place - end)))
            elif place < end:  # The clip before has covered its start.
                first, place = min(first + end - place, last), end
            media = otio.schema.ExternalReference(link, stretch(code, edges[-1]))
            media.name = path.name
            track.append(otio.schema.Clip(path.name, media, stretch(code + first, last - first)))
            end = place + last - first
        tracks.append(track)
    return tracks


def write_timeline(path: Path, placements: Sequence[Placement]) -> None:
    """Write the timeline, at the commonest rate of the videos.

    Groups follow each other, and files that match nothing are left out.
    """
    import opentimelineio as otio

    placed = [placement for placement in placements if placement["group"]]
    rate = mode(
        [*filter(None, (_video_rate(Path(p["path"])) for p in placed))] or [_RATE_WITHOUT_VIDEO]
    )
    timeline, begin = (
        otio.schema.Timeline(path.stem, global_start_time=otio.opentime.RationalTime(0, rate)),
        0.0,
    )
    for group in dict.fromkeys(placement["group"] for placement in placed):
        members = [(p, p["start_in_group"] or 0.0) for p in placed if p["group"] == group]
        earliest = min(start for _, start in members)
        for placement, start in members:
            timeline.tracks.extend(_tracks(placement, begin + start - earliest, rate))
        begin = timeline.duration().to_seconds() + _BETWEEN_GROUPS
    write_text(path, otio.core.serialize_json_to_string(timeline))
