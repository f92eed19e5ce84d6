"""The score of Robot Vision 2009.

A robot drives through an office floor, and the task is to name the room of each frame. The test has
rooms that training never saw, and the right answer in those is `UK`, the unknown room. That is an
answer like any other, and differs from None, which makes no decision.

A run and the truth both map a frame's number, from 1 in time order, to a room's code in upper case.
The score is in points, summed over the frames: 1 for the right room, -0.5 for a wrong one, and 0
for no decision. A frame that the run leaves out counts as no decision.
"""

from collections import defaultdict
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
from firstrun.io.terminal import warn

# Neighbouring frames fail together, so `compare` resamples this many stretches of the drive, and
# not single frames.
STRETCHES = 20


def score(
    run: Mapping[int, str | None], truth: Mapping[int, str], known_rooms: Sequence[str]
) -> Scores:
    """Score a run's answers.

    Args:
        run: each frame's room, UK or None, by the frame's number.
        truth: each frame's true room, likewise. These are the frames that are scored.
        known_rooms: the rooms of training. Any other true room counts as UK.

    Returns:
        The total points, with an item for each frame and a unit for each stretch of frames.
    """
    answers = []
    true_rooms = []
    items: list[dict[str, Any]] = []
    for number in sorted(truth):
        answer = run.get(number)
        true_room = truth[number] if truth[number] in known_rooms else UNKNOWN
        points = room_points(answer, true_room)
        answers.append(answer)
        true_rooms.append(true_room)
        items.append(
            {
                "frame": number,
                "room": answer,
                "true_room": true_room,
                "score": points,
                "lost": 1 - points,
            }
        )

    total = sum(item["score"] for item in items)
    room_figures = room_metrics(answers, true_rooms, [*known_rooms, UNKNOWN])
    unknown = room_figures["per_room"][UNKNOWN]
    metrics = {
        "total": total,
        "maximum": len(truth),
        "unknown_frames": unknown["frames"],
        "unknown_recall": ratio(unknown["right"], unknown["frames"]),
        "unknown_precision": ratio(unknown["right"], answers.count(UNKNOWN)),
        **room_figures,
    }
    return Scores("robot2009", total, metrics, items, _points_by_stretch(items), summed=True)


def _points_by_stretch(
    items: Sequence[Mapping[str, Any]], room: str | None = None
) -> dict[str, float]:
    """Return the points in each stretch of the drive: of all frames, or of one true room's."""
    points: dict[str, float] = defaultdict(float)
    for position, item in enumerate(items):
        if room is None or item["true_room"] == room:
            stretch = position * STRETCHES // len(items) + 1
            points[f"stretch {stretch}"] += item["score"]
    return dict(points)


def split(scores: Scores, by: str) -> dict[str, Scores]:
    """Return the points of each true room's frames. A unit is still a stretch of the drive."""
    parts = {}
    for room, part in split_items(scores, "true_room").items():
        parts[room] = replace(part, units=_points_by_stretch(scores.items, room))
    return parts


def score_files(
    run: Path | Mapping[int, str | None], truth: Path, known_rooms: Sequence[str] | None = None
) -> Scores:
    """Read a run and the truth, and score them.

    Args:
        run: a run file, or each frame's room by its number.
        truth: a file in the form of a run, or the folder of a labelled sequence.
        known_rooms: the rooms of training. By default they are those in the run's JSON; or else
            IDOL2's, unless a truth file names others.
    """
    true_rooms = _read_truth(truth)
    known = _choose_known_rooms(known_rooms, run, truth, true_rooms)
    if isinstance(run, Path):
        answers = runs.read(run, known, true_rooms)
    else:
        answers = _checked_answers(run, known, true_rooms)

    left_out = len(true_rooms) - len(answers)
    if left_out:
        warn(f"{source_of(run)}: {left_out} frame(s) have no line; they count as no decision")
    return score(answers, true_rooms, known)


def _read_truth(truth: Path) -> dict[int, str]:
    """Return each frame's true room, by its number."""
    if truth.is_dir():
        return dict(enumerate(read_rooms(read_sequence(truth)), start=1))
    listed = runs.read(truth)
    for number, room in listed.items():
        if room is None:
            raise FileError(
                truth, f"frame {number} has no room; the truth needs one for every frame"
            )
    return {number: room for number, room in listed.items() if room}


def _choose_known_rooms(
    given: Sequence[str] | None, run: object, truth: Path, true_rooms: Mapping[int, str]
) -> list[str]:
    """Return the codes of the known rooms, each once, and without UK."""
    if not given:
        given = runs.recorded_rooms(run) if isinstance(run, Path) else None

    # A truth file says UK itself, so its other rooms are known ones. A folder's names cannot tell.
    rooms_in_truth = set(true_rooms.values()) - {UNKNOWN}
    looks_like_idol2 = given is None and rooms_in_truth <= set(IDOL2_ROOMS)
    if given:
        names = given
    elif truth.is_dir() or looks_like_idol2:
        names = IDOL2_ROOMS
    else:
        names = sorted(rooms_in_truth)

    known = []
    for name in names:
        code = room_code(name)
        if code != UNKNOWN and code not in known:
            known.append(code)
    return known


def _checked_answers(
    run: Mapping[int, str | None], known: Sequence[str], true_rooms: Mapping[int, str]
) -> dict[int, str | None]:
    """Return answers that came as a dict, spelt and checked as those of a file are."""
    answers = within_truth(run, true_rooms, "frame")
    for number, room in answers.items():
        if room:
            answers[number] = room_code(room)
    other_rooms = set(answers.values()) - {*known, UNKNOWN, None}
    if other_rooms:
        raise InputError(
            f"the run names the room {other_rooms.pop()}, which is not known; "
            "list it in known_rooms"
        )
    return answers
