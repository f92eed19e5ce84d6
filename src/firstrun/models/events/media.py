"""An event's media, read and checked, and the links between them. No bad file stops it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache import digest_of, file_digest
from firstrun.cache.sources import Sources, hash_and_check
from firstrun.config import Settings
from firstrun.datasets.events import runs
from firstrun.datasets.events.records import Event, doubts_of, faults_of, picture_rows, read_event
from firstrun.datasets.events.scoring import truth_file
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.models.events.stamps import sharing_a_stamp
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import Link
from firstrun.sync.recordings import Recordings, recording_links
from firstrun.sync.sound import Sound


def dated_event(data: Path, limit: int | None = None) -> Event:
    """Read an event with its capture times, and warn of each that is missing or doubtful."""
    event = read_event(data, limit)
    for fault in (*faults_of(event), *doubts_of(event)):
        warn(fault)
    return event


class Media:
    """Arrays have a row for each file of the event."""

    def __init__(self, event: Event, workers: int = 0) -> None:
        self.event, self.items = event, event.items
        self.reference = event.galleries[0]
        self.solved: Any = None  # What a GallerySynchronizer last made of it.
        self.captures = [item.capture for item in self.items]
        self.recordings = Recordings.of([item.path for item in self.items], self.captures, workers)
        self.videos = [row for row, capture in enumerate(self.captures) if capture.video]
        photos = [item.path for item in self.items if item.capture.photo]
        self.photo_sources = hash_and_check(photos, PhotoDecoder, workers)
        self.recording_sources = Sources(self.recordings.paths, list(self.recordings.digests))
        self.video_sources = self.recording_sources.take(self.videos)
        self.galleries = np.array([event.galleries.index(item.gallery) for item in self.items])
        self.positions = np.array([(c.lat, c.lon) for c in self.captures], float)
        self.readings = np.array([capture.start for capture in self.captures])

    @cached_property
    def sounds(self) -> Sequence[Sound]:
        return self.recordings.sounds()

    def pictures(self, features: np.ndarray, token_width: int | None = None) -> Pictures:
        """Return the readable pictures. `features` has a row for each photo and key frame, and zeros for a bad one."""
        files, times = map(np.array, picture_rows(self.event))
        readable = features.any(1)
        files = files[readable].astype(int)
        return Pictures(
            files, times[readable], features[readable], self.positions[files], token_width
        )

    def recording_links(self, xp: Arrays, weights: np.ndarray) -> list[Link]:
        takes = {row: rows[0] for rows in sharing_a_stamp(self.items) for row in rows}

        def wanted(
            a: int, b: int
        ) -> bool:  # One device does not record twice at once, unless on parallel tracks.
            dated = self.captures[a].time and self.captures[b].time
            return (
                self.galleries[a] != self.galleries[b]
                or not dated
                or takes.get(a, a) == takes.get(b, b)
            )

        return recording_links(xp, self.recordings, self.sounds, wanted, weights)

    def picture_links(self, pictures: Pictures) -> list[Link]:
        """Match pictures between galleries; and within one, across its clocks and for the undated."""
        owners = [
            2 * self.galleries[n] + c.zoned if c.time else -1 - n
            for n, c in enumerate(self.captures)
        ]
        return picture_links(pictures, np.array(owners)[pictures.files])


def read_training(
    data: Path, settings: Settings, truth: Path | None = None
) -> tuple[tuple[Media, Mapping[str, float | None] | None], list[str]]:
    """Return the media, the true offsets if they are given, and the fingerprint of both."""
    media = Media(dated_event(data, settings.limit), settings.workers)
    offsets = (
        runs.read_offsets(truth_file(truth), None if settings.limit else media.event.galleries)
        if truth
        else None
    )
    files = digest_of(
        media.recordings.digests, media.photo_sources.digests, [own.time for own in media.captures]
    )
    return (media, offsets), [digest_of(files, truth and file_digest(truth_file(truth)))]
