"""Robot Vision 2009 runs, in this project's own format: `7 KT`, `8 UK` for an unknown room, `9` for no decision."""

from collections.abc import Collection, Sequence
from pathlib import Path

from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.companions import RECORD, own_record
from firstrun.io.tables import DelimitedFile, as_whole

FORM = "number [ROOM]"


def text(answers: Sequence[str | None]) -> str:
    return "".join(
        f"{number} {room or ''}".rstrip() + "\n" for number, room in enumerate(answers, 1)
    )


def recorded_rooms(path: Path) -> list[str] | None:
    """Return the training rooms, from the JSON that `predict` wrote beside the run."""
    rooms = own_record(path.with_name(path.stem.removesuffix("_optional") + RECORD)).get(
        "known_rooms"
    )
    return list(map(str, rooms)) if isinstance(rooms, list) else None


def _other_room(room: str, known: Sequence[str]) -> str:
    return f"{quoted(room)} is neither {UNKNOWN} nor one of {', '.join(known)}; list other rooms in --known-rooms"


def read(
    path: Path, known_rooms: Sequence[str] | None = None, frames: Collection[int] | None = None
) -> dict[int, str | None]:
    """Return each frame's room, or None. With `known_rooms` and `frames`, anything outside them is an error."""
    table = DelimitedFile(
        path,
        FORM,
        " ",
        lambda row: len(row) <= 2 and as_whole(row[0]) is not None,
        names=("frame|number", "room"),
    )
    run: dict[int, str | None] = {}
    for line, (first, *said) in table.rows(1, 2):
        number, room = (
            table.whole(first, "frame number", line, least=1),
            room_code(said[0]) if said else None,
        )
        table.refuse_key(number, "frame", line, run, frames)
        if room and known_rooms is not None and room not in (*known_rooms, UNKNOWN):
            raise FileError(path, _other_room(room, known_rooms), line)
        run[number] = room
    return run


def check(
    path: Path, data: Path | None = None, known_rooms: Sequence[str] | None = None
) -> list[Fault]:
    checker = Checker(path)
    frames = range(1, len(read_sequence(data).photos) + 1) if data else None
    known = [room.upper() for room in known_rooms or recorded_rooms(path) or IDOL2_ROOMS]
    seen: dict[int, int] = {}
    for line, (number, *said) in checker.rows(" ", FORM, (1, 2)):
        checker.frame(number.lstrip("0") or number, seen, frames, line)
        if said and said[0].upper() not in (*known, UNKNOWN):
            checker.fault(line, _other_room(said[0], known))
    checker.complete(seen, frames, "frame")
    return checker.faults
