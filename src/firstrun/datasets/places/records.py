"""Reading the sequences of Robot Vision 2009: IDOL2's, COLD's, and a user's own.

A sequence is a folder of frames. A frame's name starts with its time, and may go on with its room
and the robot's pose:

    t1138915484.666746_rPA_x6.2_y8.5_a-1.6.png

COLD lists the rooms in localization/places.lst instead. A user's own frames may have any names.
Their rooms are then those of a labels.csv, as for robot2014, or their folders' names.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.frame_files import DEPTH_FOLDER, PHOTO_FOLDER, split_by_kind, time_stamp
from firstrun.datasets.placement import part_named
from firstrun.datasets.room_labels import Frame
from firstrun.datasets.room_table import read_table
from firstrun.errors import FileError, abbreviated
from firstrun.grouping import grouped
from firstrun.io.files import natural, nothing_here, only_one, walk
from firstrun.io.tables import DelimitedFile
from firstrun.io.terminal import note, warn

# A one-person office, the corridor, a two-person office, the kitchen and the printer area.
IDOL2_ROOMS = ("BO", "CR", "EO", "KT", "PA")
UNKNOWN = "UK"  # Any room that training never saw.
SOURCE = "The sequences are those of IDOL2, from KTH; `firstrun demo` makes a small one"
# A t and the seconds, with or without decimals, up to an underscore or the end of the name.
_TIME = re.compile(r"t([0-9]+(?:\.[0-9]+)?)(?=_|$)", re.IGNORECASE)
# The room's code: what follows _r, up to the pose or a space. It may have underscores of its own.
_ROOM = re.compile(r"_r(?!gb$)([^_\s]\S*?)(?=_[xya]-?\d|\s|$)", re.IGNORECASE)
_COUNTER = re.compile(r"_\d+$")
# A folder with such a name holds a sequence, and is no room.
_NO_ROOM = re.compile(r"(?i)(seq(uence)?|run|walk|recording|session|day|night|std_cam)[\W_\d]*")
_ENDINGS = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True)
class Sequence:
    """Frames in time order. The rooms are read apart, so that prediction cannot come upon them.

    Attributes:
        times: in seconds; or the frames' positions, if their names have no times.
        table: the labels.csv that lists the frames, if one does.
        has_room_folders: whether each frame lies in a folder that is named for its room.
    """

    folder: Path
    photos: list[Path]
    times: list[float]
    table: Path | None = None
    has_room_folders: bool = False


def _table_in(folder: Path) -> Path | None:
    tables = walk(folder, ["labels.csv"], depth=0) if folder.is_dir() else []
    return next((table for table in tables if table.name.lower() == "labels.csv"), None)


def _all_rows(table: Path) -> list[Frame]:
    listed = read_table(table)
    return [*listed.training, *listed.validation, *listed.test]


def _time_of(photo: Path) -> Decimal | None:
    match = _TIME.match(photo.stem)
    return Decimal(match[1]) if match else time_stamp(photo)  # A Decimal keeps every digit.


def _own_sequence(folder: Path, photos: list[Path], **source: Any) -> Sequence:
    """Order a user's frames: by their times; or else by their names, with frame2 before frame10."""
    photo_at = {_time_of(photo): photo for photo in photos}
    times = sorted(time for time in photo_at if time is not None)
    if len(times) == len(photos):  # Each has a time of its own.
        photos = [photo_at[time] for time in times]
        return Sequence(folder, photos, [float(time) for time in times], **source)

    # Where no name repeats, the frames of one walk have been sorted into the folders.
    names_differ = len({photo.name for photo in photos}) == len(photos)
    photos = sorted(photos, key=lambda photo: natural(photo.name if names_differ else photo))
    return Sequence(folder, photos, list(map(float, range(len(photos)))), **source)


def _are_room_folders(parents: Collection[Path]) -> bool:
    for parent in parents:
        name = parent.name
        if part_named(name) or PHOTO_FOLDER.fullmatch(name) or _NO_ROOM.fullmatch(name):
            return False
    return len(parents) > 1 and len({parent.parent for parent in parents}) == 1


def read_sequence(folder: Path) -> Sequence:
    """Find the frames of the one sequence in a folder, and put them in time order.

    Of a table that splits its frames, these are the test rows.
    """
    table = _table_in(folder)
    if table:
        frames = read_table(table).test
        if not frames:
            raise FileError(table, "no row is marked test, so there is nothing to predict")
        # One group follows another, even if their times overlap.
        groups = grouped((frame.placement.group, frame.photo) for frame in frames)
        walks = [_own_sequence(folder, photos) for photos in groups.values()]
        photos = [photo for one_walk in walks for photo in one_walk.photos]
        times = [time for one_walk in walks for time in one_walk.times]
        return Sequence(folder, photos, times, table)

    photos = []
    for photo in walk(folder, _ENDINGS, depth=3):
        # COLD also has an omnidirectional camera, whose frames go by the same names.
        name = photo.parent.name
        if name.lower() != "omni_cam" and not DEPTH_FOLDER.fullmatch(name):
            photos.append(photo)
    if not photos:
        expected = "frames, such as t1138915484.666746_rPA_x6.2_y8.5_a-1.6.png or frame1.png"
        raise nothing_here(folder, expected, SOURCE)

    timed_photos = [photo for photo in photos if _TIME.match(photo.stem)]
    names_have_rooms = any(_ROOM.search(photo.stem) for photo in timed_photos)
    parents = sorted({photo.parent for photo in photos})
    if _are_room_folders(parents) and not names_have_rooms:
        photos, _ = split_by_kind(photos)
        return _own_sequence(folder, photos, has_room_folders=True)
    if timed_photos:
        return _timed_sequence(folder, photos)
    only_one(folder, parents, "sequences", "name a sequence's own folder")
    photos, _ = split_by_kind(photos)
    return _own_sequence(folder, photos)


