"""The score of Robot Vision 2014.

The task is to name the room in which each Kinect frame was taken, or to abstain, and to say which
of eight objects are in view. A run and the truth both map a frame's number, from 1, to an `Answer`.

The score is in points, summed over the frames, so it grows with their number and may be negative.

- The right room earns 1, a wrong one costs 0.5, and abstaining earns nothing.
- An object that is found earns 1. One that is falsely claimed, or missed, costs 0.25. One that is
  rightly said to be absent earns nothing.

A frame that the run leaves out counts as abstained, with every object claimed absent. That rule is
this project's, and not the organisers'.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstrun.datasets.room_labels import Answer, Labels
from firstrun.datasets.room_points import room_metrics, room_points
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import read_truth
from firstrun.datasets.scores import Scores, ratio, source_of, split_items, within_truth
from firstrun.io.terminal import warn

FOUND = 1.0
MISTAKE = -0.25
# For an object that is there with probability p, a claim earns p * FOUND + (1 - p) * MISTAKE on
# average, and no claim earns p * MISTAKE. Above this p, the claim earns more.
WORTH_CLAIMING = -MISTAKE / (FOUND - 2 * MISTAKE)
_LEFT_OUT = Answer(room=None, objects=frozenset())


def object_points(claimed: frozenset[str], present: frozenset[str]) -> float:
    """Return the points for one frame's objects."""
    found = claimed & present
    false_or_missed = claimed ^ present
    return FOUND * len(found) + MISTAKE * len(false_or_missed)


def score(
    run: Mapping[int, Answer],
    truth: Mapping[int, Answer],
    rooms: Sequence[str],
    objects: Sequence[str],
) -> Scores:
    """Score a run's answers.

    Args:
        run: each answer, by the frame's number.
        truth: each true answer, likewise. These are the frames that are scored.
        rooms: the rooms that the tables list, in order.
        objects: the objects that the tables list, in order.

    Returns:
        The total points, with an item and a unit for each frame.
    """
    answers = [run.get(number, _LEFT_OUT) for number in truth]
    truths = list(truth.values())

    points_for_rooms = []
    points_for_objects = []
    items: list[dict[str, Any]] = []
    for number, answer, true in zip(truth, answers, truths, strict=True):
        for_room = room_points(answer.room, true.room) if true.room else 0.0
        for_objects = object_points(answer.objects, true.objects)
        points_for_rooms.append(for_room)
        points_for_objects.append(for_objects)
        best_possible = bool(true.room) + FOUND * len(true.objects)
        items.append(
            {
                "frame": number,
                "room": answer.room,
                "true_room": true.room,
                "missed": " ".join(sorted(true.objects - answer.objects)),
                "false": " ".join(sorted(answer.objects - true.objects)),
                "found": " ".join(sorted(true.objects & answer.objects)),
                "score": for_room + for_objects,
                "lost": best_possible - for_room - for_objects,
            }
        )

    total = sum(points_for_rooms) + sum(points_for_objects)
    answered_rooms = [answer.room for answer in answers]
    true_rooms = [str(true.room) for true in truths]
    metrics = {
        "total": total,
        "rooms": sum(points_for_rooms),
        "objects": sum(points_for_objects),
        "maximum": sum(bool(true.room) + len(true.objects) for true in truths),
        "frames": len(truth),
        **room_metrics(answered_rooms, true_rooms, rooms),
        "per_object": {name: _object_metrics(name, answers, truths) for name in objects},
    }
    units = {str(item["frame"]): item["score"] for item in items}
    return Scores("robot2014", total, metrics, items, units, summed=True)


def _object_metrics(
    name: str, answers: Sequence[Answer], truths: Sequence[Answer]
) -> dict[str, float]:
    """Count the frames in which one object is found, falsely claimed and missed."""
    is_claimed = [name in answer.objects for answer in answers]
    is_present = [name in true.objects for true in truths]
    counts = Counter(zip(is_claimed, is_present, strict=True))
    found = counts[True, True]
    false = counts[True, False]
    missed = counts[False, True]
    return {
        "present": found + missed,
        "found": found,
        "false": false,
        "missed": missed,
        "f1": ratio(2 * found, 2 * found + false + missed),
        "score": FOUND * found + MISTAKE * (false + missed),
    }


def split(scores: Scores, by: str) -> dict[str, Scores]:
    """Divide the scores by "room" or by "object", for `compare --by`.

    A room has all the points of the frames that were taken in it, objects included. An object has
    the points that it earned, over all the frames.
    """
    if by == "room":
        return split_items(scores, "true_room")
    parts = {}
    for name in scores.metrics["per_object"]:
        units = {str(item["frame"]): _points_of_object(name, item) for item in scores.items}
        total = sum(units.values())
        parts[name] = Scores(scores.task, total, metrics={}, items=[], units=units, summed=True)
    return parts


def _points_of_object(name: str, item: Mapping[str, Any]) -> float:
    """Return what one object earned in a frame's item, whose lists are separated by spaces."""
    points = 0.0
    if f" {name} " in f" {item['found']} ":
        points += FOUND
    if f" {name} " in f" {item['missed']} {item['false']} ":
        points += MISTAKE
    return points


def score_files(run: Path | Mapping[int, Answer], truth: Path) -> Scores:
    """Score a run file, or a dict of answers, against a .mat or CSV, or the folder with one."""
    labels, true_answers, numbers = read_truth(truth)
    if isinstance(run, Path):
        answers = runs.read(run, labels, set(numbers))
    else:
        answers = within_truth(run, set(numbers), "frame")
    answers = {number: answer for number, answer in answers.items() if number in true_answers}

    left_out = len(true_answers) - len(answers)
    if left_out:
        warn(
            f"{source_of(run)}: {left_out} frame(s) have no line; "
            "they count as abstained, with no objects"
        )
    if labels is None:
        labels = Labels.named_in([*true_answers.values(), *answers.values()])
    return score(answers, true_answers, labels.rooms, labels.objects)
