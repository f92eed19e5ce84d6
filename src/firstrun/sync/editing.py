"""`align --timeline`: the placed recordings as an OpenTimelineIO file, for a video editor.

Each file gets a track for its picture and one for its sound. A track is a row of clips, since a
recording is cut in two kinds of places:

- At each gap, where the timeline gets an empty stretch of the same length.
- Wherever drift would take it more than half a frame from its true place. Editors cannot be relied
  on to read a change of speed, so it plays at normal speed, and slips by a frame at each such cut.

Pictures lie on whole frames. Sound keeps its exact offset, as a fraction of a frame.

A file with drift d that starts at the timeline's second `start` shows its own second t at
`start + t / (1 + d)`. At normal speed it would show it `t * d / (1 + d)` seconds too late.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from firstrun.io.files import write_text
from firstrun.media import containers
from firstrun.media.capture import read_capture
from firstrun.sync.align import Placement

_BETWEEN_GROUPS = 10.0  # Seconds.
_RATE_WITHOUT_VIDEO = 25.0  # Frames a second.
_WHOLE_FRAMES = 0  # Decimals of a frame, for pictures.
_EXACT_FRAMES = 6  # The same for sound.


@dataclass(frozen=True)
class _Clips:
    """How one recording is cut up.

    Attributes:
        cuts: (clips + 1,) where the clips start and end, in the file's own time.
        places: (clips,) where each starts on the timeline.
    """

    cuts: np.ndarray
    places: np.ndarray

    def in_frames(self, rate: float, decimals: int) -> "_Clips":
        """Convert both from seconds to frames."""
        return _Clips(np.round(self.cuts * rate, decimals), np.round(self.places * rate, decimals))


def write_timeline(path: Path, placements: Sequence[Placement]) -> None:
    """Write the timeline, at the commonest rate of the videos.

    Groups follow each other, and files that match nothing are left out.
    """
    import opentimelineio as otio

    placed = [placement for placement in placements if placement["group"]]
    rate = _commonest_rate(placed)
    timeline = otio.schema.Timeline(
        path.stem, global_start_time=otio.opentime.RationalTime(0, rate)
    )

    groups: dict[int | None, list[Placement]] = {}
    for placement in placed:
        groups.setdefault(placement["group"], []).append(placement)

    group_start = 0.0
    for members in groups.values():
        starts = [placement["start_in_group"] or 0.0 for placement in members]
        earliest = min(starts)
        for placement, start in zip(members, starts, strict=True):
            timeline.tracks.extend(_tracks(placement, group_start + start - earliest, rate))
        group_start = timeline.duration().to_seconds() + _BETWEEN_GROUPS
    write_text(path, otio.core.serialize_json_to_string(timeline))


def _commonest_rate(placements: Sequence[Placement]) -> float:
    """Return the frame rate that most of the videos have."""
    rates = []
    for placement in placements:
        with containers.opened(Path(placement["path"])) as container:
            video = containers.moving_picture(container)
            if video is not None:
                rates.append(float(video.guessed_rate or _RATE_WITHOUT_VIDEO))
    return mode(rates) if rates else _RATE_WITHOUT_VIDEO


def _tracks(placement: Placement, start: float, rate: float) -> list[Any]:
    """Return a track for the file's picture and one for its sound, as far as it has them.

    Args:
        start: the file's start on the timeline, in seconds.
        rate: the timeline's frames a second.
    """
    import opentimelineio as otio

    path = Path(placement["path"])
    capture = read_capture(path)
    clips = _cut_into_clips(placement, start, rate)
    # Editors find a clip's media by its embedded time code.
    time_code = round(capture.counter * rate, _WHOLE_FRAMES if capture.video else _EXACT_FRAMES)

    tracks = []
    if capture.video:
        frames = clips.in_frames(rate, _WHOLE_FRAMES)
        tracks.append(_track(otio.schema.TrackKind.Video, path, frames, time_code, rate))
    if capture.sound:
        frames = clips.in_frames(rate, _EXACT_FRAMES)
        tracks.append(_track(otio.schema.TrackKind.Audio, path, frames, time_code, rate))
    return tracks


def _cut_into_clips(placement: Placement, start: float, rate: float) -> _Clips:
    """Cut a recording at its gaps and for its drift, and place the clips. All is in seconds."""
    drift = (placement["drift_ppm_in_group"] or 0.0) / 1e6
    duration = placement["duration"]
    gap_times = np.array([gap["at"] for gap in placement["gaps"]])
    gap_lengths = np.array([gap["seconds"] for gap in placement["gaps"]])
    cuts = np.unique([0.0, *gap_times, *_drift_cuts(start, duration, drift, rate), duration])

    # Each clip is placed so that its middle is exactly right.
    middles = (cuts[:-1] + cuts[1:]) / 2
    lateness = middles * drift / (1 + drift)
    lost_before = np.cumsum([0, *gap_lengths])[np.searchsorted(gap_times, middles)]
    return _Clips(cuts, places=start + cuts[:-1] - lateness + lost_before)


def _drift_cuts(start: float, duration: float, drift: float, rate: float) -> np.ndarray:
    """Return the file's seconds at which it must slip by a frame.

    The offset is the true place on the timeline less the file's own time, in frames. Drift changes
    it steadily, and the file is cut whenever it passes a half. So between two cuts the drift adds
    up to one frame, and the clip's middle lies on a whole one.
    """
    first_offset = start * rate
    last_offset = first_offset - drift * duration / (1 + drift) * rate
    lowest, highest = sorted([first_offset, last_offset])
    halves = np.arange(np.ceil(lowest - 0.5), np.ceil(highest - 0.5)) + 0.5
    if not len(halves):
        return np.empty(0)

    frames = np.round((first_offset - halves) * (1 + drift) / drift)
    seconds = frames / rate
    return seconds[(seconds > 0) & (seconds < duration - 1 / rate)]


def _track(kind: str, path: Path, clips: _Clips, time_code: float, rate: float) -> Any:
    """Build one track. `clips` and the file's first `time_code` are in frames."""
    import opentimelineio as otio

    def time_range(start: float, length: float) -> Any:
        return otio.opentime.TimeRange(
            otio.opentime.RationalTime(float(start), rate),
            otio.opentime.RationalTime(float(length), rate),
        )

    url = _media_url(path)
    track = otio.schema.Track(path.name, kind=kind)
    track_end = 0.0
    for place, start, stop in zip(clips.places, clips.cuts[:-1], clips.cuts[1:], strict=True):
        if place > track_end:
            track.append(otio.schema.Gap(source_range=time_range(0, place - track_end)))
        elif place < track_end:  # The clip before has covered this one's start.
            start = min(start + track_end - place, stop)
            place = track_end

        media = otio.schema.ExternalReference(url, time_range(time_code, clips.cuts[-1]))
        media.name = path.name
        source_range = time_range(time_code + start, stop - start)
        track.append(otio.schema.Clip(path.name, media, source_range))
        track_end = place + stop - start
    return track


def _media_url(path: Path) -> str:
    """Return a plain path, unless it has characters that mean something in a URL.

    Resolve takes only plain paths, while OpenTimelineIO's adapters read a plain path as a URL.
    """
    absolute = path.resolve()
    if any(character in str(absolute) for character in "#?%"):
        return absolute.as_uri()
    return str(absolute)
