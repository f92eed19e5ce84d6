"""Robot Vision 2009: IDOL2 and COLD sequences, whose file names carry the time and may carry the room."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.errors import Fault, FileError, abbreviated
from firstrun.io.files import nothing_here, only_one, walk
from firstrun.io.tables import DelimitedFile
from firstrun.io.terminal import warn

IDOL2_ROOMS = ("BO", "CR", "EO", "KT", "PA")
UNKNOWN = "UK"
SOURCE = "The sequences are those of IDOL2, from KTH; `firstrun demo` makes a small one"
_TIME = re.compile(r"t([0-9]+(?:\.[0-9]+)?)(?=_|$)", re.IGNORECASE)
_ROOM = re.compile(r"_r([^_\s]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Sequence:
    """Frames in time order. The rooms are read apart, so that prediction cannot come upon them."""

    folder: Path
    photos: list[Path]
    times: list[float]


def read_sequence(folder: Path) -> Sequence:
    # COLD also has an omnidirectional camera, whose frames go by the same names.
    photos = [
        p
        for p in walk(folder, (".png", ".jpg", ".jpeg"), depth=3)
        if p.parent.name.lower() != "omni_cam"
    ]
    timed = sorted(
        (Decimal(match[1]), photo) for photo in photos if (match := _TIME.match(photo.stem))
    )
    if not timed:
        raise nothing_here(
            folder, "frames named like t1138915484.666746_rPA_x6.2_y8.5_a-1.6.png", SOURCE
        )
    home = only_one(
        folder,
        sorted({photo.parent for _, photo in timed}),
        "sequences",
        "name a sequence's own folder",
    )
    if strays := [
        photo.name for photo in photos if photo.parent == home and not _TIME.match(photo.stem)
    ]:
        warn(f"{home}: passed over {abbreviated(strays, 4)}, whose names do not start with t<time>")
    for (time, photo), (next_time, next_photo) in pairwise(timed):
        if time == next_time:
            raise FileError(
                next_photo,
                f"has the same time as {photo.name}, so their order is unknown; remove one",
            )
    return Sequence(folder, [photo for _, photo in timed], [float(time) for time, _ in timed])


def room_code(name: str) -> str:
    """Return a room's code in upper case. `Unknown` is another spelling of UK."""
    return UNKNOWN if name.upper() == "UNKNOWN" else name.upper()


def listed_rooms(sequence: Sequence) -> list[str | None]:
    listed: dict[str, str] = {}
    for path in walk(sequence.folder, ["places.lst"], depth=3):
        table = DelimitedFile(
            path, "name room", " ", lambda row: len(row) == 2 and bool(_TIME.match(row[0]))
        )
        listed |= {name.lower(): room for _, (name, room) in table.rows(2, 2)}
    rooms = (
        listed.get(p.name.lower()) or ((match := _ROOM.search(p.stem)) and match[1])
        for p in sequence.photos
    )
    return [room_code(room) if room else None for room in rooms]


def _unlabelled(photo: Path) -> FileError:
    return FileError(
        photo,
        "has no room, in its name (_rKT_) or in localization/places.lst; use a labelled sequence",
    )


def read_rooms(sequence: Sequence) -> list[str]:
    rooms = listed_rooms(sequence)
    if None in rooms:
        raise _unlabelled(sequence.photos[rooms.index(None)])
    return [room for room in rooms if room]


def items(data: Path) -> list[int]:
    """Return each frame's number, in time order."""
    return list(range(1, len(read_sequence(data).photos) + 1))


def inspect(data: Path) -> Inspection:
    sequence = read_sequence(data)
    rooms = listed_rooms(sequence)
    faults: list[Fault] = []
    if any(rooms):
        faults = [
            _unlabelled(photo).fault
            for photo, room in zip(sequence.photos, rooms, strict=True)
            if not room
        ]
    facts = {
        "frames": len(rooms),
        "seconds": sequence.times[-1] - sequence.times[0],
        "room_changes": sum(before != after for before, after in pairwise(filter(None, rooms))),
        "rooms": dict(sorted(Counter(filter(None, rooms)).items())),
    }
    return Inspection(facts, faults, sequence.photos)
