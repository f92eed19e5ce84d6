"""The labelled frames of one or more sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, check_or_raise
from firstrun.config import Settings
from firstrun.datasets.places.records import UNKNOWN, read_rooms, read_sequence
from firstrun.errors import FileError
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder


@dataclass(frozen=True)
class Frames:
    """The labelled frames of the training sequences, and then those of the validation sequence."""

    photos: list[Path]
    rooms: list[str]
    labels: np.ndarray
    sequence: np.ndarray
    trains: np.ndarray


def read_checked(
    data: Sequence[Path], settings: Settings, validation: Path | None = None
) -> tuple[tuple[Frames, Sources], list[str]]:
    """Return the frames, their checked files, and the fingerprint of both."""
    drives = []
    for folder in [*data, *filter(None, [validation])]:
        sequence = read_sequence(folder)
        drives.append(
            list(zip(sequence.photos, read_rooms(sequence), strict=True))[: settings.limit]
        )
    rooms = sorted({room for drive in drives[: len(data)] for _, room in drive} - {UNKNOWN})
    if not rooms:
        raise FileError(
            data[0], f"every frame's room is {UNKNOWN}; train on a sequence of known rooms"
        )
    if validation and (strays := sum(room not in rooms for _, room in drives[-1])):
        warn(f"{validation}: passed over {strays} frame(s) in rooms that training lacks")
    kept = [
        (n, photo, rooms.index(room))
        for n, drive in enumerate(drives)
        for photo, room in drive
        if room in rooms
    ]
    numbers = np.array([n for n, _, _ in kept])
    labels = np.array([label for _, _, label in kept])
    frames = Frames([photo for _, photo, _ in kept], rooms, labels, numbers, numbers < len(data))
    if len(frames.rooms) == 1:
        warn(
            f"all training frames are in {frames.rooms[0]}, so the boundary of unknown rooms is a guess"
        )
    sources = check_or_raise(frames.photos, PhotoDecoder, settings)
    if not any(sources.digests[: frames.trains.sum()]):
        raise FileError(data[0], "holds no frame that can be read; copy it again")
    fingerprint = digest_of(
        sources.fingerprint, frames.labels.tolist(), frames.sequence.tolist(), frames.rooms
    )
    return (frames, sources), [fingerprint]