def _timed_sequence(folder: Path, photos: list[Path]) -> Sequence:
    """Return the sequence of the frames whose names start with their time, as IDOL2's do."""
    timed_photos = []
    untimed_photos = []
    for photo in photos:
        match = _TIME.match(photo.stem)
        if match:
            timed_photos.append((Decimal(match[1]), photo))
        else:
            untimed_photos.append(photo)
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
    """Return a room's code: in upper case, with _ for a space. `Unknown` is a spelling of UK."""
    code = "_".join(name.upper().split())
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


def _rooms_in_names(photos: list[Path]) -> list[str | None]:
    """Return the room in each timed frame's name, without any counter at its end."""
    rooms = []
    for photo in photos:
        match = _ROOM.search(photo.stem) if _TIME.match(photo.stem) else None
        rooms.append(match[1] if match else None)
    if len(set(rooms)) == len(rooms):  # No room has a single frame, so the numbers count frames.
        return [room and _COUNTER.sub("", room) for room in rooms]
    return rooms


def listed_rooms(sequence: Sequence) -> list[str | None]:
    """Return each frame's room: from its table, its folder, places.lst or its name; or None."""
    rooms: list[str | None]
    if sequence.table:
        frames = _all_rows(sequence.table)
        room_of = {frame.photo: frame.truth.room for frame in frames if frame.truth}
        rooms = [room_of.get(photo) for photo in sequence.photos]
    elif sequence.has_room_folders:
        rooms = [photo.parent.name for photo in sequence.photos]
    else:
        room_of_name = _read_places_lists(sequence.folder)
        pairs = zip(sequence.photos, _rooms_in_names(sequence.photos), strict=True)
        rooms = [room_of_name.get(photo.name.lower(), in_name) for photo, in_name in pairs]
    return [room_code(room) if room else None for room in rooms]


def _labelled_sequences(folder: Path) -> tuple[list[Sequence], Sequence | None]:
    """Return a folder's sequences for training; and any that its table marks for validation.

    A table has a sequence for each of its groups, and its rows without a room are left out.
    """
    table = _table_in(folder)
    if not table:
        return [read_sequence(folder)], None

    listed = read_table(table)
    training = [frame for frame in listed.training if frame.truth and frame.truth.room]
    if not training:
        raise FileError(table, "no training row has a room; --columns room=TITLE names its column")
    left_out = len(listed.training) - len(training)
    if left_out:
        note(f"{table}: left out {left_out} of {len(listed.training)} frames, with no label")

    groups = grouped((frame.placement.group, frame.photo) for frame in training)
    sequences = [_own_sequence(folder, photos, table=table) for photos in groups.values()]
    validation = [frame.photo for frame in listed.validation if frame.truth]
    return sequences, _own_sequence(folder, validation, table=table) if validation else None


def training_and_validation(
    folders: Collection[Path], validation: Path | None
) -> tuple[list[Sequence], Sequence | None]:
    """Return the sequences to train on, and the one to validate on, if there is one.

    That is the folder `validation`, or else the rows that the training folders' tables mark.
    """
    sequences = []
    held_out = None
    for folder in folders:
        training, marked = _labelled_sequences(folder)
        sequences += training
        if marked and held_out and not validation:
            raise FileError(folder, "is a second folder with validation rows; keep those of one")
        held_out = marked or held_out
    if not validation:
        return sequences, held_out

    table = _table_in(validation)
    photos = [frame.photo for frame in read_table(table).validation] if table else []
    if photos:
        return sequences, _own_sequence(validation, photos, table=table)
    return sequences, read_sequence(validation)


def _no_room_error(photo: Path) -> FileError:
    return FileError(
        photo,
        "has no room; give it in its name (_rKT_), by a folder for each room, or in a labels.csv",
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
    table = _table_in(data)
    if table:
        photos = list(dict.fromkeys(frame.photo for frame in _all_rows(table)))
        if not photos:
            raise FileError(table, "no line holds data")
        sequence = _own_sequence(data, photos, table=table)
    else:
        sequence = read_sequence(data)
    rooms = listed_rooms(sequence)
    named_rooms = [room for room in rooms if room]

    faults = []
    # A sequence with no room at all is a test sequence, and a table may label only a part.
    if named_rooms and not table:
        for photo, room in zip(sequence.photos, rooms, strict=True):
            if not room:
                faults.append(_no_room_error(photo).fault)

    facts = {
        "frames": len(rooms),
        "seconds": sequence.times[-1] - sequence.times[0],
        "room_changes": sum(before != after for before, after in pairwise(named_rooms)),
        "rooms": dict(sorted(Counter(named_rooms).items())),
    }
    if _time_of(sequence.photos[0]) is None:
        del facts["seconds"]
    return Inspection(facts, faults, sequence.photos)
