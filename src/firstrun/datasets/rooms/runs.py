"""Robot Vision 2014 runs: `7 Toilet !Extinguisher !Chair ... Urinal Trash !Phone !Fridge`."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, VISIO_SPELLINGS, Answer, Labels, official
from firstrun.datasets.rooms.records import read_test
from firstrun.errors import Fault, FileError, quoted, suggestion
from firstrun.io.checker import Checker
from firstrun.io.companions import RECORD, own_record
from firstrun.io.tables import DelimitedFile, as_whole
from firstrun.io.terminal import warn

ABSTAIN = "Unknown"
FORM = "number Room Object !AbsentObject ..."


def text(
    run: Mapping[int, Answer], objects: Sequence[str], visio_name: str = VISIO_SPELLINGS[0]
) -> str:
    lines = []
    for number, answer in run.items():
        room = visio_name if answer.room == VISIO_SPELLINGS[0] else answer.room or ABSTAIN
        lines.append(
            " ".join([str(number), room, *(n if n in answer.objects else f"!{n}" for n in objects)])
            + "\n"
        )
    return "".join(lines)


def read(
    path: Path, labels: Labels | None = None, frames: Collection[int] | None = None
) -> dict[int, Answer]:
    """Return each frame's answer. With `labels` and `frames`, anything outside them is an error."""
    table = DelimitedFile(
        path, FORM, " ", lambda row: len(row) > 1 and as_whole(row[0]) is not None
    )
    respelled = set()

    def name(word: str, known: Sequence[str], what: str, line: int) -> str:
        found = official(word)
        found = next((name for name in known if name.lower() == found.lower()), found)
        if labels and found not in known:
            raise FileError(path, f"unknown {what} {quoted(word)}; {suggestion(word, known)}", line)
        if found != word and word not in VISIO_SPELLINGS:
            respelled.add(f"{word} as {found}")
        return found

    rooms, objects = [*(labels.rooms if labels else ()), ABSTAIN], labels.objects if labels else ()
    run, short = dict[int, Answer](), 0
    for line, (first, word, *rest) in table.rows(least=2):
        number = table.whole(first, "frame number", line, least=1)
        table.refuse_key(number, "frame", line, run, frames)
        words = re.sub(r"!\s+", "!", " ".join(rest)).split()
        claims = {
            (name(word.removeprefix("!"), objects, "object", line), word[0] != "!")
            for word in words
        }
        if len(dict(claims)) < len(claims):
            raise FileError(
                path, "an object is claimed both present and absent; keep one claim", line
            )
        short += len(claims) < len(objects)
        room = name(word, rooms, "room", line)
        run[number] = Answer(
            None if room == ABSTAIN else room, frozenset(thing for thing, seen in claims if seen)
        )
    if respelled:
        warn(f"{path}: read {', '.join(sorted(respelled))}")
    if short:
        warn(f"{path}: {short} line(s) leave out objects, which count as claimed absent")
    return run


def check(path: Path, data: Path | None = None, labels: Path | None = None) -> list[Fault]:
    checker = Checker(path)
    rows = list(checker.rows(" ", FORM, range(2, 1000)))
    known, frames = read_test(data, labels) if data else (None, None)
    numbers = None if frames is None else dict.fromkeys(frame.number for frame in frames)
    rooms, objects = (known.rooms, known.objects) if known else _vocabulary(rows, path)
    allowed = [*rooms, ABSTAIN, *(VISIO_SPELLINGS if VISIO_SPELLINGS[0] in rooms else ())]
    seen: dict[int, int] = {}
    for line, (number, room, *claims) in rows:
        checker.frame(number, seen, numbers, line)
        if room not in allowed:
            checker.fault(line, f"unknown room {quoted(room)}; {_advice(room, allowed)}")
        names = [claim.removeprefix("!") for claim in claims]
        for name, count in Counter(names).items():
            if name not in objects:
                checker.fault(line, f"unknown object {quoted(name)}; {_advice(name, objects)}")
            elif count > 1:
                checker.fault(line, f"{name} is listed {count} times; keep one")
        if absent := [name for name in objects if name not in map(official, names)]:
            checker.fault(
                line,
                f"leaves out {', '.join(absent)}; list every object, with ! in front when absent",
            )
        elif sorted(names) == sorted(objects) and names != list(objects):
            checker.fault(line, f"the objects must come in the order {' '.join(objects)}")
    checker.complete(seen, numbers, "frame")
    return checker.faults


def _advice(word: str, known: Sequence[str]) -> str:
    return f"write {official(word)}" if official(word) in known else suggestion(word, known)


def _vocabulary(
    rows: list[tuple[int, list[str]]], path: Path
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the names in the run's own JSON; or the organisers', unless the run is plainly about other objects."""
    record = own_record(path.with_suffix(RECORD))
    if isinstance(record.get("rooms"), list) and isinstance(record.get("objects"), list):
        return record["rooms"], record["objects"]
    lists = Counter(tuple(claim.removeprefix("!") for claim in fields[2:]) for _, fields in rows)
    usual = lists.most_common(1)[0][0] if lists else ()
    if 2 * sum(official(name) in OBJECTS for name in usual) >= len(usual):
        return ROOMS, OBJECTS
    warn("these are not the organisers' objects; add --data to have the names checked")
    return [fields[1] for fields in {fields[1]: fields for _, fields in rows}.values()], usual
