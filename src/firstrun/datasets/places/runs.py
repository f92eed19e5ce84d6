"""Robot Vision 2009 runs, in this project's own format.

A line has a frame's number, from 1 in time order. Then comes its room, or `UK` for an unknown room,
or nothing for no decision:

    7 KT
    8 UK
    9
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.companions import RECORD, read_record
from firstrun.io.tables import DelimitedFile, as_whole

FORM = "number [ROOM]"


def text(answers: Sequence[str | None]) -> str:
    """Return the text of a run file, from each frame's room or None, in time order."""
    lines = []
    for number, room in enumerate(answers, start=1):
        line = f"{number} {room or ''}".rstrip()
        lines.append(line + "\n")
    return "".join(lines)


def recorded_rooms(path: Path) -> list[str] | None:
    """Return the training rooms, from the JSON that `predict` wrote beside the run."""
    run_name = path.stem.removesuffix("_optional")  # The two runs share one JSON.
    record = read_record(path.with_name(run_name + RECORD))
    rooms = record.get("known_rooms")
    if not isinstance(rooms, list):
        return None
    return [str(room) for room in rooms]


def _other_room_message(room: str, known: Sequence[str]) -> str:
    return (
        f"{quoted(room)} is neither {UNKNOWN} nor one of {', '.join(known)}; "
        "list other rooms in --known-rooms"
    )


def _is_data(row: list[str]) -> bool:
    return len(row) <= 2 and as_whole(row[0]) is not None


def read(
    path: Path, known_rooms: Sequence[str] | None = None, frames: Collection[int] | None = None
) -> dict[int, str | None]:
    """Return each frame's room, or None for no decision, by the frame's number.

    With `known_rooms`, any other room but UK is an error; and with `frames`, any other number.
    """
    table = DelimitedFile(path, FORM, " ", _is_data, names=("frame|number", "room"))
    run: dict[int, str | None] = {}
    for line, fields in table.rows(1, 2):
        number = table.whole(fields[0], "frame number", line, minimum=1)
        room = room_code(fields[1]) if len(fields) == 2 else None
        table.refuse_key(number, "frame", line, run, frames)
        if room and known_rooms is not None and room not in (*known_rooms, UNKNOWN):
            raise FileError(path, _other_room_message(room, known_rooms), line)
        run[number] = room
    return run


def check(
    path: Path, data: Path | None = None, known_rooms: Sequence[str] | None = None
) -> list[Fault]:
    """Return every way in which a run departs from the format.

    Args:
        path: the run file.
        data: the test sequence, each of whose frames must then have a line.
        known_rooms: by default those in the run's JSON, or else IDOL2's.
    """
    checker = Checker(path)
    frames = None
    if data:
        frames = range(1, len(read_sequence(data).photos) + 1)
    rooms = known_rooms or recorded_rooms(path) or IDOL2_ROOMS
    known = [room.upper() for room in rooms]

    line_of_frame: dict[int, int] = {}
    for line, fields in checker.rows(" ", FORM, (1, 2)):
        number = fields[0].lstrip("0") or fields[0]  # It may be padded, as in 00001.
        checker.frame(number, line_of_frame, frames, line)
        if len(fields) == 2 and fields[1].upper() not in (*known, UNKNOWN):
            checker.fault(line, _other_room_message(fields[1], known))
    checker.complete(line_of_frame, frames, "frame")
    return checker.faults
