"""The rooms' page: the points lost on rooms and on objects, and the costliest frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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

_SHOWN_FRAMES = 15
_FARTHEST = 8  # Metres, at the end of the depth's colour scale.
CARD_SIDE = 320  # Pixels, of a heat map on the page.
_PANEL_SIDE = 480  # Pixels, of a heat map in the picture that `identify` writes.
_PANELS_IN_A_ROW = 3
# The columns of a scored frame that its card shows, and their titles there.
_CARD_TITLES = {"true_room": "true", "missed": "missed", "false": "false", "lost": "points lost"}


# Pictures.


def _depth_picture(path: Path | None) -> str | None:
    """Return the depth in colours, or None if it cannot be read: the page does without it."""
    if not path:
        return None
    try:
        metres = read_depth(path)
    except (FileError, MissingLibrary):
        return None
    colours = colormaps["viridis_r"](metres / _FARTHEST, bytes=True)
    return picture(Image.fromarray(colours[..., :3]))


def heat_map(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """Return the photo, dimmed, with the patches lit in which an object is likeliest."""
    scaled = heat / max(heat.max(), 1e-6)
    cells = Image.fromarray(scaled.astype(np.float32))
    light = np.asarray(cells.resize(photo.size, Image.Resampling.BILINEAR))  # (H, W), 0 to 1.

    pixels = np.asarray(photo)
    colours = colormaps["autumn"](light, bytes=True)[..., :3]
    lit = light[..., None] * (0.6 * pixels + 0.4 * colours)
    dimmed = (1 - light[..., None]) * 0.45 * pixels
    return Image.fromarray((lit + dimmed).astype(np.uint8))


def write_heat_maps(
    path: Path, files: Sequence[Path], answers: Sequence[Mapping[str, Any]]
) -> None:
    """Write one picture: the frame's photo, and beside it a heat map for each claimed object."""
    if not any(answer.get("kind") == "object" for answer in answers):
        raise InputError("--picture takes a robot2014 model that knows objects")
    photo = read_photo(next(file for file in files if not is_depth(file)))
    photo.thumbnail((_PANEL_SIDE, _PANEL_SIDE))

    panels = {"": photo}
    for answer in answers:
        if "heat_map" in answer:
            title = f"{answer['name']} {answer['probability']:.0%}"
            panels[title] = heat_map(photo, np.array(answer["heat_map"]))

    column_count = min(_PANELS_IN_A_ROW, len(panels))
    row_count = (len(panels) - 1) // _PANELS_IN_A_ROW + 1
    sheet = Image.new("RGB", (photo.width * column_count, photo.height * row_count), "white")
    for position, (title, panel) in enumerate(panels.items()):
        draw = ImageDraw.Draw(panel)
        draw.text((6, 4), title, "white", font_size=18, stroke_width=2, stroke_fill="black")
        row, column = divmod(position, _PANELS_IN_A_ROW)
        sheet.paste(panel, (column * photo.width, row * photo.height))
    with replacing(path) as file:
        sheet.save(file, "PNG")


# What the page asks of every task.


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best line that is the same for every frame."""
    true_rooms = [item["true_room"] for item in scores.items if item["true_room"]]
    commonest = max(true_rooms, key=Counter(true_rooms).__getitem__, default="")
    for_rooms = max(0.0, sum(room_points(commonest, room) for room in true_rooms))

    frame_count = len(scores.items)
    claimed = []
    for_objects = []
    for name, figures in scores.metrics["per_object"].items():
        present = figures["present"]
        if present > WORTH_CLAIMING * frame_count:
            claimed.append(name)
            for_objects.append(FOUND * present + MISTAKE * (frame_count - present))
        else:
            for_objects.append(MISTAKE * present)

    room_words = commonest if for_rooms else "no room"
    object_words = ", ".join(claimed) or "no objects"
    line = f"{room_words} with {object_words} for every frame"
    return Scale(scores.metrics["maximum"], for_rooms + sum(for_objects), line)


def cards(run: Run, names: Sequence[int]) -> list[Card]:
    """Return the photo and depth of the frames with these numbers, with answers and mistakes."""
    answers = runs.read(run.path)
    files = _frame_files(run)
    confidences = _room_confidences(run)

    frame_cards = []
    for number in names:
        room = answers[number].room if number in answers else None
        said = f"said: {room or runs.ABSTAIN}"
        if room and number in confidences:
            said += f" ({confidences[number]:.0%})"

        lines = [said]
        is_right = None
        item = run.items.get(number)
        if item:
            lines += [f"{title}: {item[key]}" for key, title in _CARD_TITLES.items() if item[key]]
            is_right = not item["lost"]
        else:
            lines.append(" ".join(sorted(answers[number].objects)))

        photo, cloud = files.get(number, (None, None))
        images = [parts.thumbnail(photo), _depth_picture(cloud)]
        frame_cards.append(Card(f"Frame {number}", lines, images, is_right))
    return frame_cards


def _frame_files(run: Run) -> dict[int, tuple[Path | None, Path | None]]:
    """Return each frame's photo and depth: by the run's details, or else from the data folder."""
    details = run.details
    files: dict[int, tuple[Path | None, Path | None]] = {}
    if details:
        for row, number in enumerate(details["frames"].tolist()):
            files[number] = (run.file(details["photos"][row]), run.file(details["clouds"][row]))
    elif run.data:
        _, frames = read_test(run.data, run.options.get("labels"))
        for frame in frames:
            files[frame.number] = (frame.photo, frame.cloud)
    return files


def _room_confidences(run: Run) -> dict[int, float]:
    """Return the probability of each frame's likeliest room, if the run has details."""
    if not run.details:
        return {}
    numbers = run.details["frames"].tolist()
    probabilities = run.details["room_probabilities"]
    return {number: probabilities[row].max() for row, number in enumerate(numbers)}


