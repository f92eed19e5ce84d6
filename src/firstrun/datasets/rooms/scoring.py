"""Robot Vision 2014: points summed over frames.

A room scores as in `rooms`. An object found earns 1; one falsely claimed or missed costs 0.25; one rightly absent
earns nothing. A frame that the run leaves out counts as abstained, with every object claimed absent.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from firstrun.datasets.room_points import room_metrics, room_points
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.frame import Answer
from firstrun.datasets.rooms.records import read_truth
from firstrun.datasets.scores import Scores, source_of, split_items, within_truth
from firstrun.io.terminal import warn

FOUND, MISTAKE = 1.0, -0.25
WORTH_CLAIMING = -MISTAKE / (FOUND - 2 * MISTAKE)  # p * FOUND + (1 - p) * MISTAKE > p * MISTAKE
_LEFT_OUT = Answer(None, frozenset())


def object_points(claimed: frozenset[str], present: frozenset[str]) -> float:
    return FOUND * len(claimed & present) + MISTAKE * len(claimed ^ present)


def score(
    run: Mapping[int, Answer],
    truth: Mapping[int, Answer],
    rooms: Sequence[str],
    objects: Sequence[str],
) -> Scores:
    pairs = [(run.get(number, _LEFT_OUT), true) for number, true in truth.items()]
    for_rooms = [room_points(said.room, str(true.room)) for said, true in pairs]
    for_objects = [object_points(said.objects, true.objects) for said, true in pairs]
    items = [
        {
            "frame": number,
            "room": said.room,
            "true_room": true.room,
            "missed": " ".join(sorted(true.objects - said.objects)),
            "false": " ".join(sorted(said.objects - true.objects)),
            "found": " ".join(sorted(true.objects & said.objects)),
            "score": room + things,
            "lost": 1 + FOUND * len(true.objects) - room - things,
        }
        for number, (said, true), room, things in zip(
            truth, pairs, for_rooms, for_objects, strict=True
        )
    ]
    per_object = {}
    for name in objects:
        cases = [(name in said.objects, name in true.objects) for said, true in pairs]
        hits, false, missed = (
            cases.count(case) for case in ((True, True), (True, False), (False, True))
        )
        points = FOUND * hits + MISTAKE * (false + missed)
        per_object[name] = {
            "present": hits + missed,
            "found": hits,
            "false": false,
            "missed": missed,
            "score": points,
        }
    total = sum(for_rooms) + sum(for_objects)
    metrics = {
        "total": total,
        "rooms": sum(for_rooms),
        "objects": sum(for_objects),
        "maximum": sum(1 + len(true.objects) for true in truth.values()),
        "frames": len(truth),
        **room_metrics(
            [said.room for said, _ in pairs], [str(true.room) for _, true in pairs], rooms
        ),
        "per_object": per_object,
    }
    units = {str(number): a + b for number, a, b in zip(truth, for_rooms, for_objects, strict=True)}
    return Scores("robot2014", total, metrics, items, units, summed=True)


def split(scores: Scores, by: str) -> dict[str, Scores]:
    """Return all the points of each true room's frames, or each object's points over all frames."""
    if by == "room":
        return split_items(scores, "true_room")
    parts = {}
    for name in scores.metrics["per_object"]:
        units = {
            str(item["frame"]): FOUND * (f" {name} " in f" {item['found']} ")
            + MISTAKE * (f" {name} " in f" {item['missed']} {item['false']} ")
            for item in scores.items
        }
        parts[name] = Scores(scores.task, sum(units.values()), {}, [], units, summed=True)
    return parts


def score_files(run: Path | Mapping[int, Answer], truth: Path) -> Scores:
    labels, frames = read_truth(truth)
    answers = (
        runs.read(run, labels, frames)
        if isinstance(run, Path)
        else within_truth(run, frames, "frame")
    )
    if absent := len(frames) - len(answers):
        warn(
            f"{source_of(run)}: {absent} frame(s) have no line; they count as abstained, with no objects"
        )
    said = [*frames.values(), *answers.values()]
    rooms = labels.rooms if labels else sorted({answer.room for answer in said if answer.room})
    objects = (
        labels.objects if labels else sorted({name for answer in said for name in answer.objects})
    )
    return score(answers, frames, rooms, objects)
