from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from firstrun.datasets.room_points import room_points
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import FOUND, MISTAKE
from firstrun.errors import FileError
from firstrun.media.clouds import read_depth
from firstrun.report.parts import Card, Run, Section, confusion, picture, thumbnail

_SHOWN = 15


def _depth(path: Path | None) -> str | None:
    from matplotlib import colormaps

    try:
        metres = read_depth(path) if path else None
    except FileError:
        return None
    return (
        None
        if metres is None
        else picture(Image.fromarray(colormaps["viridis_r"](metres / np.float32(8), bytes=True)[..., :3]))
    )


def _points_lost(item: Mapping[str, Any]) -> float:
    missed, false = (len(item[key].split()) for key in ("missed", "false"))
    return 1 - room_points(item["room"], item["true_room"]) + FOUND * missed - MISTAKE * (missed + false)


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
    yield confusion(run.scores.metrics["confusion"])
    wrong = sorted(filter(_points_lost, run.scores.items), key=_points_lost, reverse=True)
    cards = [
        card(
            item["frame"],
            [
                f"{key.removesuffix('_room')}: {item[key]}"
                for key in ("true_room", "missed", "false", "score")
                if item[key] != ""
            ],
            False,
        )
        for item in wrong[:_SHOWN]
    ]
    yield Section(
        "Worst mistakes",
        "Photo and depth: near is yellow, 8 m is purple, and holes are black." if cards else "None.",
        cards=cards,
    )
