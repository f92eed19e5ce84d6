"""Robot Vision 2014 runs, in the organisers' format.

A line has a frame's number, its room or `Unknown`, and every object, with `!` when it is absent:

    7 Toilet !Extinguisher !Chair !Printer !Bookshelf Urinal Trash !Phone !Fridge
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.room_labels import OBJECTS, ROOMS, VISIO_SPELLINGS, Answer, Labels, official
from firstrun.datasets.rooms.records import read_test
from firstrun.errors import Fault, FileError, quoted, suggestion
from firstrun.io.checker import Checker
from firstrun.io.companions import RECORD, read_record
from firstrun.io.tables import DelimitedFile, as_whole
from firstrun.io.terminal import warn

ABSTAIN = "Unknown"
FORM = "number Room Object !AbsentObject ..."
_FIELD_COUNTS = range(2, 1000)  # The number and the room, and then any likely number of objects.
_DETACHED_MARK = re.compile(r"!\s+")  # The ! of "! Chair", with the space after it.


def text(
    run: Mapping[int, Answer], objects: Sequence[str], visio_name: str = VISIO_SPELLINGS[0]
) -> str:
    """Return the text of a run file.

    Args:
        run: each answer, by the frame's number.
        objects: all the objects, in the order in which a line lists them.
        visio_name: how to spell the room VisioConference.
    """
    lines = []
    for number, answer in run.items():
        room = answer.room or ABSTAIN
        if room == VISIO_SPELLINGS[0]:
            room = visio_name
        claims = [name if name in answer.objects else f"!{name}" for name in objects]
        lines.append(" ".join([str(number), room, *claims]) + "\n")
    return "".join(lines)


def _is_data(row: list[str]) -> bool:
    return len(row) > 1 and as_whole(row[0]) is not None


def read(
    path: Path, labels: Labels | None = None, frames: Collection[int] | None = None
) -> dict[int, Answer]:
    """Return each frame's answer, forgiving other spellings and objects that are left out.

    With `labels`, any other name is an error; and with `frames`, any other frame's number.
    """
    table = DelimitedFile(path, FORM, " ", _is_data)
    rooms = [*labels.rooms, ABSTAIN] if labels else [ABSTAIN]
    objects = labels.objects if labels else ()
    respellings = set()

    def spell(word: str, known: Sequence[str], what: str, line: int) -> str:
        name = _known_spelling(word, known)
        if labels and name not in known:
            raise FileError(path, f"unknown {what} {quoted(word)}; {suggestion(word, known)}", line)
        if name != word and word not in VISIO_SPELLINGS:
            respellings.add(f"{word} as {name}")
        return name

    run: dict[int, Answer] = {}
    short_lines = 0
    for line, (number_text, room_text, *claims) in table.rows(minimum=2):
        number = table.whole(number_text, "frame number", line, minimum=1)
        table.refuse_key(number, "frame", line, run, frames)

        present = set()
        absent = set()
        for claim in _DETACHED_MARK.sub("!", " ".join(claims)).split():
            name = spell(claim.removeprefix("!"), objects, "object", line)
            if claim.startswith("!"):
                absent.add(name)
            else:
                present.add(name)
        if present & absent:
            raise FileError(
                path, "an object is claimed both present and absent; keep one claim", line
            )
        if len(present) + len(absent) < len(objects):
            short_lines += 1

        room = spell(room_text, rooms, "room", line)
        run[number] = Answer(None if room == ABSTAIN else room, frozenset(present))

    if respellings:
        warn(f"{path}: read {', '.join(sorted(respellings))}")
    if short_lines:
        warn(f"{path}: {short_lines} line(s) leave out objects, which count as claimed absent")
    return run


def _known_spelling(word: str, known: Sequence[str]) -> str:
    """Return the word's official name, in the letter case that it has in `known`."""
    name = official(word)
    for known_name in known:
        if known_name.lower() == name.lower():
            return known_name
    return name


def check(path: Path, data: Path | None = None, labels: Path | None = None) -> list[Fault]:
    """Return every way in which a run departs from the format.

    With the `data` folder, and its `labels` file if it has several, the run must also have just
    its frames, rooms and objects.
    """
    checker = Checker(path)
    rows = list(checker.rows(" ", FORM, _FIELD_COUNTS))
    vocabulary = None
    numbers = None
    if data:
        vocabulary, frames = read_test(data, labels)
        numbers = dict.fromkeys(frame.number for frame in frames)  # An ordered set.
    if vocabulary is None:
        vocabulary = _guess_vocabulary(rows, path)

    allowed_rooms = [*vocabulary.rooms, ABSTAIN]
    if VISIO_SPELLINGS[0] in vocabulary.rooms:
        allowed_rooms += VISIO_SPELLINGS

    line_of_frame: dict[int, int] = {}
    for line, (number, room, *claims) in rows:
        checker.frame(number, line_of_frame, numbers, line)
        if room not in allowed_rooms:
            checker.fault(line, f"unknown room {quoted(room)}; {_advice(room, allowed_rooms)}")
        _check_objects(checker, line, _object_names(claims), vocabulary.objects)
    checker.complete(line_of_frame, numbers, "frame")
    return checker.faults


def _object_names(claims: Sequence[str]) -> list[str]:
    return [claim.removeprefix("!") for claim in claims]


def _check_objects(checker: Checker, line: int, names: list[str], objects: Sequence[str]) -> None:
    """Check that the `names` on a line are all the `objects`, each once, and in their order."""
    for name, count in Counter(names).items():
        if name not in objects:
            checker.fault(line, f"unknown object {quoted(name)}; {_advice(name, objects)}")
        elif count > 1:
            checker.fault(line, f"{name} is listed {count} times; keep one")

    # An object in another spelling has had its fault above, and is not left out as well.
    official_names = [official(name) for name in names]
    left_out = [name for name in objects if name not in official_names]
    if left_out:
        checker.fault(
            line,
            f"leaves out {', '.join(left_out)}; list every object, with ! in front when absent",
        )
    elif sorted(names) == sorted(objects) and names != list(objects):
        checker.fault(line, f"the objects must come in the order {' '.join(objects)}")


def _advice(word: str, known: Sequence[str]) -> str:
    """Return what to write in place of an unknown name."""
    if official(word) in known:
        return f"write {official(word)}"
    return suggestion(word, known)


def _guess_vocabulary(rows: list[tuple[int, list[str]]], path: Path) -> Labels:
    """Return the names to check a run against, when no data folder tells them.

    They are those in the run's JSON; or else the organisers'. If the run is plainly about other
    objects, they are its rooms and its commonest list of objects.
    """
    record = read_record(path.with_suffix(RECORD))
    if isinstance(record.get("rooms"), list) and isinstance(record.get("objects"), list):
        return Labels(record["rooms"], record["objects"])

    rooms: Counter[str] = Counter()
    object_lists: Counter[tuple[str, ...]] = Counter()
    for _, (_, room, *claims) in rows:
        rooms[room] += 1
        object_lists[tuple(_object_names(claims))] += 1
    usual_objects = object_lists.most_common(1)[0][0] if object_lists else ()

    official_count = sum(official(name) in OBJECTS for name in usual_objects)
    if official_count >= len(usual_objects) / 2:
        return Labels(ROOMS, OBJECTS)
    warn("these are not the organisers' objects; add --data to have the names checked")
    return Labels(list(rooms), usual_objects)
