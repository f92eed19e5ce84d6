"""The rooms' page: the points lost on rooms and on objects, and the costliest frames."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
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


def heat_map(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the photo, dimmed, with the patches lit in which an object is likeliest."""
    from matplotlib import colormaps

    light = np.asarray(
        Image.fromarray((heat / max(heat.max(), 1e-6)).astype(np.float32)).resize(photo.size, Image.Resampling.BILINEAR)
    )
    tinted = 0.6 * np.asarray(photo) + 0.4 * colormaps["autumn"](light, bytes=True)[..., :3]
    return Image.fromarray(
        (light[..., None] * tinted + (1 - light[..., None]) * 0.45 * np.asarray(photo)).astype(np.uint8)
    )


def write_heat_maps(path: Path, files: Sequence[Path], answers: Sequence[Mapping[str, Any]]) -> None:
    """Write one picture, with the frame's photo and beside it a heat map for each claimed object."""
    if path.suffix.lower() != ".png" or not any(answer.get("kind") == "room" for answer in answers):
        raise InputError("--picture takes a name that ends in .png, and a robot2014 model")
    photo = read_photo(next(file for file in files if not is_depth(file)))
    photo.thumbnail((480, 480))
    panels = {
        f"{own['name']} {own['probability']:.0%}": heat_map(photo, np.array(own["heat_map"]))
        for own in answers
        if "heat_map" in own
    }
    sheet = Image.new("RGB", (photo.width * min(3, len(panels) + 1), photo.height * (len(panels) // 3 + 1)), "white")
    for n, (title, panel) in enumerate({"": photo, **panels}.items()):
        ImageDraw.Draw(panel := panel.copy()).text(
            (6, 4), title, "white", font_size=18, stroke_width=2, stroke_fill="black"
        )
        sheet.paste(panel, (n % 3 * photo.width, n // 3 * photo.height))
    with replacing(path) as file:
        sheet.save(file, "PNG")


def _where(run: Run) -> Iterator[Section]:
    """Yield, for each object, heat maps of the frames in which it is claimed most and least surely."""
    details, cards = run.details, []
    false = {item["frame"]: item["false"].split() for item in run.scores.items} if run.scores else None
    for column, name in enumerate(details["objects"] if "object_maps" in details else ()):
        probabilities = details["object_probabilities"][:, column]
        claimed = [row for row in np.argsort(-probabilities) if probabilities[row] > WORTH_CLAIMING]
        for row in dict.fromkeys([*claimed[:1], *claimed[len(claimed) // 2 :][:1]]):
            frame, path = int(details["frames"][row]), run.file(details["photos"][row])
            with suppress(FileError):
                image = (
                    picture(heat_map(read_photo(path, (320, 240)), details["object_maps"][row, column]), 320)
                    if path
                    else None
                )
                right = None if false is None else name not in false.get(frame, ())
                cards.append(Card(f"{name}, frame {frame}", [f"{probabilities[row]:.0%}"], [image], right))
    if cards:
        yield Section("Where the objects are", "Each object's surest claim, and a middling one.", cards=cards)


def _mistakes(item: Item) -> Iterator[Item]:
    """Yield a frame's loss, in its parts."""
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
    """Return the maximum, and the score of the best line that is the same for every frame."""
    frames = len(scores.items)
    room = Counter(item["true_room"] for item in scores.items).most_common(1)[0][0]
    for_rooms = max(0.0, sum(room_points(room, item["true_room"]) for item in scores.items))
    counts = {name: row["present"] for name, row in scores.metrics["per_object"].items()}
    claimed = [name for name, count in counts.items() if count > WORTH_CLAIMING * frames]
    points = (FOUND * n + MISTAKE * (frames - n) if name in claimed else MISTAKE * n for name, n in counts.items())
    line = f"{room if for_rooms else 'no room'} with {', '.join(claimed) or 'no objects'} for every frame"
    return Scale(scores.metrics["maximum"], for_rooms + sum(points), line)


def _card_maker(run: Run) -> Callable[..., Card]:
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

    return card


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    card, items = _card_maker(run), {item["frame"]: item for item in run.scores.items} if run.scores else {}
    titles = {"true_room": "true", "missed": "missed", "false": "false", "lost": "points lost"}
    return [
        card(
            name,
            [f"{title}: {items[name][key]}" for key, title in titles.items() if items[name][key]],
            not items[name]["lost"],
        )
        for name in names
    ]


def sections(run: Run) -> Iterator[Section]:
    answers, card = runs.read(run.path), _card_maker(run)
    yield from _where(run)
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
        shown_cards = cards(run, [item["frame"] for item in wrong])
        text = f"These {len(wrong)} explain {share_of_loss(wrong, run.scores.items)} of the points lost."
        yield Section(
            "Costliest frames", f"{text} Near is yellow, 8 m is purple, and holes are black.", cards=shown_cards
        )
    yield confusion(run.scores.metrics["confusion"])
