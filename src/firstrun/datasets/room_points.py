"""Rooms in both Robot Vision tasks: +1 for the right one, -0.5 for a wrong one, 0 for no answer (None)."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from firstrun.datasets.scores import ratio

RIGHT, WRONG = 1.0, -0.5
WORTH_ANSWERING = -WRONG / (
    RIGHT - WRONG
)  # The probability above which an answer earns more than silence.
NO_ANSWER = "(no answer)"


def room_points(answer: str | None, truth: str) -> float:
    return 0.0 if answer is None else RIGHT if answer == truth else WRONG


def room_metrics(
    answers: Sequence[str | None], truths: Sequence[str], rooms: Sequence[str]
) -> dict[str, Any]:
    pairs = Counter(zip(truths, answers, strict=True))
    frames, per_room = Counter(truths), {}
    for room in rooms:
        right, silent = pairs[room, room], pairs[room, None]
        wrong = frames[room] - right - silent
        points = RIGHT * right + WRONG * wrong
        per_room[room] = {
            "frames": frames[room],
            "right": right,
            "wrong": wrong,
            "abstained": silent,
            "score": points,
        }
    return {
        "room_accuracy": ratio(sum(pairs[room, room] for room in rooms), len(truths)),
        "abstained": sum(answer is None for answer in answers),
        "per_room": per_room,
        "confusion": {
            room: {said or NO_ANSWER: pairs[room, said] for said in (*rooms, None)}
            for room in rooms
        },
    }
