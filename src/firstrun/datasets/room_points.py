"""The points for naming a frame's room, which both Robot Vision tasks share.

The right room earns 1 point, a wrong one costs 0.5, and no answer earns nothing. Rooms are compared
by name, and no answer is None.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from firstrun.datasets.scores import ratio

RIGHT = 1.0
WRONG = -0.5
# An answer that is right with probability p earns p * RIGHT + (1 - p) * WRONG on average. Above
# this p, that is more than silence earns.
WORTH_ANSWERING = -WRONG / (RIGHT - WRONG)
NO_ANSWER = "(no answer)"  # The last column of the confusion table.


def room_points(answer: str | None, truth: str) -> float:
    """Return the points for one frame's room."""
    if answer is None:
        return 0.0
    if answer == truth:
        return RIGHT
    return WRONG


def room_metrics(
    answers: Sequence[str | None], truths: Sequence[str], rooms: Sequence[str]
) -> dict[str, Any]:
    """Count the right, wrong and missing answers.

    Args:
        answers: each frame's room by the run, or None.
        truths: each frame's true room.
        rooms: the rooms to list, in order.

    Returns:
        `room_accuracy`, as a share of all frames; the number of frames `abstained`; the table
        `per_room`; and `confusion`, with a row for each true room and a column for each answer.
    """
    counts = Counter(zip(truths, answers, strict=True))  # By true room and answer.
    frames = Counter(truths)
    per_room = {}
    confusion = {}
    for room in rooms:
        right = counts[room, room]
        abstained = counts[room, None]
        wrong = frames[room] - right - abstained
        per_room[room] = {
            "frames": frames[room],
            "right": right,
            "wrong": wrong,
            "abstained": abstained,
            "score": RIGHT * right + WRONG * wrong,
        }
        confusion[room] = {answer or NO_ANSWER: counts[room, answer] for answer in (*rooms, None)}

    total_right = sum(counts[room, room] for room in rooms)
    return {
        "room_accuracy": ratio(total_right, len(truths)),
        "abstained": sum(answer is None for answer in answers),
        "per_room": per_room,
        "confusion": confusion,
    }
