"""Matches that an event's truth shows to be real or not."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from firstrun.models.events.media import Media
from firstrun.models.events.pictures import Pictures
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import MOTION, PICTURE, SOUND, Link
from firstrun.sync.method import MATCH_WEIGHTS

Example = tuple[Link, bool]
# How far a match may be from the true lag and still be real. True starts come from stamps, which are whole seconds.
_TOLERANCES = {SOUND: 1.5, MOTION: 1.5, PICTURE: 1200.0}


def from_truth(links: Sequence[Link], starts: np.ndarray) -> Iterator[Example]:
    """Judge each link. `starts` holds the true start of whatever the links connect, or NaN."""
    for link in links:
        if not np.isnan(error := starts[link.second] - starts[link.first] - link.lag):
            yield link, bool(abs(error) < _TOLERANCES[link.kind])


def of_event(media: Media, pictures: Pictures, xp: Arrays, truth: Mapping[str, float | None]) -> list[Example]:
    """Judge every link of an event whose offsets are known."""
    starts = media.readings - np.array([truth.get(item.gallery) for item in media.items], float)
    between_recordings = from_truth(media.recording_links(xp, MATCH_WEIGHTS), starts)
    return [*between_recordings, *from_truth(media.picture_links(pictures), starts[pictures.files])]
