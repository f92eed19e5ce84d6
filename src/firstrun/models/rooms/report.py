"""The rooms' page: the points lost on rooms and on objects, and the costliest frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from firstrun.datasets.room_points import room_points
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import FOUND, MISTAKE, WORTH_CLAIMING
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError, InputError, MissingLibrary
from firstrun.io.files import replacing
from firstrun.media.clouds import is_depth, read_depth
from firstrun.media.photos import read_photo
from firstrun.report import parts
from firstrun.report.parts import Card, Item, Run, Scale, Section, loss_table, picture

_SHOWN = 15


def _depth(path: Path | None) -> str | None:
    with suppress(FileError, MissingLibrary):  # The page does without a picture of the depth.
        if path:
            return picture(
                Image.fromarray(colormaps["viridis_r"](read_depth(path) / 8, bytes=True)[..., :3])
            )
    return None


def heat_map(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the photo, dimmed, with the patches lit in which an object is likeliest."""
    cells = Image.fromarray((heat / max(heat.max(), 1e-6)).astype(np.float32))
    light, pixels = (
        np.asarray(cells.resize(photo.size, Image.Resampling.BILINEAR)),
        np.asarray(photo),
    )
    tinted = 0.6 * pixels + 0.4 * colormaps["autumn"](light, bytes=True)[..., :3]
    return Image.fromarray(
        (light[..., None] * tinted + (1 - light[..., None]) * 0.45 * pixels).astype(np.uint8)
    )


def write_heat_maps(
    path: Path, files: Sequence[Path], answers: Sequence[Mapping[str, Any]]
) -> None:
    """Write one picture, with the frame's photo and beside it a heat map for each claimed object."""
    if not any(answer.get("kind") == "room" for answer in answers):
        raise InputError("--picture takes a robot2014 model")
    photo = read_photo(next(file for file in files if not is_depth(file)))
    photo.thumbnail((480, 480))
    claimed = [own for own in answers if "heat_map" in own]
    panels = {
        f"{own['name']} {own['probability']:.0%}": heat_map(photo, np.array(own["heat_map"]))
        for own in claimed
    }
    sheet = Image.new(
        "RGB",
        (photo.width * min(3, len(panels) + 1), photo.height * (len(panels) // 3 + 1)),
        "white",
    )
    for n, (title, panel) in enumerate({"": photo, **panels}.items()):
        ImageDraw.Draw(panel).text(
            (6, 4), title, "white", font_size=18, stroke_width=2, stroke_fill="black"
        )
        sheet.paste(panel, (n % 3 * photo.width, n // 3 * photo.height))
    with replacing(path) as file:
        sheet.save(file, "PNG")


def _where(run: Run) -> Iterator[Section]:
    """Yield, for each object, heat maps of the frames in which it is claimed most and least surely."""
    details, cards = run.details, []
    for column, name in enumerate(details["objects"] if "object_maps" in details else ()):
        probabilities = details["object_probabilities"][:, column]
        claimed = [row for row in np.argsort(-probabilities) if probabilities[row] > WORTH_CLAIMING]
        for row in dict.fromkeys([*claimed[:1], *claimed[len(claimed) // 2 :][:1]]):
            frame, photo = (
                int(details["frames"][row]),
                parts.photo_at(run.file(details["photos"][row])),
            )
            image = (
                picture(heat_map(photo, details["object_maps"][row, column]), 320)
                if photo
                else None
            )
            right = name not in run.items[frame]["false"].split() if frame in run.items else None
            cards.append(
                Card(f"{name}, frame {frame}", [f"{probabilities[row]:.0%}"], [image], right)
            )
    if cards:
        yield Section(
            "Where the objects are", "Each object's surest claim, and a middling one.", cards=cards
        )


def _mistakes(item: Item) -> Iterator[Item]:
    """Yield a frame's loss, in its parts."""
    rooms = f"{item['true_room']} → {item['room'] or runs.ABSTAIN}"
    yield {"part": "rooms", "what": rooms, "lost": 1 - room_points(item["room"], item["true_room"])}
    for key, cost in (("missed", FOUND - MISTAKE), ("false", -MISTAKE)):
        yield from (
            {"part": f"objects, {key}", "what": f"{name}, {key}", "lost": cost}
            for name in item[key].split()
        )


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best line that is the same for every frame."""
    frames = len(scores.items)
    room = Counter(item["true_room"] for item in scores.items).most_common(1)[0][0]
    for_rooms = max(0.0, sum(room_points(room, item["true_room"]) for item in scores.items))
    counts = {name: row["present"] for name, row in scores.metrics["per_object"].items()}
    claimed = [name for name, count in counts.items() if count > WORTH_CLAIMING * frames]
    points = (
        FOUND * n + MISTAKE * (frames - n) if name in claimed else MISTAKE * n
        for name, n in counts.items()
    )
    line = f"{room if for_rooms else 'no room'} with {', '.join(claimed) or 'no objects'} for every frame"
    return Scale(scores.metrics["maximum"], for_rooms + sum(points), line)


def cards(run: Run, names: Sequence[int]) -> list[Card]:
    """Return each frame's photo and depth, with its answer and its mistakes."""
    answers, details, files, sure = runs.read(run.path), run.details, {}, {}
    if details:
        for row, number in enumerate(details["frames"].tolist()):
            files[number] = run.file(details["photos"][row]), run.file(details["clouds"][row])
            sure[number] = f" ({details['room_probabilities'][row].max():.0%})"
    elif run.data:
        files = {
            own.number: (own.photo, own.cloud)
            for own in read_test(run.data, run.options.get("labels"))[1]
        }
    shown, titles = (
        [],
        {"true_room": "true", "missed": "missed", "false": "false", "lost": "points lost"},
    )
    for number in names:
        (photo, cloud), item = files.get(number, (None, None)), run.items.get(number)
        room = answers[number].room if number in answers else None
        lines = [f"said: {room}{sure.get(number, '')}" if room else f"said: {runs.ABSTAIN}"]
        if item:
            lines += [f"{title}: {item[key]}" for key, title in titles.items() if item[key]]
        else:
            lines += [" ".join(sorted(answers[number].objects))]
        images = [parts.thumbnail(photo), _depth(cloud)]
        shown.append(Card(f"Frame {number}", lines, images, not item["lost"] if item else None))
    return shown


def sections(run: Run) -> Iterator[Section]:
    yield from _where(run)
    if run.scores is None:
        answers = runs.read(run.path)
        rooms = Counter(answer.room or runs.ABSTAIN for answer in answers.values()).most_common()
        objects = Counter(
            name for answer in answers.values() for name in answer.objects
        ).most_common()
        yield Section(
            "Answers", tables=[(["room", "frames"], rooms), (["object", "frames"], objects)]
        )
        yield Section("Some frames", cards=cards(run, parts.spread(answers, _SHOWN)))
        return
    if wrong := parts.costliest(run.scores.items)[:_SHOWN]:
        mistakes = [mistake for item in run.scores.items for mistake in _mistakes(item)]
        by_part = loss_table("rooms against objects", mistakes, lambda mistake: mistake["part"])
        yield Section(
            "Where the points go",
            tables=[by_part, loss_table("mistake", mistakes, lambda own: own["what"])],
        )
        text = f"These {len(wrong)} explain {parts.share_of_loss(wrong, run.scores.items)} of the points lost. "
        text += "Near is yellow, 8 m is purple, and holes are black."
        yield Section("Costliest frames", text, cards=cards(run, [item["frame"] for item in wrong]))
    yield parts.confusion(run.scores.metrics["confusion"])
