"""A generated event, with five galleries whose clocks are wrong.

Sound links the galleries 01, 02 and 03, and photos link 04 to 01. Gallery 05 shares nothing.
"""

from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from scipy.io import wavfile

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.events import runs
from firstrun.io.files import replacing, write_text


class _Take(NamedTuple):
    """What one gallery recorded of a piece of music."""

    gallery: str
    start: int  # In seconds into the piece.
    seconds: int


RATE = 16000  # Samples a second.
START = datetime(2015, 5, 16, 10)  # The event's start, by the reference's clock.
# Each gallery's clock minus the reference's, in seconds.
OFFSETS = {"01": 0.0, "02": 7231.25, "03": -86112.5, "04": 3725.0, "05": 31_536_000.0}
# By what share each recorder's sample rate is too high.
_DRIFTS = {"01": 0.0, "02": 80e-6, "03": -120e-6, "05": 0.0}
# The takes of each piece, by the second of the event at which it is played.
_PIECES = {
    0: [_Take("01", start=0, seconds=25), _Take("02", start=6, seconds=24)],
    1800: [_Take("02", start=9, seconds=20), _Take("03", start=0, seconds=22)],
    9000: [_Take("05", start=0, seconds=15)],
}
_PIECE_SECONDS = 31
_NOTES_PER_SECOND = 6
_LOWEST_PITCH = 110  # In hertz.
_PHOTO_SIZE = (96, 72)
_VIEWS = 6  # Two galleries photograph each.
_VIEWS_PER_CLUSTER = 3


def music(seconds: float, generator: np.random.Generator, rate: int = RATE) -> np.ndarray:
    """Synthesise plucked notes at random times, and return (seconds * rate,) float32 samples."""
    length = int(seconds * rate)
    sound = np.zeros(int((seconds + 1) * rate), np.float32)  # With room for the last note.
    times = np.arange(rate // 2) / rate  # A note lasts half a second.
    starts = generator.integers(length, size=int(_NOTES_PER_SECOND * seconds))
    for start in starts:
        pitch = _LOWEST_PITCH * 2 ** generator.uniform(0, 3)  # Within three octaves.
        harmonics = [np.sin(2 * np.pi * pitch * order * times) / order for order in (1, 2, 3, 4)]
        tone = sum(harmonics) * np.exp(-8 * times)
        loudness = generator.uniform(0.03, 0.15)
        pluck = generator.normal(size=len(times)) * np.exp(-40 * times)  # A short burst of noise.
        sound[start : start + len(times)] += loudness * (tone + pluck)
    return sound[:length]


def write_wav(path: Path, samples: np.ndarray, rate: int = RATE) -> None:
    """Write a 16-bit WAV file of (samples,) or (samples, channels), which run from -1 to 1."""
    integers = (samples.clip(-1, 1) * 32767).astype("<i2")
    with replacing(path) as file:
        wavfile.write(file, rate, integers)


def _clock_time(gallery: str, seconds: int) -> datetime:
    """Return what a gallery's clock shows, so many seconds into the event."""
    return START + timedelta(seconds=seconds + OFFSETS[gallery])


def _record(piece: np.ndarray, take: _Take, rng: np.random.Generator) -> np.ndarray:
    """Return a take's samples, with its recorder's drift and noise."""
    steps = np.arange(take.seconds * RATE) / (1 + _DRIFTS[take.gallery])
    samples = np.interp(take.start * RATE + steps, np.arange(len(piece)), piece)
    return samples + rng.normal(0, 0.02, len(samples))


def _write_recordings(event: Path, rng: np.random.Generator) -> dict[str, int]:
    """Write the takes and their timestamps.csv. Return each file's cluster, which is its piece."""
    clusters = {}
    timestamps = []
    for cluster, (played_at, takes) in enumerate(_PIECES.items(), start=1):
        piece = music(_PIECE_SECONDS, rng)
        for take in takes:
            name = f"{take.gallery}/take{cluster}.wav"
            write_wav(event / name, _record(piece, take, rng))
            clusters[name] = cluster
            time = _clock_time(take.gallery, played_at + take.start)
            timestamps.append(f"{name},{time}\n")
    write_text(event / "timestamps.csv", "".join(timestamps))
    return clusters


def _write_photos(event: Path, rng: np.random.Generator) -> dict[str, int]:
    """Write two galleries' photos of the same views, dated by EXIF. Return each file's cluster."""
    clusters = {}
    for view in range(_VIEWS):
        pixels = drawing.scene(_PHOTO_SIZE, view, _VIEWS, rng)
        # The photos start an hour in, and 40 s apart, with a pause of half an hour between groups.
        group = view // _VIEWS_PER_CLUSTER
        seen_at = 3600 + 1800 * group + 40 * view
        for gallery in ("01", "04"):
            delay = int(rng.integers(5))
            time = _clock_time(gallery, seen_at + delay)
            exif = Image.Exif()
            tags = exif.get_ifd(ExifTags.IFD.Exif)
            tags[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"

            name = f"{gallery}/photo{view + 1}.jpg"
            exposure = rng.uniform(0.95, 1.05)
            drawing.save(event / name, pixels * exposure, rng, exif=exif)
            clusters[name] = len(_PIECES) + 1 + group
    return clusters


def make(folder: Path) -> Demo:
    """Fill the folder with the event's galleries, and with its true offsets and clusters."""
    rng = np.random.default_rng(0)
    event = folder / "galleries"
    clusters = _write_recordings(event, rng)
    clusters.update(_write_photos(event, rng))

    truth = folder / "truth"
    write_text(truth / "offsets.txt", runs.offsets_text(OFFSETS))
    write_text(truth / "clusters.txt", runs.clusters_text(clusters))

    # A run that never looked trusts every clock, and puts all the files in one cluster.
    chance = {
        "_offsets.txt": runs.offsets_text(dict.fromkeys(OFFSETS, 0.0)),
        "_clusters.txt": runs.clusters_text(dict.fromkeys(clusters, 1)),
    }
    return Demo(train=event, test=event, truth=truth, chance=chance)
