"""Robot Vision 2009: room points summed over frames. `UK`, the unknown room, is an answer like any other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import (
    IDOL2_ROOMS,
    UNKNOWN,
    read_rooms,
    read_sequence,
    room_code,
)
from firstrun.datasets.room_points import room_metrics, room_points
from firstrun.datasets.scores import Scores, ratio, source_of, split_items, within_truth
from firstrun.errors import FileError, InputError
from firstrun.grouping import grouped
from firstrun.io.terminal import warn

STRETCHES = 20  # Neighbouring frames fail together, so `compare` resamples this many stretches, not single frames.


def _by_stretch(items: Sequence[Mapping[str, Any]], room: str | None = None) -> dict[str, float]:
    """Return the points in each stretch of the drive: those of all frames, or of one true room's."""
    own = ((n, item) for n, item in enumerate(items) if room in (None, item["true_room"]))
    points = grouped(
        (f"stretch {n * STRETCHES // len(items) + 1}", item["score"]) for n, item in own
    )
    return {name: sum(earned) for name, earned in points.items()}


def score(
    run: Mapping[int, str | None], truth: Mapping[int, str], known_rooms: Sequence[str]
) -> Scores:
    numbers = sorted(truth)
    answers = [run.get(number) for number in numbers]
    truths = [truth[number] if truth[number] in known_rooms else UNKNOWN for number in numbers]
    points = list(map(room_points, answers, truths))
    rooms = room_metrics(answers, truths, [*known_rooms, UNKNOWN])
    unknown = rooms["per_room"][UNKNOWN]
    metrics = {
        "total": sum(points),
        "maximum": len(truth),
        "unknown_frames": unknown["frames"],
        "unknown_recall": ratio(unknown["right"], unknown["frames"]),
        "unknown_precision": ratio(unknown["right"], answers.count(UNKNOWN)),
        **rooms,
    }
    items = [
        {"frame": number, "room": said, "true_room": true, "score": earned, "lost": 1 - earned}
        for number, said, true, earned in zip(numbers, answers, truths, points, strict=True)
    ]
    return Scores("robot2009", sum(points), metrics, items, _by_stretch(items), summed=True)


def split(scores: Scores, by: str) -> dict[str, Scores]:
    """Return the points of each true room's frames. A unit is still a stretch of the whole drive."""
    parts = split_items(scores, "true_room")
    return {
        room: replace(part, units=_by_stretch(scores.items, room)) for room, part in parts.items()
    }


def score_files(
    run: Path | Mapping[int, str | None], truth: Path, known_rooms: Sequence[str] | None = None
) -> Scores:
    listed = (
        dict(enumerate(read_rooms(read_sequence(truth)), 1)) if truth.is_dir() else runs.read(truth)
    )
    if blank := [number for number, room in listed.items() if room is None]:
        raise FileError(truth, f"frame {blank[0]} has no room; the truth needs one for every frame")
    rooms = {number: room for number, room in listed.items() if room}
    known_rooms = known_rooms or (runs.recorded_rooms(run) if isinstance(run, Path) else None)
    # A truth file says UK itself, so its other rooms are known ones. A folder's names cannot tell.
    named = IDOL2_ROOMS if truth.is_dir() else sorted({*rooms.values()} - {UNKNOWN})
    if known_rooms is None and not truth.is_dir() and {*named} <= {*IDOL2_ROOMS}:
        named = IDOL2_ROOMS
    known = [
        room for room in dict.fromkeys(map(room_code, known_rooms or named)) if room != UNKNOWN
    ]
    if isinstance(run, Path):
        answers = runs.read(run, known, rooms)
    else:
        answers = {
            number: room and room_code(room)
            for number, room in within_truth(run, rooms, "frame").items()
        }
        if others := {*answers.values()} - {*known, UNKNOWN, None}:
            raise InputError(
                f"the run names the room {others.pop()}, which is not known; list it in known_rooms"
            )
    if absent := len(rooms) - len(answers):
        warn(f"{source_of(run)}: {absent} frame(s) have no line; they count as no decision")
    return score(answers, rooms, known)
