"""The rooms' page: the points lost on rooms and on objects, and the costliest frames."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.datasets.room_points import room_points
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import FOUND, MISTAKE
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError, MissingLibrary
from firstrun.media.clouds import read_depth
from firstrun.report.parts import (
    Card,
    Item,
    Run,
    Scale,
    Section,
    confusion,
    costliest,
    loss_table,
    picture,
    share_of_loss,
    thumbnail,
)

_SHOWN = 15


def _depth(path: Path | None) -> str | None:
    from matplotlib import colormaps

    try:
        metres = read_depth(path) if path else None
    except (FileError, MissingLibrary):  # The page does without a picture of the depth.
        return None
    if metres is None:
        return None
    return picture(Image.fromarray(colormaps["viridis_r"](metres / np.float32(8), bytes=True)[..., :3]))


def _mistakes(item: Item) -> Iterator[Item]:
    """A frame's loss, in its parts."""
    rooms = f"{item['true_room']} → {item['room'] or runs.ABSTAIN}"
    yield {"part": "rooms", "what": rooms, "lost": 1 - room_points(item["room"], item["true_room"])}
    for key, cost in (("missed", FOUND - MISTAKE), ("false", -MISTAKE)):
        yield from ({"part": f"objects, {key}", "what": f"{name}, {key}", "lost": cost} for name in item[key].split())


def _losses(items: list[dict[str, Any]]) -> Section:
    mistakes = [mistake for item in items for mistake in _mistakes(item)]
    tables = [
        loss_table("rooms against objects", mistakes, lambda mistake: mistake["part"]),
        loss_table("mistake", mistakes, lambda mistake: mistake["what"]),
    ]
    return Section("Where the points go", tables=tables)


def scale(run: Run, scores: Scores) -> Scale:
    room = Counter(item["true_room"] for item in scores.items).most_common(1)[0][0]
    for_rooms = sum(room_points(room, item["true_room"]) for item in scores.items)
    objects = sum(row["present"] for row in scores.metrics["per_object"].values())
    return Scale(scores.metrics["maximum"], for_rooms + MISTAKE * objects, f"{room} and no objects for every frame")


def sections(run: Run) -> Iterator[Section]:
    answers, details = runs.read(run.path), run.details
    files: dict[int, tuple[Path | None, Path | None]] = {}
    sure = {}
    if details:
        numbers = details["frames"].tolist()
        files = {
            n: (run.file(a), run.file(b)) for n, a, b in zip(numbers, details["photos"], details["clouds"], strict=True)
        }
        sure = dict(zip(numbers, details["room_probabilities"].max(1), strict=True))
    elif run.data:
        files = {
            frame.number: (frame.photo, frame.cloud) for frame in read_test(run.data, run.options.get("labels"))[1]
        }

    def card(number: int, lines: list[str], right: bool | None = None) -> Card:
        photo, cloud = files.get(number, (None, None))
        room = answers[number].room if number in answers else None
        said = f"said: {room or runs.ABSTAIN}" + (f" ({sure[number]:.0%})" if room and number in sure else "")
        return Card(f"Frame {number}", [said, *lines], [thumbnail(photo), _depth(cloud)], right)

    if run.scores is None:
        rooms = Counter(answer.room or runs.ABSTAIN for answer in answers.values())
        objects = Counter(name for answer in answers.values() for name in answer.objects)
        yield Section(
            "Answers", tables=[(["room", "frames"], rooms.most_common()), (["object", "frames"], objects.most_common())]
        )
        shown = list(answers)[:: len(answers) // _SHOWN + 1]
        yield Section("Some frames", cards=[card(n, [" ".join(sorted(answers[n].objects))]) for n in shown])
        return
    wrong = costliest(run.scores.items)[:_SHOWN]
    if wrong:
        yield _losses(run.scores.items)
        titles = {"true_room": "true", "missed": "missed", "false": "false", "lost": "points lost"}
        cards = [
            card(item["frame"], [f"{title}: {item[key]}" for key, title in titles.items() if item[key]], False)
            for item in wrong
        ]
        text = f"These {len(wrong)} explain {share_of_loss(wrong, run.scores.items)} of the points lost."
        yield Section("Costliest frames", f"{text} Near is yellow, 8 m is purple, and holes are black.", cards=cards)
    yield confusion(run.scores.metrics["confusion"])
