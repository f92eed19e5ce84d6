"""Matches that are known to be real or not: from an event's truth, or from degraded, shifted copies of its media."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.signal import fftconvolve

from firstrun.media.sound import RATE
from firstrun.models.events.media import Media
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.sync import motion
from firstrun.sync.bands import band_series
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import MOTION, PICTURE, SOUND, Link
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.sync.sound import Sound, sound_links

COPIES = 48
Example = tuple[Link, bool]
# How far a match may be from the true lag and still be real. True starts come from stamps, which are whole seconds.
_TOLERANCES = {SOUND: 1.5, MOTION: 1.5, PICTURE: 1200.0}


def from_truth(links: Sequence[Link], starts: np.ndarray) -> Iterator[Example]:
    """`starts` holds the true start of whatever the links connect, or NaN."""
    for link in links:
        if not np.isnan(error := starts[link.second] - starts[link.first] - link.lag):
            yield link, bool(abs(error) < _TOLERANCES[link.kind])


def of_event(media: Media, pictures: Pictures, xp: Arrays, truth: Mapping[str, float | None]) -> list[Example]:
    """Every link of an event whose offsets are known."""
    starts = media.readings - np.array([truth.get(item.gallery) for item in media.items], float)
    between_recordings = from_truth(media.recording_links(xp, MATCH_WEIGHTS), starts)
    return [*between_recordings, *from_truth(media.picture_links(pictures), starts[pictures.files])]


def _another_microphone(samples: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """With drift, reverberation and noise, from slight to hopeless."""
    times = np.arange(len(samples))
    drifted = np.interp(times * (1 + generator.uniform(-2e-4, 2e-4)), times, samples)
    room = (
        generator.normal(size=RATE // 2)
        * np.exp(-np.arange(RATE // 2) / generator.uniform(100, 800))
        * generator.uniform(0, 0.15)
    )
    room[0] = generator.choice([-1, 1])
    heard = fftconvolve(drifted, room)[: len(samples)]
    return heard / (heard.std() + 1e-9) + generator.normal(size=len(heard)) * 10 ** generator.uniform(-1, 1)


def sound_copies(xp: Arrays, sounds: Sequence[Sound], generator: np.random.Generator) -> Iterator[Example]:
    """A copy that is played backwards has the same voices and colour, and no real match."""
    usable = [sound for sound in sounds if len(sound.samples()) > 4 * RATE and len(sound.series)]
    for n in range(COPIES if usable else 0):
        source = usable[n % len(usable)]
        length = min(int(RATE * 2 * 20 ** generator.random()), len(source.samples()) - RATE)
        start, backwards = int(generator.integers(len(source.samples()) - length)), generator.random() < 0.4
        copy = _another_microphone(source.samples()[start : start + length].astype(float), generator)[
            :: -1 if backwards else 1
        ]
        for link in sound_links(xp, [source, Sound(copy.view, band_series(copy))], lambda a, b: True, MATCH_WEIGHTS):
            if backwards or abs(link.lag - start / RATE) < 0.02:  # Any other match may be a true repeat.
                yield link, not backwards


def motion_copies(xp: Arrays, series: Sequence[np.ndarray], generator: np.random.Generator) -> Iterator[Example]:
    """Another camera sees part of the same motion, and some of its own."""
    usable = [ticks.astype(np.float32) for ticks in series if len(ticks) > 16 * motion.FPS]
    for n in range(COPIES if usable else 0):
        source = usable[n % len(usable)]
        length = int(generator.integers(8 * motion.FPS, min(len(source) * 3 // 4, 120 * motion.FPS)))
        start, own = generator.integers(len(source) - length, size=2)
        shared = 0 if generator.random() < 0.4 else generator.uniform(0.4, 0.95)
        copy = shared * source[start : start + length] + np.sqrt(1 - shared**2) * source[own : own + length][::-1]
        for link in motion.motion_links(xp, [source, copy], lambda a, b: True):
            yield link, bool(shared) and abs(link.lag - start / motion.FPS) < 0.3


def picture_copies(
    pictures: Pictures, cropped: np.ndarray, owners: np.ndarray, readings: np.ndarray
) -> Iterator[Example]:
    """A picture matches its own mirrored crop, and not a picture that the same camera took hours later."""
    count = len(cropped)
    features, nowhere = np.concatenate([pictures.features, cropped]), np.full((2 * count, 2), np.nan)
    both = Pictures(np.tile(pictures.files, 2), np.tile(pictures.times, 2), features, nowhere)
    for link in picture_links(both, np.arange(2 * count) // count):
        a, b = link.first, link.second - count
        if a == b or (owners[a] == owners[b] and abs(readings[a] - readings[b]) > 3 * _TOLERANCES[PICTURE]):
            yield link, a == b