def sections(run: Run) -> Iterator[Section]:
    """Yield the page's sections. Without a truth, they only show what the run says."""
    object_cards = _object_cards(run)
    if object_cards:
        text = "Each object's surest claim, and a middling one."
        yield Section("Where the objects are", text, cards=object_cards)

    if run.scores is None:
        yield from _answer_sections(run)
        return
    yield from _loss_sections(run, run.scores)
    if run.scores.metrics["confusion"]:
        yield parts.confusion(run.scores.metrics["confusion"])


# The sections.


def _object_cards(run: Run) -> list[Card]:
    """Return two heat maps for each object: of its surest claim, and of a middling one."""
    if "object_maps" not in run.details:
        return []
    object_cards = []
    for column in range(len(run.details["objects"])):
        probabilities = run.details["object_probabilities"][:, column]
        claims = [row for row in np.argsort(-probabilities) if probabilities[row] > WORTH_CLAIMING]
        if claims:
            object_cards.append(_object_card(run, claims[0], column))
        if len(claims) > 1:
            object_cards.append(_object_card(run, claims[len(claims) // 2], column))
    return object_cards


def _object_card(run: Run, row: int, column: int) -> Card:
    """Return the heat map of one object, in one frame of the run's details."""
    details = run.details
    name = details["objects"][column]
    number = int(details["frames"][row])
    probability = details["object_probabilities"][row, column]

    image = None
    photo = parts.photo_at(run.file(details["photos"][row]))
    if photo:
        image = picture(heat_map(photo, details["object_maps"][row, column]), CARD_SIDE)
    is_right = None
    if number in run.items:
        is_right = name not in run.items[number]["false"].split()
    return Card(f"{name}, frame {number}", [f"{probability:.0%}"], [image], is_right)


def _answer_sections(run: Run) -> Iterator[Section]:
    """Yield how often each room and object is said, and some frames."""
    answers = runs.read(run.path)
    rooms: Counter[str] = Counter()
    objects: Counter[str] = Counter()
    for answer in answers.values():
        rooms[answer.room or runs.ABSTAIN] += 1
        objects.update(answer.objects)

    room_table = (["room", "frames"], rooms.most_common())
    object_table = (["object", "frames"], objects.most_common())
    yield Section("Answers", tables=[room_table, object_table])
    yield Section("Some frames", cards=cards(run, parts.spread(answers, _SHOWN_FRAMES)))


def _loss_sections(run: Run, scores: Scores) -> Iterator[Section]:
    """Yield the mistakes and the costliest frames, if any points were lost."""
    costliest = parts.costliest(scores.items)[:_SHOWN_FRAMES]
    if not costliest:
        return

    mistakes: list[Item] = []
    for item in scores.items:
        mistakes.extend(_mistakes(item))
    by_part = loss_table("rooms against objects", mistakes, lambda mistake: mistake["part"])
    by_mistake = loss_table("mistake", mistakes, lambda mistake: mistake["what"])
    yield Section("Where the points go", tables=[by_part, by_mistake])

    share = parts.share_of_loss(costliest, scores.items)
    text = (
        f"These {len(costliest)} explain {share} of the points lost. "
        f"Near is yellow, {_FARTHEST} m is purple, and holes are black."
    )
    numbers = [item["frame"] for item in costliest]
    yield Section("Costliest frames", text, cards=cards(run, numbers))


def _mistakes(item: Item) -> Iterator[Item]:
    """Yield a frame's loss in its parts: the room, and each object that was missed or false."""
    confusion = f"{item['true_room']} → {item['room'] or runs.ABSTAIN}"
    if item["true_room"]:
        lost = 1 - room_points(item["room"], item["true_room"])
        yield {"part": "rooms", "what": confusion, "lost": lost}

    costs = {"missed": FOUND - MISTAKE, "false": -MISTAKE}
    for kind, cost in costs.items():
        for name in item[kind].split():
            yield {"part": f"objects, {kind}", "what": f"{name}, {kind}", "lost": cost}
