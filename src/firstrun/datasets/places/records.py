"""Reading the IDOL2 and COLD sequences of Robot Vision 2009.

A sequence is a folder of frames. A frame's name starts with its time, and may go on with its room
and the robot's pose:

    t1138915484.666746_rPA_x6.2_y8.5_a-1.6.png

COLD lists the rooms in localization/places.lst instead.
"""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from firstrun.datasets.benchmark import Inspection
from firstrun.errors import FileError, abbreviated
from firstrun.io.files import nothing_here, only_one, walk
from firstrun.io.tables import DelimitedFile
from firstrun.io.terminal import warn

# A one-person office, the corridor, a two-person office, the kitchen and the printer area.
IDOL2_ROOMS = ("BO", "CR", "EO", "KT", "PA")
UNKNOWN = "UK"  # Any room that training never saw.
SOURCE = "The sequences are those of IDOL2, from KTH; `firstrun demo` makes a small one"
# A t and the seconds, with or without decimals, up to an underscore or the end of the name.
_TIME = re.compile(r"t([0-9]+(?:\.[0-9]+)?)(?=_|$)", re.IGNORECASE)
# The room's code: what follows _r, up to an underscore or a space.
_ROOM = re.compile(r"_r([^_\s]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Sequence:
    """Frames in time order. The rooms are read apart, so that prediction cannot come upon them."""

    folder: Path
    photos: list[Path]
    times: list[float]  # In seconds.


def read_sequence(folder: Path) -> Sequence:
    """Find the frames of the one sequence in a folder, and put them in time order."""
    timed_photos = []
    untimed_photos = []
    for photo in walk(folder, (".png", ".jpg", ".jpeg"), depth=3):
        # COLD also has an omnidirectional camera, whose frames go by the same names.
        if photo.parent.name.lower() == "omni_cam":
            continue
        match = _TIME.match(photo.stem)
        if match:
            timed_photos.append((Decimal(match[1]), photo))  # A Decimal keeps every digit.
        else:
            untimed_photos.append(photo)
    if not timed_photos:
        expected = "frames named like t1138915484.666746_rPA_x6.2_y8.5_a-1.6.png"
        raise nothing_here(folder, expected, SOURCE)
    timed_photos.sort()

    parents = sorted({photo.parent for _, photo in timed_photos})
    frames_folder = only_one(folder, parents, "sequences", "name a sequence's own folder")
    skipped = [photo.name for photo in untimed_photos if photo.parent == frames_folder]
    if skipped:
        warn(
            f"{frames_folder}: passed over {abbreviated(skipped, 4)}, "
            "whose names do not start with t<time>"
        )

    for (time, photo), (next_time, next_photo) in pairwise(timed_photos):
        if time == next_time:
            raise FileError(
                next_photo,
                f"has the same time as {photo.name}, so their order is unknown; remove one",
            )
    photos = [photo for _, photo in timed_photos]
    times = [float(time) for time, _ in timed_photos]
    return Sequence(folder, photos, times)


def room_code(name: str) -> str:
    """Return a room's code in upper case. `Unknown` is another spelling of UK."""
    code = name.upper()
    return UNKNOWN if code == "UNKNOWN" else code


def _read_places_lists(folder: Path) -> dict[str, str]:
    """Return the rooms that the folder's places.lst files give, by file name in lower case."""

    def is_data(row: list[str]) -> bool:
        return len(row) == 2 and bool(_TIME.match(row[0]))

    rooms = {}
    for path in walk(folder, ["places.lst"], depth=3):
        table = DelimitedFile(path, "name room", " ", is_data)
        for _, (name, room) in table.rows(2, 2):
            rooms[name.lower()] = room
    return rooms


def listed_rooms(sequence: Sequence) -> list[str | None]:
    """Return each frame's room: from places.lst, or else from its name, or else None."""
    rooms_by_name = _read_places_lists(sequence.folder)
    rooms: list[str | None] = []
    for photo in sequence.photos:
        listed = rooms_by_name.get(photo.name.lower())
        in_name = _ROOM.search(photo.stem)
        if listed:
            rooms.append(room_code(listed))
        elif in_name:
            rooms.append(room_code(in_name[1]))
        else:
            rooms.append(None)
    return rooms


def _no_room_error(photo: Path) -> FileError:
    return FileError(
        photo,
        "has no room, in its name (_rKT_) or in localization/places.lst; use a labelled sequence",
    )


def read_rooms(sequence: Sequence) -> list[str]:
    """Return each frame's room, and refuse a sequence in which any frame lacks one."""
    rooms = []
    for photo, room in zip(sequence.photos, listed_rooms(sequence), strict=True):
        if room is None:
            raise _no_room_error(photo)
        rooms.append(room)
    return rooms


def items(data: Path) -> list[int]:
    """Return each frame's number, from 1 in time order."""
    count = len(read_sequence(data).photos)
    return list(range(1, count + 1))


def inspect(data: Path) -> Inspection:
    """Count a sequence's frames and rooms."""
    sequence = read_sequence(data)
    rooms = listed_rooms(sequence)
    named_rooms = [room for room in rooms if room]

    faults = []
    if named_rooms:  # A sequence with no room at all is a test sequence, and no fault.
        for photo, room in zip(sequence.photos, rooms, strict=True):
            if not room:
                faults.append(_no_room_error(photo).fault)

    facts = {
        "frames": len(rooms),
        "seconds": sequence.times[-1] - sequence.times[0],
        "room_changes": sum(before != after for before, after in pairwise(named_rooms)),
        "rooms": dict(sorted(Counter(named_rooms).items())),
    }
    return Inspection(facts, faults, sequence.photos)
